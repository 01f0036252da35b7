"""Split transcript attachments into injections, and match them to the text of captured requests."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, pairwise

from msgspec.structs import replace

from ccproxy.analysis.injections import splitter
from ccproxy.analysis.injections.splitter import InjectionFragment
from ccproxy.client.injection_prefixes import OTHER
from ccproxy.models import TranscriptLocation, Turn

# The maximum offset within an injection at which its logged fields can start.
_MAX_INTRODUCTION_LENGTH = 1200
_MAX_CANDIDATES = 64
_KEY_LENGTH = 40
# Kinds that can share one reminder, in which their headings separate them.
_BUNDLED_KINDS = ("instructions", "skill_body", "environment")
# Kinds whose text ends with their fields, with no wrapper text after them.
_KINDS_ENDING_WITH_FIELDS = (
    "file_change",
    "file_mention",
    "hook",
    "instructions",
    "skill_listing",
    "mcp_instructions",
    "budget",
    OTHER,
)


def is_attachment(location: TranscriptLocation) -> bool:
    return location.origin not in ("typed", "meta", "result", "reply")


def split_attachment(turn: Turn) -> list[InjectionFragment]:
    """Return the injections of a turn that is a logged attachment."""
    location = turn.location
    assert location
    texts = [block.text for block in turn.blocks if block.type == "text"]
    if location.kind and not location.is_verbatim:
        return [InjectionFragment(location.kind, location.subject, "".join(texts), location.added_by)]
    return [fragment for text in texts if text.strip() for fragment in _split_block(text, location)]


def _split_block(text: str, location: TranscriptLocation) -> list[InjectionFragment]:
    """Return the injections in one block of an attachment. Its type takes precedence over its text."""
    fragments = splitter.parse_reminder(text)
    if not location.kind:
        return [
            replace(fragment, subject=location.origin) if fragment.kind == OTHER else fragment
            for fragment in fragments
        ]
    if location.kind == "hook" and location.parts:
        return _split_hook_outputs(text, location)
    if location.kind in _BUNDLED_KINDS and not location.subject:
        sources_by_subject = {part.subject: part.added_by for part in location.parts}
        if fragments[0].kind == OTHER:
            fragments = splitter.split_bundle(text, location.kind)
        return [
            replace(fragment, added_by=sources_by_subject.get(fragment.subject) or fragment.added_by)
            for fragment in fragments
        ]
    return [InjectionFragment(location.kind, location.subject, text, location.added_by)]


def _split_hook_outputs(text: str, location: TranscriptLocation) -> list[InjectionFragment]:
    """Return one fragment for each hook. The client joins the outputs for one event with a single newline."""
    parts = location.parts
    offset = text.rfind("\n".join(part.text for part in parts).rstrip())
    if offset < 0:
        added_by = parts[0].added_by if len(parts) == 1 else None
        return [InjectionFragment("hook", location.subject, text, added_by)]
    split_offsets = [0]
    for part in parts[:-1]:
        offset += len(part.text) + 1
        split_offsets.append(offset)
    split_offsets.append(len(text))
    return [
        InjectionFragment("hook", location.subject, text[start:end], part.added_by)
        for part, (start, end) in zip(parts, pairwise(split_offsets), strict=True)
    ]


class AttachmentIndex:
    """An index for finding logged attachments in a request. Of two with the same text, the later is used."""

    def __init__(self) -> None:
        self._verbatim_by_prefix: defaultdict[str, dict[str, TranscriptLocation]] = defaultdict(dict)
        # Attachments of which only the fields are logged, by kind and subject.
        self._fields_by_kind: defaultdict[tuple[str, str | None], dict[str, TranscriptLocation]] = (
            defaultdict(dict)
        )
        self._latest_fields: dict[str, TranscriptLocation] = {}

    def add_turn(self, turn: Turn) -> None:
        location = turn.location
        assert location
        for block in turn.blocks:
            if block.type != "text":
                continue
            text = splitter.strip_tags(block.text)
            if not location.is_verbatim and location.kind == "hook" and location.parts:
                sent_text = "\n".join(part.text for part in location.parts).strip()
                _put_last(self._fields_by_kind["hook", location.subject], sent_text, location)
            elif not location.is_verbatim:
                _put_last(self._fields_by_kind[location.kind or OTHER, location.subject], text, location)
                _put_last(self._latest_fields, text, location)
            elif text:
                _put_last(self._verbatim_by_prefix[_get_prefix_key(text, 0)], text, location)

    def parse_reminder(self, text: str) -> list[InjectionFragment]:
        """Return the injections in one reminder of a request."""
        untagged_text = splitter.strip_tags(text)
        location = self._verbatim_by_prefix.get(_get_prefix_key(untagged_text, 0), {}).get(untagged_text)
        if location:
            return _split_block(text, location)
        return [
            resolved_fragment
            for fragment in splitter.parse_reminder(text)
            for resolved_fragment in self._apply_logged_fields(fragment)
        ]

    def split_system_message(self, text: str) -> Iterator[InjectionFragment]:
        """Yield the injections that are joined in one system message."""
        offset = 0
        if self._verbatim_by_prefix:
            for start in splitter.iter_line_starts(text):
                if start >= offset and (match := self._match_verbatim(text, start)):
                    logged_text, location = match
                    yield from self._split_by_prefix_rules(text[offset:start])
                    yield from _split_block(logged_text, location)
                    offset = start + len(logged_text)
        yield from self._split_by_prefix_rules(text[offset:])

    def _match_verbatim(self, text: str, start: int) -> tuple[str, TranscriptLocation] | None:
        """Return the longest logged text that occurs at `start` and ends a line, with its location."""
        locations = self._verbatim_by_prefix.get(_get_prefix_key(text, start), {})
        matches = [
            (logged_text, location)
            for logged_text, location in islice(reversed(locations.items()), _MAX_CANDIDATES)
            if text.startswith(logged_text, start) and _is_line_end(text, start + len(logged_text))
        ]
        return max(matches, key=lambda match: len(match[0]), default=None)

    def _split_by_prefix_rules(self, text: str) -> Iterator[InjectionFragment]:
        for fragment in splitter.split_system_message(text.lstrip("\n"), self._find_injection_end):
            yield from self._apply_logged_fields(fragment)

    def _find_injection_end(self, text: str, start: int, kind: str, subject: str | None) -> int | None:
        """Return the end offset of the injection at `start`, if its logged fields determine it."""
        if kind not in _KINDS_ENDING_WITH_FIELDS or splitter.is_bundle(kind, subject):
            return None
        max_offset = start + _MAX_INTRODUCTION_LENGTH
        matches = []
        for content, _ in self._iter_candidates(kind, subject):
            if not content:
                continue
            offset = text.find(content, start, max_offset + len(content))
            if (
                offset >= 0
                and (kind != OTHER or offset == start)
                and (kind != "hook" or "\n\n" not in text[start:offset])
                and _is_line_end(text, offset + len(content))
            ):
                matches.append((offset, -len(content)))
        if not matches:
            return None
        # The earliest match, and of those the longest.
        offset, negated_length = min(matches)
        return offset - negated_length

    def _iter_candidates(self, kind: str, subject: str | None) -> Iterator[tuple[str, TranscriptLocation]]:
        locations = self._latest_fields if kind == OTHER else self._fields_by_kind.get((kind, subject), {})
        if kind == "file_mention" and not locations:
            locations = self._fields_by_kind.get(("compaction", subject), {})
        return islice(reversed(locations.items()), _MAX_CANDIDATES)

    def _apply_logged_fields(self, fragment: InjectionFragment) -> list[InjectionFragment]:
        """Complete a request's injection with the metadata of a transcript line that has only its fields."""
        if fragment.kind == OTHER:
            untagged_text = splitter.strip_tags(fragment.text)
            for content, location in self._iter_candidates(OTHER, None):
                if location.kind and content and untagged_text.startswith(content):
                    return [
                        InjectionFragment(location.kind, location.subject, fragment.text, location.added_by)
                    ]
        elif fragment.kind == "hook":
            hook_location = self._fields_by_kind.get(("hook", fragment.subject), {}).get(fragment.content())
            if hook_location:
                return _split_block(fragment.text, hook_location)
        elif fragment.added_by is None:
            for content, location in self._iter_candidates(fragment.kind, fragment.subject):
                if content in fragment.text:
                    return [replace(fragment, added_by=location.added_by)]
        return [fragment]


def _get_prefix_key(text: str, start: int) -> str:
    return text[start : start + _KEY_LENGTH].partition("\n")[0].rstrip()


def _is_line_end(text: str, offset: int) -> bool:
    return not text[offset : offset + 80].partition("\n")[0].strip()


def _put_last(locations: dict[str, TranscriptLocation], text: str, location: TranscriptLocation) -> None:
    locations.pop(text, None)
    locations[text] = location
