"""Summarize one client's measurements. Each remedy is compared with its control scenario."""

from collections import defaultdict
from collections.abc import Iterator

from ccproxy.schemas.lab import PromptMeasurement, ScenarioResult

type _ProbesByScenario = dict[str, list[PromptMeasurement]]

_MODE_PHRASES = {"sdk": " in SDK mode", "interactive": " in interactive mode"}
# The scenario, its control, the remedy, and the problem it targets. Only the last prompts are compared.
REMEDIES = (
    ("edit-read", "edit", "a Read after the Edit", "the echo of the model's own edit"),
    ("changed-read", "changed", "a Read", "re-injection on every prompt"),
    ("changed-peek", "changed", "a one-line Read", "re-injection on every prompt"),
    ("write-read", "write", "a Read", "re-injection on resume"),
    ("write-peek", "write", "a one-line Read", "re-injection on resume"),
    ("write-stay", "write", "keeping one client running", "re-injection"),
    ("symlink", "write-stay", "a Read by the real path", "re-injection of a file written through a link"),
    ("symlink-read", "symlink", "a Read by the link", "re-injection of a file written through a link"),
)
_PATH_VARIANTS = {
    "link": "a symlink",
    "relative": "a relative path",
    "dots": "a path with ..",
    "tilde": "a path with ~",
    "case": "other letter case",
    "unicode": "decomposed Unicode",
    "slashes": "forward slashes",
    "drive": "a drive letter in other case",
}


def summarize_outcomes(version: str, outcomes: list[ScenarioResult]) -> list[str]:
    """Return one sentence for each conclusion. It names the mode unless it holds in both."""
    modes_by_conclusion: defaultdict[str, list[str]] = defaultdict(list)
    for mode in _MODE_PHRASES:
        probes = {
            outcome.scenario: outcome.probes
            for outcome in outcomes
            if outcome.mode == mode and outcome.probes
        }
        for describe in (
            _describe_reinjections,
            _describe_remedies,
            _describe_formatter,
            _describe_path_keys,
        ):
            for conclusion in describe(probes):
                modes_by_conclusion[conclusion].append(mode)
    sentences = []
    for conclusion, modes in modes_by_conclusion.items():
        mode_phrase = _MODE_PHRASES[modes[0]] if len(modes) == 1 else ""
        sentences.append(f"On {version}{mode_phrase} {conclusion}.")
    return sentences


def _describe_repeat_frequency(probes: list[PromptMeasurement]) -> str | None:
    """Return how often an injection repeats, or None. The first probe is not a repeat."""
    if any(probe.entered and not probe.after_resume for probe in probes[1:]):
        return "with every prompt"
    return "with every resume" if any(probe.entered for probe in probes[1:]) else None


def _describe_reinjections(probes: _ProbesByScenario) -> Iterator[str]:
    for name, subject in (
        ("edit", "the model's own edit"),
        ("write", "a change to a file that the model wrote"),
        ("skills", "the skill list"),
    ):
        if name in probes:
            frequency = _describe_repeat_frequency(probes[name])
            yield f"{subject} is re-injected {frequency}" if frequency else f"{subject} is not re-injected"
    if "claude-md" in probes:
        yield f"a change to CLAUDE.md causes {'a' if probes['claude-md'][0].entered else 'no'} diff"


def _describe_remedies(probes: _ProbesByScenario) -> Iterator[str]:
    for name, control, remedy, problem in REMEDIES:
        # Where the control has no diff, the remedy cannot be evaluated.
        if name in probes and control in probes and probes[control][-1].entered:
            yield f"{remedy} {'does not stop' if probes[name][-1].entered else 'stops'} {problem}"


def _describe_formatter(probes: _ProbesByScenario) -> Iterator[str]:
    if "hook" in probes and "hook-stop" in probes:
        per_edit_diffs = sum(probe.entered for probe in probes["hook"])
        on_stop_diffs = sum(probe.entered for probe in probes["hook-stop"])
        if on_stop_diffs < per_edit_diffs:
            yield (
                f"formatting on Stop, and not after each edit, cuts {per_edit_diffs} diffs to {on_stop_diffs}"
            )
        else:
            yield f"moving a formatter to Stop saves nothing: {per_edit_diffs} diffs become {on_stop_diffs}"


def _describe_path_keys(probes: _ProbesByScenario) -> Iterator[str]:
    diff_counts = {
        name.removeprefix("key-"): scenario_probes[0].entered
        for name, scenario_probes in probes.items()
        if name.startswith("key-")
    }
    if diff_counts.get("none") and diff_counts.get("plain") == 0:
        for is_separate, effect in ((False, "the same tracked file"), (True, "a separate tracked file")):
            descriptions = [
                description
                for variant, description in _PATH_VARIANTS.items()
                if variant in diff_counts and bool(diff_counts[variant]) == is_separate
            ]
            if descriptions:
                yield f"{' or '.join(descriptions)} gives {effect}"
