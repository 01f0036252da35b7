"""Parse the injections that are lists: a diff's lines, and listings of skills, agents, tools or servers."""

import re
from collections.abc import Callable, Set
from itertools import pairwise

from msgspec import Struct

from ccproxy.analysis.injections.splitter import CLOSE_TAG, InjectionFragment
from ccproxy.client import injection_sources

_NUMBERED_LINE = re.compile(r"^ *+(\d{1,12})(?:[→\t](.*))?$", re.MULTILINE)
_BULLET = re.compile(r"^- ([^\s:]+(?::[^\s:]+)*)(?: \([^)\n]*\))?(?::(?: |$)|$)", re.MULTILINE)


class ListingFormat(Struct, frozen=True):
    # Matches where an entry starts, with its name as the first group.
    entry_pattern: re.Pattern[str]
    get_source: Callable[[str], str | None]


LISTING_FORMATS = {
    "skill_listing": ListingFormat(_BULLET, injection_sources.get_skill_source),
    "agent_listing": ListingFormat(_BULLET, injection_sources.get_agent_source),
    "deferred_tools": ListingFormat(
        re.compile(r"^([\w.-]+)$", re.MULTILINE), injection_sources.get_tool_source
    ),
    "mcp_instructions": ListingFormat(
        re.compile(r"^## (.+)$", re.MULTILINE), injection_sources.format_mcp_source
    ),
}


def parse_diff_lines(text: str) -> list[tuple[int, str]]:
    """Return the number and text of each line of a file diff. The numbers skip between hunks."""
    return [(int(number), line) for number, line in _NUMBERED_LINE.findall(text)]


def split_listing(
    fragment: InjectionFragment, skill_names: Set[str] = frozenset()
) -> list[InjectionFragment]:
    """Split a listing into one fragment for each entry, and wrapper fragments that have no subject.

    Their texts concatenate to the original. `skill_names`, where known, keeps the bullets within a
    description from being taken for entries.
    """
    sources = dict(fragment.entry_sources)
    known_names: Set[str] = sources.keys()
    if not known_names and fragment.kind == "skill_listing":
        known_names = skill_names
    entries = _find_entries(fragment, known_names)
    if not entries:
        return [fragment]
    text = fragment.text
    get_source = LISTING_FORMATS[fragment.kind].get_source
    # If all entries have the same source, the wrapper text is also sent only because of that source.
    wrapper_source = fragment.added_by or injection_sources.CLIENT
    # The start offset, subject and source of each fragment.
    starts: list[tuple[int, str | None, str | None]] = [(0, None, wrapper_source)]
    for entry in entries:
        starts.append((entry.start(), entry[1], sources.get(entry[1]) or get_source(entry[1])))
        # A tool is listed by its name alone.
        if fragment.kind == "deferred_tools":
            starts.append((min(entry.end() + 1, len(text)), None, wrapper_source))
    if text.rstrip().endswith(CLOSE_TAG):
        starts.append((text.rindex(CLOSE_TAG), None, wrapper_source))
    return [
        InjectionFragment(fragment.kind, subject, text[start:end], added_by)
        for (start, subject, added_by), (end, _, _) in pairwise([*starts, (len(text), None, None)])
        if end > start
    ]


def get_entry_names(fragment: InjectionFragment, known_names: Set[str]) -> list[str]:
    return [entry[1] for entry in _find_entries(fragment, known_names)]


def _find_entries(fragment: InjectionFragment, known_names: Set[str]) -> list[re.Match[str]]:
    if fragment.kind not in LISTING_FORMATS:
        return []
    entry_pattern = LISTING_FORMATS[fragment.kind].entry_pattern
    matches = list(entry_pattern.finditer(fragment.text))
    known_matches = [match for match in matches if match[1] in known_names]
    if known_matches:
        return known_matches
    if entry_pattern is not _BULLET:
        return matches
    # The client puts no blank line between two bullets.
    return matches[:1] + [
        match for match in matches[1:] if not fragment.text.endswith("\n\n", 0, match.start())
    ]
