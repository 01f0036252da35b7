"""Every setting that ccproxy can write has a row in `OVERRIDING_KEYS`, and is validated on real clients."""

import inspect
from collections import defaultdict
from typing import get_args

import pytest

from ccproxy.analysis.advice.action_resolution import resolve_action
from ccproxy.client import cost_settings, setting_overrides
from ccproxy.client.overriding_keys import OVERRIDING_KEYS, matches_pattern
from ccproxy.client.precedence import iterate_values
from ccproxy.client.releases import MODEL_RELEASES, get_release_behaviours
from ccproxy.errors import CcproxyError
from ccproxy.pricing.model_support import select_cheaper_model
from ccproxy.schemas.advice import ActionCode, AdviceAction, Subject
from tests import clients
from tests.integration import test_trade_off_settings as trade_off_tests
from tests.integration.override_cases import SCENARIOS
from tests.integration.setting_cases import (
    CASE_GROUPS,
    RELEASES,
    list_boundary_releases,
    list_group_releases,
    list_patterns,
)


def list_setting_overrides():
    members = vars(setting_overrides).values()
    factories = [
        member
        for member in members
        if inspect.isfunction(member)
        and member.__annotations__["return"] is setting_overrides.SettingOverride
    ]
    constants = [member for member in members if isinstance(member, setting_overrides.SettingOverride)]
    return [
        *constants,
        *(factory("name") for factory in factories),
        setting_overrides.disable_server("name", True),
    ]


def list_writable_settings(version):
    yield from (
        setting_override.settings
        for setting_override in list_setting_overrides()
        if setting_override.is_supported_on(version)
    )
    for code in get_args(ActionCode.__value__):
        for name in MODEL_RELEASES:
            action = AdviceAction(type="setting", code=code, subjects=[Subject("model", name)], value=100_000)
            if resolved_action := resolve_action(action, version):
                yield resolved_action.settings


def get_parameters(test_function):
    (mark,) = test_function.pytestmark
    return mark.args[1]


def list_validated_settings():
    """Yield pairs of a release and the settings that a test validates on it."""
    for cases, _ in CASE_GROUPS.values():
        for case in cases.values():
            yield from ((version, case.get_settings(version)) for version in list_boundary_releases(case))
    get_settings = trade_off_tests.get_advised_settings
    for version, model in get_parameters(trade_off_tests.test_the_effort_setting_lowers_the_effort):
        yield version, get_settings("lower_effort", model, version)
    model_test = trade_off_tests.test_the_cheaper_model_is_sent_and_matches_the_sonnet_alias
    for version in get_parameters(model_test):
        yield version, get_settings("cheaper_model", select_cheaper_model(version), version)
    subagent_test = trade_off_tests.test_the_subagent_setting_changes_the_model_of_the_priced_subagents
    for code, version, _ in get_parameters(subagent_test):
        yield version, get_settings(code, select_cheaper_model(version), version)


def test_each_writable_setting_has_a_row_and_is_validated_on_its_oldest_and_newest_release():
    versions_by_pattern = defaultdict(list)
    for version in RELEASES:
        for settings in list_writable_settings(version):
            assert None not in list_patterns(settings), f"OVERRIDES has no row for a key of {settings}"
            for pattern in list_patterns(settings):
                versions_by_pattern[pattern].append(version)
    assert versions_by_pattern.keys() == OVERRIDING_KEYS.keys()
    required = {
        (pattern, version)
        for pattern, versions in versions_by_pattern.items()
        for version in (versions[0], versions[-1])
    }
    validated = {
        (pattern, version)
        for version, settings in list_validated_settings()
        for pattern in list_patterns(settings)
    }
    assert required - validated == set()


def test_each_override_is_set_in_a_real_client_scenario():
    paths = {
        ("env", *path) if source == "shell" else path
        for scenario in SCENARIOS
        for source, content in scenario.contents.items()
        for path, _ in iterate_values(content)
    }
    patterns = {override.path for overrides in OVERRIDING_KEYS.values() for override in overrides}
    assert {
        pattern for pattern in patterns if not any(matches_pattern(path, pattern) for path in paths)
    } == set()


def test_ci_installs_each_release_before_it_goes_offline():
    required = {version for _, version in list_group_releases()}
    required |= {scenario.version for scenario in SCENARIOS}
    assert required - {*clients.VERSIONS, *clients.OTHER_VERSIONS} == set()


def test_a_server_is_denied_only_on_a_release_that_then_hides_its_tools():
    action = AdviceAction(type="setting", code="disable_server", subjects=[Subject("server", "my_store")])
    assert resolve_action(action, "2.1.77") is None
    assert resolve_action(action, "2.1.78").settings == setting_overrides.disable_server("my.store").settings
    assert not setting_overrides.disable_server("my.store").is_supported_on("2.1.77")
    assert setting_overrides.disable_server("store").is_supported_on("2.1.77")


def test_an_output_limit_above_the_default_is_rejected_because_the_client_ignores_it():
    assert cost_settings.parse_override("output-limit:30000", get_release_behaviours(None))
    with pytest.raises(CcproxyError, match="from 1 to 30000"):
        cost_settings.parse_override("output-limit:30001", get_release_behaviours(None))
