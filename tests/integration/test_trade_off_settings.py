"""The model, subagent and effort settings that `advise` offers, checked in a real client's next request."""

import json

import pytest

from ccproxy.analysis.advice.action_resolution import resolve_action
from ccproxy.client.setting_overrides import merge_settings
from ccproxy.harness.client_session import ClientSession
from ccproxy.harness.harness import open_harness
from ccproxy.pricing.model_support import select_cheaper_model
from ccproxy.schemas.advice import AdviceAction, Subject
from tests.clients import NEWEST_VERSION, get_client_command

OPUS = "claude-opus-4-6"
AGENT_DEFINITION = "---\nname: reviewer\ndescription: Reviews.\nmodel: opus\n---\nReview it.\n"


@pytest.fixture
def start_client(api, tmp_path):
    with open_harness(tmp_path, api) as harness:

        def create_session(version, user_settings):
            sandbox = harness.create_sandbox(get_client_command(version), tmp_path / "sandbox")
            (sandbox.config_dir / "settings.json").write_text(json.dumps(user_settings))
            return ClientSession(sandbox, "sdk", api)

        yield create_session


def get_advised_settings(code, model, version):
    action = AdviceAction(type="setting", code=code, subjects=[Subject("model", model)])
    return resolve_action(action, version).settings


# Each of the three forms, on the oldest and the newest release for which it is offered.
@pytest.mark.parametrize(
    ("version", "model"),
    [
        ("2.1.71", OPUS),
        ("2.1.250", "claude-opus-5"),
        ("2.1.111", "claude-opus-4-7"),
        ("2.1.278", "claude-opus-4-8"),
        ("2.1.251", OPUS),
        (NEWEST_VERSION, "claude-opus-5-6"),
        (NEWEST_VERSION, "claude-opus-4-7"),
    ],
)
def test_the_effort_setting_lowers_the_effort(start_client, version, model):
    settings = merge_settings({"model": model}, get_advised_settings("lower_effort", model, version))
    with start_client(version, settings) as session:
        request = json.loads(session.send_prompt()[0].body)
    assert request["model"] == model
    assert request["output_config"]["effort"] == "low"


@pytest.mark.parametrize("version", ["2.1.71", NEWEST_VERSION])
def test_the_cheaper_model_is_sent_and_matches_the_sonnet_alias(start_client, version):
    model = select_cheaper_model(version)
    with start_client(version, get_advised_settings("cheaper_model", model, version)) as session:
        assert json.loads(session.send_prompt()[0].body)["model"] == model
        session.update_settings({"model": "sonnet"})
        session.resume()
        assert json.loads(session.send_prompt()[0].body)["model"] == model


@pytest.mark.parametrize(
    ("code", "version", "affects_all"),
    [
        ("cheaper_subagents", "2.1.71", True),
        ("cheaper_subagents", "2.1.250", True),
        ("cheaper_subagents", "2.1.257", True),
        ("cheaper_subagents", NEWEST_VERSION, True),
        ("default_subagent_model", "2.1.251", False),
        ("default_subagent_model", NEWEST_VERSION, False),
    ],
)
def test_the_subagent_setting_changes_the_model_of_the_priced_subagents(
    start_client, code, version, affects_all
):
    model = select_cheaper_model(version)
    settings = merge_settings({"model": OPUS}, get_advised_settings(code, model, version))
    spawns = {
        "default": {},
        "built-in": {"subagent_type": "Plan"},
        "definition": {"subagent_type": "reviewer"},
        "argument": {"model": "opus"},
    }
    affected_spawns = set()
    with start_client(version, settings) as session:
        session.sandbox.write(".claude/agents/reviewer.md", AGENT_DEFINITION)
        for name, arguments in spawns.items():
            delegation = session.build_subagent_call()
            delegation["input"] |= arguments
            assert json.loads(session.send_prompt(delegation)[0].body)["model"] == OPUS
            if json.loads(session.pop_subagent_calls(delegation)[0].body)["model"] == model:
                affected_spawns.add(name)
    assert affected_spawns == (set(spawns) if affects_all else {"default"})
