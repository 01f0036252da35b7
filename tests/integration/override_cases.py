"""Configurations that override settings. One session checks an override of each of several settings."""

from dataclasses import dataclass, field

from ccproxy.client.releases import NEWEST_MEASURED
from tests.integration.setting_cases import CASES, SHORT_CACHE_CASES, SettingCase

DEFAULT_MODEL = "claude-opus-5-6"
# This model reads `effortLevel` from user settings, which newer models ignore.
OLDER_MODEL = "claude-sonnet-4-6"
CACHE_CASES = {"cache:1h", "subagent-cache:1h"}


@dataclass(frozen=True)
class Scenario:
    name: str
    cases: dict[str, SettingCase]
    # Settings by level, with variables under "shell" and state under "global".
    contents: dict
    # The overridden cases that ccproxy refuses, and those for which it changes the overriding setting.
    refused: set[str] = field(default_factory=set)
    resolved: set[str] = field(default_factory=set)
    version: str = NEWEST_MEASURED


def has_low_effort(requests):
    return requests.main[0].get("output_config", {}).get("effort") == "low"


def build_model_settings(model, **values):
    return {"modelSettings": {model: values}}


MAIN_CASES = CASES | {
    "model-effort": SettingCase(
        lambda version: build_model_settings(DEFAULT_MODEL, effortLevel="low"), has_low_effort
    )
}
EFFORT_CASES = {"effort": SettingCase(lambda version: {"effortLevel": "low"}, has_low_effort)}
MODEL_CASES = {
    "model": SettingCase(
        lambda version: {"model": OLDER_MODEL}, lambda requests: requests.main[0]["model"] == OLDER_MODEL
    ),
    "subagent-model": SettingCase(
        lambda version: {"env": {"CLAUDE_CODE_SUBAGENT_MODEL": OLDER_MODEL}},
        lambda requests: requests.subagent[0]["model"] == OLDER_MODEL,
    ),
}
# The same keys as those of the cases, with the opposite effect. An allow rule does not cancel a deny rule.
OPPOSITE_SETTINGS = {
    "permissions": {"allow": ["WebSearch", "Agent(editor)", "mcp__my_store"]},
    "enabledMcpjsonServers": ["stockroom"],
    "skillOverrides": {"journal": "on"},
    "disableBundledSkills": False,
    "skillListingMaxDescChars": 1000,
    "enabledPlugins": {"kit@bazaar": True},
    "autoMemoryEnabled": True,
    "includeGitInstructions": True,
    "disableAllHooks": False,
    "autoCompactWindow": 400_000,
    "promptCacheTtl": "5m",
    "subagentPromptCacheTtl": "5m",
    "effortLevel": "high",
    "env": {"ENABLE_TOOL_SEARCH": "false", "BASH_MAX_OUTPUT_LENGTH": "90000"},
}
SCALAR_CASES = {
    *("skill", "bundled-skills", "short-descriptions", "plugin", "memory", "git", "hooks", "tool-search"),
    *("compact-window", "output-limit", "model-effort", *CACHE_CASES),
}
VALUE_VARIABLES = {
    "CLAUDE_CODE_AUTO_COMPACT_WINDOW": "400000",
    "CLAUDE_CODE_PROMPT_CACHE_TTL": "5m",
    "CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL": "5m",
    "CLAUDE_CODE_EFFORT_LEVEL": "high",
}


def select_cases(*names):
    return {name: MAIN_CASES[name] for name in names}


SCENARIOS = [
    Scenario(
        "project-layer",
        # On this release a project cannot enable hooks again. On 2.1.71 it can.
        select_cases(*(MAIN_CASES.keys() - {"hooks"})),
        {"project": OPPOSITE_SETTINGS},
        resolved=SCALAR_CASES - {"hooks"},
    ),
    Scenario("local-layer", MAIN_CASES, {"local": OPPOSITE_SETTINGS}, resolved=SCALAR_CASES),
    Scenario("managed-layer", MAIN_CASES, {"managed": OPPOSITE_SETTINGS}, refused=SCALAR_CASES),
    Scenario(
        "shell-values",
        MAIN_CASES,
        {
            "shell": {
                **VALUE_VARIABLES,
                **OPPOSITE_SETTINGS["env"],
                "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "0",
                "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "0",
                "CLAUDE_CODE_DISABLE_BUNDLED_SKILLS": "0",
            }
        },
        refused={"compact-window", "model-effort", "memory", "git", *CACHE_CASES},
    ),
    Scenario(
        "user-values",
        MAIN_CASES,
        {"user": {"env": VALUE_VARIABLES, "bashOutputMaxChars": 90_000}},
        resolved={"compact-window", "model-effort", "output-limit", *CACHE_CASES},
    ),
    Scenario(
        "per-model-window",
        MAIN_CASES,
        {
            "user": build_model_settings(DEFAULT_MODEL, autoCompactWindow=400_000) | {"effortLevel": "high"},
            "project": {"bashOutputMaxChars": 90_000},
            "shell": {"FORCE_PROMPT_CACHING_5M": "1"},
        },
        refused=CACHE_CASES,
        resolved={"compact-window", "output-limit"},
    ),
    Scenario(
        "managed-rules-and-switches",
        MAIN_CASES,
        {
            "managed": {"allowManagedPermissionRulesOnly": True, "permissions": {"allow": ["Bash", "Agent"]}},
            "shell": {"DISABLE_COMPACT": "1", "DISABLE_PROMPT_CACHING": "1"},
        },
        refused={"tool", "agent", "server-tools", "compact-window", *CACHE_CASES},
    ),
    Scenario(
        "env-block-switches",
        MAIN_CASES,
        {"project": {"env": {"DISABLE_AUTO_COMPACT": "1", "CLAUDE_CODE_MESSAGES_PROMPT_CACHE_TTL": "5m"}}},
        refused={"compact-window", *CACHE_CASES},
    ),
    Scenario(
        "global-state",
        select_cases("compact-window", "tool-search"),
        {"global": {"autoCompactEnabled": False}, "shell": {"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1"}},
        refused={"compact-window", "tool-search"},
    ),
    Scenario(
        "short-cache-and-effort",
        SHORT_CACHE_CASES | EFFORT_CASES | select_cases("compact-window"),
        {
            "user": {"model": OLDER_MODEL, "autoCompactEnabled": False}
            | build_model_settings(OLDER_MODEL, effortLevel="high"),
            "global": {"env": {"CLAUDE_CODE_PROMPT_CACHE_TTL": "1h"}},
        },
        refused={"compact-window"},
        resolved={"cache:5m", "effort"},
    ),
    Scenario(
        "model-variable",
        MODEL_CASES | EFFORT_CASES,
        {"shell": {"ANTHROPIC_MODEL": "claude-opus-4-6", "CLAUDE_CODE_EFFORT_LEVEL": "high"}},
        refused={"model", "effort"},
    ),
    Scenario(
        "model-allowlist",
        MODEL_CASES,
        {"managed": {"availableModels": ["opus"]}},
        refused={"model", "subagent-model"},
    ),
    # On these releases ccproxy writes a variable in place of the setting.
    Scenario(
        "window-variable",
        select_cases("compact-window"),
        {"shell": {"DISABLE_AUTO_COMPACT": "1"}},
        refused={"compact-window"},
        version="2.1.88",
    ),
    Scenario(
        "cache-variable",
        select_cases("cache:1h"),
        {"shell": {"FORCE_PROMPT_CACHING_5M": "1"}},
        refused={"cache:1h"},
        version="2.1.241",
    ),
]
