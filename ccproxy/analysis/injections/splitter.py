"""Split the client's text into individual injections: at tags, at paragraphs, and within bundles."""

import re
from collections.abc import Callable, Iterator
from itertools import pairwise

from msgspec import Struct

from ccproxy.client import injection_sources
from ccproxy.client.injection_prefixes import OTHER, PrefixRule, match_prefix_rule
from ccproxy.formats.json_utils import as_text, parse_object_or_empty

OPEN_TAG = "<system-reminder>"
CLOSE_TAG = "</system-reminder>"

# The client's tags start a line or close a one-line reminder; one quoted by a Read follows a number.
_TAG = re.compile(rf"^(?:({OPEN_TAG})(?:[^\n]*({CLOSE_TAG})$)?|{CLOSE_TAG})", re.MULTILINE)
_BETWEEN_REMINDERS = re.compile(rf"(?<={CLOSE_TAG})\n+(?={OPEN_TAG})")
_PREAMBLE = re.compile(rf"\s{{0,80}}(?:{OPEN_TAG}\s*)?(?:The text below is the output of a hook.*\n)?")
_INNER_TAGS = re.compile(rf"\n{CLOSE_TAG}\s*{OPEN_TAG}")
_HOOK_INTRODUCTION = re.compile(
    r"\A(?:The text below[^\n]*\n)?\S{1,200} hook (?:success|additional context): "
)
_LINE_START = re.compile(r"^(?=.)", re.MULTILINE)
_BLANK_LINES = re.compile(r"\n\n+")
_INSTRUCTION_SECTION = re.compile(
    r"(?<=\n\n)Contents of (?=[^\n]*[/\\])[^\n]+ \([^()\n]* [^()\n]*\):$"
    r"|^# (?:currentDate|gitStatus|userEmail|directoryStructure)$",
    re.MULTILINE,
)
_SKILL_SECTION = re.compile(r"^### Skill: (.+)\nPath: ", re.MULTILINE)
# Where the content starts, for kinds whose introduction a transcript may not have.
_CONTENT_START = {
    "file_change": re.compile(r"^ *\d+[→\t]", re.MULTILINE),
    "skill_listing": re.compile("^- ", re.MULTILINE),
}
_PREFIX_LENGTH = 18

# Takes the text, an offset, and the kind and subject that start there. Returns the injection's end offset.
type EndFinder = Callable[[str, int, str, str | None], int | None]


class InjectionFragment(Struct, frozen=True):
    """One injection's text, as it was sent."""

    kind: str
    subject: str | None
    text: str
    added_by: str | None = None
    # For a listing: the name and source of each entry.
    entry_sources: tuple[tuple[str, str | None], ...] = ()

    @property
    def family(self) -> str:
        """The kind as far as the text determines it: a file restored by a compaction resembles a mention."""
        return "file_mention" if self.kind == "compaction" else self.kind

    def content(self) -> str:
        """Return the text without its wrapper, for comparing injections that were wrapped differently."""
        text = _INNER_TAGS.sub("", strip_tags(self.text))
        if self.kind == "hook":
            return _HOOK_INTRODUCTION.sub("", text)
        if self.kind not in _CONTENT_START:
            return text
        match = _CONTENT_START[self.kind].search(text)
        if match:
            return text[match.start() :].strip()
        return "" if self.kind == "file_change" else text


def is_bundle(kind: str, subject: str | None) -> bool:
    return subject is None and kind in ("instructions", "skill_body")


def is_tagged(text: str) -> bool:
    return text.lstrip().startswith(OPEN_TAG) and text.rstrip().endswith(CLOSE_TAG)


def strip_tags(text: str) -> str:
    return text.strip().removeprefix(OPEN_TAG).removesuffix(CLOSE_TAG).strip()


def split_reminders(text: str) -> list[str]:
    """Split a block that contains only reminders into the individual reminders."""
    return _BETWEEN_REMINDERS.split(text)


def iter_line_starts(text: str) -> Iterator[int]:
    return (match.start() for match in _LINE_START.finditer(text))


def find_trailing_reminders(text: str) -> list[int]:
    """Return the start offset of each reminder at the end of a tool result."""
    end = len(text.rstrip())
    if not text.endswith(CLOSE_TAG, 0, end):
        return []
    start_offsets: list[int] = []
    depth = 0
    for tag in reversed(list(_TAG.finditer(text))):
        # A one-line reminder matches as both an opening and a closing tag.
        has_open_tag = bool(tag[1])
        has_close_tag = not has_open_tag or bool(tag[2])
        if depth == 0 and (not has_close_tag or text[tag.end() : end].strip()):
            break
        if has_close_tag:
            depth += 1
        if has_open_tag:
            depth -= 1
        if depth == 0:
            end = tag.start()
            start_offsets.append(end)
    return start_offsets[::-1]


def match_injection_prefix(text: str, position: int = 0) -> tuple[PrefixRule, str | None] | None:
    """Return the prefix rule that matches the injection at `position`, and the injection's subject."""
    preamble = _PREAMBLE.match(text, position)
    return match_prefix_rule(text, preamble.end() if preamble else position)


def parse_reminder(text: str) -> list[InjectionFragment]:
    """Return the injections in one reminder. Several files or skills can share a reminder."""
    rule_match = match_injection_prefix(text)
    if not rule_match:
        return [InjectionFragment(OTHER, None, text)]
    rule, subject = rule_match
    if rule.kind == "file_mention" and subject:
        subject = as_text(parse_object_or_empty(f'{{"path":"{subject}"}}'.encode()).get("path")) or subject
    if is_bundle(rule.kind, subject):
        return split_bundle(text, rule.kind)
    return [
        InjectionFragment(
            rule.kind, subject, text, rule.added_by or injection_sources.find_source_in_text(rule.kind, text)
        )
    ]


def split_bundle(text: str, kind: str) -> list[InjectionFragment]:
    """Split a bundle of files or skills into its sections. The first section includes the introduction."""
    # The start offset, kind and subject of each section.
    headings: list[tuple[int, str, str | None]]
    if kind == "skill_body":
        headings = [(match.start(), kind, match[1]) for match in _SKILL_SECTION.finditer(text)]
    else:
        headings = [
            _parse_section_heading(text, match.start()) for match in _INSTRUCTION_SECTION.finditer(text)
        ]
    if not headings:
        return [InjectionFragment(kind, None, text, injection_sources.CLIENT)]
    split_offsets = [0, *(start for start, _, _ in headings[1:]), len(text)]
    fragments = []
    for (_, section_kind, subject), (start, end) in zip(headings, pairwise(split_offsets), strict=True):
        section_text = text[start:end]
        added_by: str | None = injection_sources.CLIENT
        if section_kind != "environment":
            added_by = injection_sources.find_source_in_text(section_kind, section_text)
        fragments.append(InjectionFragment(section_kind, subject, section_text, added_by))
    return fragments


def get_first_half_prefix(fragment: InjectionFragment) -> str | None:
    """Return the first half's prefix if `fragment` is a second half, such as a mentioned file's content."""
    rule_match = match_injection_prefix(fragment.text)
    return rule_match[0].preceding_prefix if rule_match else None


def is_continued_by(first: InjectionFragment, second: InjectionFragment) -> bool:
    """Return whether `second` is the missing second half of `first`."""
    expected_prefix = get_first_half_prefix(second)
    if not (expected_prefix and strip_tags(first.text[:200]).startswith(expected_prefix)):
        return False
    return f"\n{strip_tags(second.text[:200])[:_PREFIX_LENGTH]}" not in first.text


def split_system_message(text: str, find_end: EndFinder) -> list[InjectionFragment]:
    """Return the injections that one system message joins with blank lines."""
    split_offsets = [0, *_iter_split_offsets(text, find_end), len(text)]
    texts = (text[start:end].rstrip("\n") for start, end in pairwise(split_offsets))
    return [fragment for segment in texts if segment.strip() for fragment in parse_reminder(segment)]


def _iter_split_offsets(text: str, find_end: EndFinder) -> Iterator[int]:
    current_rule: PrefixRule | None = None
    subject = None
    end = None
    for start in (0, *(separator.end() for separator in _BLANK_LINES.finditer(text))):
        if end is not None and start < end:
            continue
        rule_match = match_injection_prefix(text, start)
        # A bundle is split into its sections later.
        is_within_bundle = (
            current_rule
            and rule_match
            and is_bundle(current_rule.kind, subject)
            and rule_match[0].kind == current_rule.kind
        )
        is_continuation = not rule_match and (not current_rule or current_rule.is_multi_paragraph)
        if start and end is None and (is_within_bundle or is_continuation):
            continue
        if start:
            yield start
        current_rule, subject = rule_match or (None, None)
        end = find_end(text, start, current_rule.kind if current_rule else OTHER, subject)


def _parse_section_heading(text: str, start: int) -> tuple[int, str, str | None]:
    rule_match = match_prefix_rule(text, start)
    return (start, rule_match[0].kind, rule_match[1]) if rule_match else (start, OTHER, None)
