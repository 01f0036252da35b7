"""Each setting that ccproxy writes or recommends changes the next request, unless it is overridden."""

import pytest

from ccproxy.client import setting_overrides, settings
from ccproxy.client.precedence import read_configuration, resolve_settings
from ccproxy.harness.harness import open_harness
from ccproxy.harness.mock_api import MockApi
from ccproxy.startup.conflicts import select_scope
from tests.integration.override_cases import SCENARIOS
from tests.integration.setting_cases import CASE_GROUPS, list_boundary_releases, list_group_releases
from tests.integration.setting_session import SessionRunner


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sessions")
    with MockApi() as api, open_harness(directory, api) as harness:
        yield SessionRunner(directory, api, harness.variables)


def find_effective_cases(cases, requests):
    return {name for name, case in cases.items() if case.is_effective(requests)}


@pytest.mark.parametrize(("group_name", "version"), list_group_releases())
def test_settings_take_effect_on_their_oldest_and_newest_release(runner, group_name, version):
    all_cases, shell = CASE_GROUPS[group_name]
    cases = {name: case for name, case in all_cases.items() if version in list_boundary_releases(case)}
    user_settings = setting_overrides.merge_settings(*(case.get_settings(version) for case in cases.values()))
    without_settings, with_settings = runner.run_sessions(
        runner.create_sandbox(version, {"shell": shell}),
        runner.create_sandbox(version, {"shell": shell, "user": user_settings}),
    )
    assert find_effective_cases(cases, without_settings) == set()
    assert find_effective_cases(cases, with_settings) == cases.keys()


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.name)
def test_overrides_match_the_client_and_the_resolved_settings_take_effect(runner, scenario, monkeypatch):
    original = runner.create_sandbox(scenario.version, scenario.contents)
    monkeypatch.setattr(settings, "MANAGED_DIRECTORY", original.managed_directory)
    configuration = read_configuration(original.build_environment(), original.project)
    plain_contents = resolved_contents = scenario.contents
    predicted_overridden = set()
    refused = set()
    for name, case in scenario.cases.items():
        requested = case.get_settings(scenario.version)
        plain_contents = setting_overrides.merge_settings(plain_contents, {"user": requested})
        scope = select_scope(requested, "user", configuration)
        resolution = resolve_settings(requested, scope, configuration)
        if resolution.blocker:
            refused.add(name)
        else:
            resolved_contents = setting_overrides.merge_settings(
                resolved_contents, {scope: resolution.settings}
            )
        if resolution.blocker or (scope, resolution.settings) != ("user", requested):
            predicted_overridden.add(name)
    assert predicted_overridden == scenario.refused | scenario.resolved
    assert refused == scenario.refused

    all_contents = [plain_contents, resolved_contents] if scenario.resolved else [plain_contents]
    sandboxes = [runner.create_sandbox(scenario.version, contents) for contents in all_contents]
    results = runner.run_sessions(*sandboxes)
    assert scenario.cases.keys() - find_effective_cases(scenario.cases, results[0]) == predicted_overridden
    assert scenario.cases.keys() - find_effective_cases(scenario.cases, results[-1]) == refused
