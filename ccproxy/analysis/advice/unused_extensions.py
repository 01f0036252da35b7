"""Find the skills, plugins and MCP servers that are still available, and that no session used."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from ccproxy.analysis.advice.rule_results import (
    AvailableExtension,
    FindingCandidate,
    RuleResults,
    SimulatedAction,
    sort_subjects_by_weight,
)
from ccproxy.analysis.advice.usage_evidence import is_enough_usage_history, resolve_used_subjects
from ccproxy.analysis.simulation.call_trace import merge_edits
from ccproxy.client.cost_settings import is_extension_disabled
from ccproxy.client.releases import get_release_behaviours
from ccproxy.models import Json
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.schemas.advice import AdviceAction, FindingDetails, FindingFlag, Subject
from ccproxy.schemas.finding_kinds import FindingKind


class UnusedExtensionFinder:
    def __init__(
        self,
        all_results: list[RuleResults],
        latest_results: list[RuleResults],
        version: str | None,
        user_settings: Json,
        load_invoked_subjects: Callable[[], Iterable[Subject]],
    ) -> None:
        """`latest_results` has each project's latest session, which can predate `user_settings`."""
        self._version = version
        self._lacks_agent_transcripts = any(
            rule_results.lacks_agent_transcripts for rule_results in all_results
        )
        includes_bundled = is_enough_usage_history(
            [results.trace.requests[-1].time for results in all_results if results.trace.requests]
        )
        used_subjects = {subject for results in all_results for subject in results.used_subjects}
        extensions = [
            extension
            for results in latest_results
            for extension in results.unused_extensions
            if (includes_bundled or not extension.is_bundled)
            and extension.subject not in used_subjects
            and not is_extension_disabled(extension.subject.type, extension.subject.name, user_settings)
        ]
        extensions = _remove_used_extensions(extensions, used_subjects)
        checked_subjects = set()
        # The history is read only until every extension is known to be used.
        for subject in load_invoked_subjects() if extensions else ():
            if subject not in checked_subjects:
                checked_subjects.add(subject)
                extensions = _remove_used_extensions(extensions, resolve_used_subjects([subject]))
            if not extensions:
                break
        self._unused_subjects = {extension.subject for extension in extensions}

    def find_candidates(
        self, rule_results: RuleResults, simulated_actions: dict[str, SimulatedAction]
    ) -> Iterator[FindingCandidate]:
        """Yield the session's candidates, and add the action of each to `simulated_actions`."""
        extensions_by_kind: defaultdict[FindingKind, list[AvailableExtension]] = defaultdict(list)
        for extension in rule_results.unused_extensions:
            if extension.subject in self._unused_subjects:
                extensions_by_kind[_get_finding_kind(extension)].append(extension)
        for kind, extensions in extensions_by_kind.items():
            simulated_actions[kind] = self._build_simulated_action(kind, extensions)
            flags: list[FindingFlag] = (
                ["capped"] if any(extension.is_capped for extension in extensions) else []
            )
            if self._lacks_agent_transcripts:
                flags.append("agents_missing")
            yield FindingCandidate(
                kind=kind,
                tokens=sum(extension.tokens for extension in extensions),
                cost=sum_known_costs(extension.cost for extension in extensions),
                details=FindingDetails(subjects=_sort_subjects_by_tokens(extensions), signs=flags),
                action_keys=[kind],
                is_common=True,
            )

    def _build_simulated_action(
        self, kind: FindingKind, extensions: list[AvailableExtension]
    ) -> SimulatedAction:
        """Combine the removal of `extensions`. Savings on disjoint ranges of a prompt are additive."""
        action = replace(
            self._build_action(kind),
            subjects=_sort_subjects_by_tokens(extensions),
            saving_usd=sum(extension.saving for extension in extensions),
            from_message=1,
            break_even_messages=1,
            is_upper_bound=any(extension.is_capped for extension in extensions),
        )
        return SimulatedAction(kind, action, merge_edits(extension.edit for extension in extensions))

    def _build_action(self, kind: FindingKind) -> AdviceAction:
        if kind == "unused_plugins":
            return AdviceAction(type="edit", code="disable_plugin")
        if kind == "unused_mcp":
            return AdviceAction(type="setting", code="disable_server")
        # Without the setting, a skill can be hidden in its own file, but a bundled skill has no file.
        needs_file_edit = (
            kind == "unused_skills" and not get_release_behaviours(self._version).has_skill_overrides
        )
        return AdviceAction(type="edit" if needs_file_edit else "setting", code="hide_skills")


def _remove_used_extensions(
    extensions: list[AvailableExtension], used_subjects: set[Subject]
) -> list[AvailableExtension]:
    return [item for item in extensions if used_subjects.isdisjoint([item.subject, *item.skills])]


def _get_finding_kind(extension: AvailableExtension) -> FindingKind:
    if extension.subject.type == "skill":
        return "unused_bundled_skills" if extension.is_bundled else "unused_skills"
    return "unused_plugins" if extension.subject.type == "plugin" else "unused_mcp"


def _sort_subjects_by_tokens(extensions: list[AvailableExtension]) -> list[Subject]:
    return sort_subjects_by_weight((extension.subject, extension.tokens) for extension in extensions)
