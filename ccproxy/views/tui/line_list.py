"""A list with a cursor that renders only its visible lines, so that thousands of rows stay fast."""

from collections.abc import Callable, Sequence
from itertools import chain

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip


class LineList[T](ScrollView, can_focus=True):
    """A scrollable list. With `tail`, a cursor on the last line moves to each new last line."""

    DEFAULT_CSS = "LineList { height: 1fr; overflow-x: hidden; scrollbar-size-vertical: 1; }"
    BINDINGS = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home,g", "end(-1)"),
        Binding("end,G", "end(1)"),
        Binding("enter,space", "open"),
    ]

    def __init__(
        self,
        render_item: Callable[[T], Text],
        get_key: Callable[[T], object],
        open_item: Callable[[T], None],
        tail: bool,
    ) -> None:
        super().__init__()
        self.items: Sequence[T] = ()
        self.cursor = 0
        self._render_item = render_item
        self._get_key = get_key
        self._open_item = open_item
        self._tail = tail

    def set_items(self, items: Sequence[T], tail: bool = True) -> None:
        """Replace the items, and keep the cursor on the item with the same key."""
        has_scrolled = self.scroll_offset.y < self.max_scroll_y
        at_end = tail and self._tail and self.cursor >= len(self.items) - 1 and not has_scrolled
        key = self._get_key(self.items[self.cursor]) if self.items else None
        self.items = items
        self.virtual_size = Size(0, len(items))
        if at_end:
            self.move_to(len(items))
        else:
            indexes = chain(range(self.cursor, len(items)), range(min(self.cursor, len(items))))
            matching_indexes = (index for index in indexes if self._get_key(items[index]) == key)
            self.cursor = next(matching_indexes, max(0, min(self.cursor, len(items) - 1)))
            self.refresh()

    def move_to(self, index: int) -> None:
        self.cursor = max(0, min(index, len(self.items) - 1))
        self.scroll_to_region(Region(0, self.cursor, 1, 1), animate=False, force=True, immediate=True)
        self.refresh()

    def render_line(self, y: int) -> Strip:
        index = y + self.scroll_offset.y
        width = self.scrollable_content_region.width
        if index >= len(self.items):
            return Strip.blank(width, self.rich_style)
        text = self._render_item(self.items[index])
        text.truncate(width, overflow="ellipsis", pad=True)
        if index == self.cursor:
            text = Text(text.plain)
            text.stylize("reverse")
        return Strip(text.render(self.app.console)).apply_style(self.rich_style)

    def on_resize(self) -> None:
        self.move_to(self.cursor)

    def on_click(self, event: events.Click) -> None:
        index = event.y + self.scroll_offset.y
        if index < len(self.items):
            self.move_to(index)
            self.action_open()

    def action_move(self, line_count: int) -> None:
        self.move_to(self.cursor + line_count)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self.size.height)

    def action_end(self, direction: int) -> None:
        self.action_move(direction * len(self.items))

    def action_open(self) -> None:
        if self.items:
            self._open_item(self.items[self.cursor])
