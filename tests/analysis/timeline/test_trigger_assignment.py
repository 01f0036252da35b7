"""Each call's trigger, from transcripts, captures and the archive."""

import json
from collections import Counter

import pytest

from ccproxy import api
from ccproxy.formats.invocations import find_invocations
from ccproxy.formats.usage_only_transcript import UsageOnlyReader
from tests.builders import (
    SessionBuilder,
    make_assistant_turn,
    make_reply,
    make_text_block,
    make_tool_result,
    make_tool_use,
    make_user_turn,
    run_cli,
    wrap_in_reminder,
)

NOTIFICATION = "<task-notification>\n<task-id>b1</task-id>\n<summary>Built</summary>\n</task-notification>"
HOOK_FEEDBACK = "Stop hook feedback:\n[sh gate.sh]: not yet"
OUTPUT_LIMIT = "Output token limit hit. Go on."
JOB_ID = "63c5aa01"
SLASH_COMMAND = "<command-message>check</command-message>\n<command-name>/check</command-name>"
LOOP_COMMAND = "<command-name>/loop</command-name>\n<command-args>check it</command-args>"


def list_triggers(session):
    return [(call.trigger, call.trigger_source) for call in session.report().calls()]


def count_calls_by_trigger():
    return {group.name: group.calls for group in api.stats(by="trigger").groups}


def log_tool_turn(session, name="Bash", result_fields=None, **arguments):
    tool_use = make_tool_use(name, **arguments)
    session.log_reply(make_reply([tool_use]))
    session.log_user(make_tool_result(tool_use, "ok"), toolUseResult=result_fields)


def start_session_with_job(prompt="check it"):
    session = SessionBuilder()
    session.log_user("watch the deploy")
    log_tool_turn(session, "CronCreate", {"id": JOB_ID}, prompt=prompt)
    session.log_reply()
    return session


@pytest.mark.parametrize(
    ("fire_fields", "text", "line_fields", "expected_source"),
    [
        ({"taskId": "j2"}, "other", {"isMeta": True, "turnOrigin": "scheduled"}, "j2"),
        (None, "other", {"isMeta": True, "scheduledTaskId": "j2"}, "j2"),
        (None, "other", {"scheduledTaskId": "j2", "wakeupSource": "loop_wakeup"}, "wakeup"),
        ({"taskId": "j2", "taskKind": "loop"}, "other", {"isMeta": True}, "wakeup"),
        ({}, "check it", {"isMeta": True}, JOB_ID),
        (None, "check it", {"isMeta": True}, JOB_ID),
        ({}, SLASH_COMMAND, {}, None),
    ],
)
def test_each_firing_is_one_event_and_no_message(fire_fields, text, line_fields, expected_source):
    session = start_session_with_job()
    for _ in range(2):
        if fire_fields is not None:
            session.log_line("system", subtype="scheduled_task_fire", **fire_fields)
        session.log_user(text, **line_fields)
        log_tool_turn(session)
        session.log_reply()
    (message,) = session.report().messages
    assert list_triggers(session) == [("prompt", None)] * 2 + [("scheduled", expected_source)] * 4
    assert [call.trigger_call for call in message.calls] == [1, 1, 3, 3, 5, 5]
    assert count_calls_by_trigger() == {"prompt": 2, "scheduled": 4}


def test_skill_that_only_a_job_runs_is_used():
    session = start_session_with_job()
    session.log_user(SLASH_COMMAND, turnOrigin="scheduled")
    session.log_reply()
    reader = UsageOnlyReader(session.path, session.id)
    reader.refresh()
    (conversation,) = reader.transcript_data.conversations
    assert list(find_invocations(conversation.calls, [])) == [("skill", "check")]


@pytest.mark.parametrize("text", ["check it", HOOK_FEEDBACK, OUTPUT_LIMIT])
def test_typed_text_that_resembles_an_event_is_a_prompt(text):
    session = start_session_with_job()
    session.log_user(text)
    session.log_reply()
    assert count_calls_by_trigger() == {"prompt": 3}


@pytest.mark.parametrize("command_source", ["text", "attachment", "summary"])
def test_stop_hook_lasts_until_the_next_prompt(command_source):
    session = SessionBuilder()
    session.log_user("sum up")
    session.log_reply()
    session.log_user(HOOK_FEEDBACK if command_source == "text" else "Stop hook feedback:\nno", isMeta=True)
    if command_source == "attachment":
        session.log_attachment(
            "hook_blocking_error", hookEvent="Stop", blockingError={"command": "sh gate.sh"}
        )
    if command_source == "summary":
        hooks = [{"command": "notify", "durationMs": 3}, {"command": "sh gate.sh"}]
        session.log_line("system", subtype="stop_hook_summary", hookInfos=hooks)
    log_tool_turn(session)
    session.log_line("system", subtype="compact_boundary")
    session.log_user("This session is being continued from before.", isCompactSummary=True)
    session.log_reply()
    session.log_user("thanks")
    session.log_reply()
    assert list_triggers(session) == [("prompt", None), *[("stop_hook", "sh gate.sh")] * 2, ("prompt", None)]


def test_notification_is_a_trigger_only_between_turns():
    session = SessionBuilder()
    session.log_user("build")
    log_tool_turn(session)
    session.log_attachment("queued_command", commandMode="task-notification", prompt=NOTIFICATION)
    session.log_reply()
    session.log_user(NOTIFICATION)
    log_tool_turn(session)
    session.log_attachment("queued_command", commandMode="prompt", prompt="and deploy")
    session.log_reply()
    session.log_user('<teammate-message teammate_id="tester">Done.</teammate-message>')
    session.log_reply()
    assert list_triggers(session) == [
        *[("prompt", None)] * 2,
        ("notification", "b1"),
        ("prompt", None),
        ("notification", "tester"),
    ]


@pytest.mark.parametrize("logs_retry_text", [True, False])
def test_only_the_retry_after_the_output_limit_is_a_continuation(logs_retry_text):
    session = SessionBuilder()
    session.log_user("write")
    session.log_reply(make_reply(stop_reason="max_tokens"))
    if logs_retry_text:
        session.log_user(OUTPUT_LIMIT, isMeta=True)
    log_tool_turn(session)
    session.log_reply()
    assert list_triggers(session) == [("prompt", None), ("continuation", "output_limit"), ("prompt", None)]


def test_calls_before_the_first_prompt_are_continuations():
    session = SessionBuilder()
    session.log_user("This session is being continued from before.", isCompactSummary=True)
    log_tool_turn(session)
    session.log_reply()
    assert count_calls_by_trigger() == {"continuation": 2}


def test_subagent_inherits_its_trigger_through_its_own_events():
    session = start_session_with_job()
    session.log_user("check it", isMeta=True)
    log_tool_turn(session, "Agent", {"agentId": "a1"}, prompt="look")
    session.log_reply()
    session.log_user("next")
    session.log_reply()
    path = session.get_agent_path("a1")
    for text, is_meta in (("look", False), (HOOK_FEEDBACK, True)):
        session.log_user(text, isMeta=is_meta, path=path, isSidechain=True)
        session.log_reply(path=path, isSidechain=True)
    assert [call.trigger for call in session.report().calls() if call.agent_id] == ["scheduled"] * 2
    assert count_calls_by_trigger() == {"prompt": 3, "scheduled": 4}


@pytest.mark.parametrize(
    ("version", "task", "expected"),
    [("2.0.42", "Warmup", "client"), ("2.0.42", None, "client"), ("2.1.250", "step 1", "notification")],
)
def test_subagent_without_a_spawning_call(version, task, expected):
    session = SessionBuilder(version=version)
    session.log_user(NOTIFICATION)
    session.log_reply()
    path = session.get_agent_path("a1")
    if task:
        session.log_user(task, path=path, isSidechain=True)
    session.log_reply(path=path, isSidechain=True)
    assert [call.trigger for call in session.report().calls()] == ["notification", expected]


def capture_session(wrap_text):
    """Capture a prompt, a firing, a hook's block that is sent twice, a retry, and a notification."""
    session = SessionBuilder()
    tool_use = make_tool_use("CronCreate", prompt="check it")
    history = [make_user_turn("watch")]
    session.call(history, make_reply([tool_use]))
    history += [make_assistant_turn(tool_use), make_user_turn(make_tool_result(tool_use, f"Job {JOB_ID}."))]
    session.call(history)
    history += [make_assistant_turn(), make_user_turn("check it")]
    session.call(history, system=[make_text_block("cc_version=2.1.250; cc_workload=cron;")])
    for text in (HOOK_FEEDBACK, OUTPUT_LIMIT, NOTIFICATION):
        history += [make_assistant_turn(), make_user_turn(wrap_text(text))]
        if text == HOOK_FEEDBACK:
            session.call(history, status=529)
        session.call(history)
    session.call([*history, make_assistant_turn(), make_user_turn("thanks")])
    return session


@pytest.mark.parametrize("wrap_text", [str, wrap_in_reminder])
def test_capture_without_a_transcript(wrap_text):
    session = capture_session(wrap_text)
    report = session.report()
    assert list_triggers(session) == [
        *[("prompt", None)] * 2,
        ("scheduled", JOB_ID),
        *[("stop_hook", "sh gate.sh")] * 2,
        ("continuation", "output_limit"),
        ("notification", "b1"),
        ("prompt", None),
    ]
    assert [call.trigger_call for call in report.calls()] == [1, 1, 3, 4, 4, 6, 7, 8]
    assert [message.prompt for message in report.messages] == ["watch", "thanks"]


def test_triggers_survive_pruning(capsys):
    session = capture_session(str)
    expected = [(call.trigger, call.trigger_call) for call in session.report().calls()]
    assert run_cli(capsys, "prune", "--older-than", "1d")[0] == 0
    calls = list(session.report().calls())
    assert [(call.trigger, call.trigger_call) for call in calls] == expected
    assert {call.trigger_source for call in calls} == {None, JOB_ID, "output_limit", "b1"}


def start_session_with_marker():
    session = start_session_with_job("MARKER job")
    session.log_user("MARKER job", isMeta=True)
    session.log_reply()
    session.log_user("Stop hook feedback:\n[MARKER.sh]: no", isMeta=True)
    session.log_reply()
    session.log_user('<teammate-message teammate_id="MARKER">Done.</teammate-message>')
    session.log_reply()
    return session


def test_triggers_survive_deletion_without_their_text():
    session = start_session_with_marker()
    expected = count_calls_by_trigger()
    session.path.unlink()
    assert count_calls_by_trigger() == expected
    assert [call.trigger_text for call in session.report().calls()] == [""] * 5
    assert list_triggers(session)[2:4] == [("scheduled", JOB_ID), ("stop_hook", None)]


def test_exports_have_triggers_without_their_text(capsys, tmp_path):
    session = start_session_with_marker()
    expected = ["prompt", "prompt", "scheduled", "stop_hook", "notification"]
    path = tmp_path / "redacted.json"
    run_cli(capsys, "export", session.id, "-o", path)
    assert "MARKER" not in path.read_text()
    assert [call.trigger for call in api.report(str(path)).calls()] == expected
    rows = run_cli(capsys, "export", "--format", "ndjson")[1].splitlines()
    assert [json.loads(row)["trigger"] for row in rows] == expected


def test_report_names_the_calls_that_were_not_typed(capsys):
    session = start_session_with_job()
    for _ in range(3):
        session.log_user("check it", isMeta=True)
        session.log_reply()
    stdout = run_cli(capsys, "report", session.id)[1]
    assert f'not typed: scheduled job {JOB_ID} "check it" 3× · 3 calls' in stdout


@pytest.mark.parametrize("is_deleted", [False, True])
def test_part_rows_divide_a_batch_by_trigger(capsys, is_deleted):
    session = start_session_with_marker()
    expected_costs = {group.name: group.cost_usd for group in api.stats(by="trigger").groups}
    if is_deleted:
        session.path.unlink()
    stdout = run_cli(capsys, "export", "--format", "ndjson", "--rows", "parts")[1]
    rows = [json.loads(line) for line in stdout.splitlines()]
    costs = Counter()
    for row in rows:
        costs[row["trigger"]] += row["cost_usd"]
    assert costs == pytest.approx(expected_costs)
    assert len({row["batch_copy"] for row in rows}) == 1
    assert len({row["key"] for row in rows}) == len(rows)


def test_self_paced_loop_has_one_source_for_all_wakeups():
    session = SessionBuilder()
    session.log_user(LOOP_COMMAND)
    for _ in range(2):
        log_tool_turn(session, "ScheduleWakeup", prompt="/loop check it", delaySeconds=60)
        session.log_reply()
        session.log_line("system", subtype="scheduled_task_fire")
        session.log_user(LOOP_COMMAND)
    session.log_reply()
    session.log_user(LOOP_COMMAND)
    session.log_reply()
    assert list_triggers(session) == [
        *[("prompt", None)] * 2,
        *[("scheduled", "wakeup")] * 3,
        ("prompt", None),
    ]
    assert [call.trigger_call for call in session.report().calls()] == [1, 1, 3, 3, 5, 6]


def test_subagent_keeps_the_spawning_trigger_after_send_message():
    session = start_session_with_job()
    log_tool_turn(session, "Agent", {"agentId": "a1"}, prompt="look")
    agent_fields = {"path": session.get_agent_path("a1"), "isSidechain": True}
    session.log_user("look", **agent_fields)
    session.log_reply(**agent_fields)
    session.log_reply()
    session.log_user("check it", isMeta=True)
    log_tool_turn(session, "SendMessage", to="a1", message="Look again.")
    session.log_user("Look again.", isMeta=True, origin={"kind": "coordinator"}, **agent_fields)
    session.log_reply(**agent_fields)
    session.log_reply()
    assert [call.trigger for call in session.report().calls() if call.agent_id] == ["prompt"] * 2
    assert count_calls_by_trigger() == {"prompt": 6, "scheduled": 2}
