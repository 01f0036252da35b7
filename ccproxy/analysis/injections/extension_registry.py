"""Track the skills, agents and MCP servers that a session has named, and the source of each."""

from collections import defaultdict
from functools import cache

from msgspec.structs import replace

from ccproxy.analysis.injections import listings
from ccproxy.analysis.injections.splitter import InjectionFragment
from ccproxy.client import injection_sources
from ccproxy.client.installed_extensions import InstalledExtensions
from ccproxy.models import TranscriptLocation


class ExtensionRegistry:
    """Resolves a source from the transcript first, then from the file's location, then from the name."""

    def __init__(self, installed: InstalledExtensions) -> None:
        self._get_installed_skill_source = cache(installed.find_skill_source)
        self._get_installed_agent_source = cache(installed.find_agent_source)
        # By listing kind: the names in it, each with its source if a transcript line gave one.
        self._sources_by_kind: defaultdict[str, dict[str, str | None]] = defaultdict(dict)
        self._server_sources: set[str | None] = set()

    def register_attachment(self, location: TranscriptLocation) -> None:
        is_skill_body = location.kind == "skill_body"
        if not (is_skill_body or location.kind in listings.LISTING_FORMATS):
            return
        kind = "skill_listing" if is_skill_body else location.kind
        sources = self._sources_by_kind[kind or ""]
        for part in location.parts or [location]:
            if part.subject and (location.parts or is_skill_body):
                sources[part.subject] = part.added_by or sources.get(part.subject)

    def resolve_sources(self, fragment: InjectionFragment) -> InjectionFragment:
        """Return `fragment` with its source if it is a skill body, or its entry sources if a listing."""
        if fragment.kind == "skill_body" and fragment.subject:
            return replace(
                fragment, added_by=self._get_skill_body_source(fragment.subject, fragment.added_by)
            )
        if fragment.kind not in listings.LISTING_FORMATS:
            return fragment
        names = listings.get_entry_names(fragment, self._sources_by_kind[fragment.kind].keys())
        if fragment.kind == "mcp_instructions" and not self._sources_by_kind[fragment.kind]:
            names = self._select_server_headings(names)
        sources = {name: self._get_entry_source(fragment.kind, name) for name in names}
        if fragment.kind == "deferred_tools":
            self._server_sources.update(sources.values())
        distinct_sources = set(sources.values())
        common_source = distinct_sources.pop() if len(distinct_sources) == 1 else None
        return replace(
            fragment, added_by=common_source or fragment.added_by, entry_sources=tuple(sources.items())
        )

    def _select_server_headings(self, headings: list[str]) -> list[str]:
        """Return the headings that name servers with deferred tools. Instructions can have other headings."""
        servers = [
            name for name in headings if injection_sources.format_mcp_source(name) in self._server_sources
        ]
        return servers if servers[:1] == headings[:1] else headings

    def _get_entry_source(self, kind: str, name: str) -> str | None:
        source = self._sources_by_kind[kind].get(name)
        if not source and kind == "skill_listing":
            source = self._get_installed_skill_source(name)
        elif not source and kind == "agent_listing":
            source = self._get_installed_agent_source(name)
        return source or listings.LISTING_FORMATS[kind].get_source(name)

    def _get_skill_body_source(self, name: str, stated_source: str | None) -> str | None:
        if stated_source and stated_source != injection_sources.PROJECT:
            return stated_source
        # A skill's directory does not name its plugin, and may be a home directory at an unusual path.
        listed_sources = self._sources_by_kind["skill_listing"]
        if not stated_source and name not in listed_sources:
            qualified_names = [
                listed_name for listed_name in listed_sources if listed_name.endswith(f":{name}")
            ]
            if len(qualified_names) == 1:
                return self._get_entry_source("skill_listing", qualified_names[0])
        return (
            listed_sources.get(name)
            or self._get_installed_skill_source(name)
            or stated_source
            or injection_sources.get_skill_source(name)
        )
