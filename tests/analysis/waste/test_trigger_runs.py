"""A job, a hook or a notification is a finding only if it keeps causing calls with no prompt between."""

import pytest

from tests.logged_session_builder import list_waste_findings, start_session, sum_call_costs


def test_a_job_costs_its_calls_and_those_of_its_subagents():
    agent = start_session()
    agent.reply()
    for index in range(6):
        agent.fire_job("ab12")
        subagent, tool_use = agent.spawn_agent(f"a{index}")
        run_blocked_turn(subagent, 1)
        agent.log_result(tool_use)
        agent.reply()
    agent.log_user("I am back")
    agent.reply()
    report = agent.session.report()
    finding = report.findings[0]
    assert finding.title == "Job ab12 ran 6 times in 20 min with no prompt from you (24 calls)"
    assert finding.cost_usd == pytest.approx(sum(call.cost_usd for call in list(report.calls())[1:-1]))
    # Without the job, the cache expires before the last prompt.
    assert 0 < finding.saving_usd < finding.cost_usd


def test_a_job_between_the_users_prompts_is_not_unattended():
    agent = start_session()
    agent.reply()
    for _ in range(8):
        agent.fire_job("ab12")
        agent.reply()
        agent.log_user("Next task")
        agent.reply()
    assert list_waste_findings(agent.session) == []


def run_blocked_turn(agent, block_count, calls_tools=False):
    agent.reply()
    request_ids = []
    for _ in range(block_count):
        agent.block_stop()
        if calls_tools:
            request_ids.append(agent.run_command("pytest", "1 failed", is_error=True))
        request_ids.append(agent.reply())
    return request_ids


@pytest.mark.parametrize(
    ("version", "calls_tools", "expected_codes"),
    [
        ("2.1.116", False, ["pass_stop_hook", "upgrade"]),
        ("2.1.116", True, ["pass_stop_hook"]),
        ("2.1.358", True, ["pass_stop_hook"]),
    ],
)
def test_an_upgrade_is_advised_only_if_its_cap_ends_the_loop(version, calls_tools, expected_codes):
    agent = start_session(version)
    request_ids = run_blocked_turn(agent, 30, calls_tools)
    (finding,) = list_waste_findings(agent.session)
    assert (
        finding.title == f"The Stop hook `sh gate.sh` blocked 30 times, and forced {len(request_ids)} calls"
    )
    assert finding.cost_usd == pytest.approx(sum_call_costs(agent.session, request_ids))
    assert [action.code for action in finding.actions] == expected_codes
    # The hook still blocks once.
    assert finding.saving_usd == pytest.approx(finding.cost_usd * 29 / 30, 0.01)


def test_a_hook_can_loop_inside_a_subagent():
    subagent, _ = start_session().spawn_agent("a1")
    run_blocked_turn(subagent, 8)
    (finding,) = list_waste_findings(subagent.session)
    assert finding.title == "The SubagentStop hook `sh gate.sh` blocked 8 times, and forced 8 calls"


def test_a_hook_that_blocks_twice_in_each_turn_is_not_a_loop():
    agent = start_session()
    for _ in range(6):
        run_blocked_turn(agent, 2)
        agent.log_user("Next task")
    assert list_waste_findings(agent.session) == []


def test_a_monitor_that_leads_to_no_work_is_a_loop():
    agent = start_session()
    agent.reply()
    request_ids = []
    for index in range(10):
        agent.notify("m1", f"Event {index}")
        request_ids.append(agent.reply("Noted."))
    (finding,) = list_waste_findings(agent.session)
    assert finding.title == "Notifications from m1 woke Claude 10 times and led to no new work (10 calls)"
    assert finding.cost_usd == pytest.approx(sum_call_costs(agent.session, request_ids))


def test_agents_that_only_answer_each_other_are_a_loop():
    agent = start_session()
    agent.reply()
    for index in range(10):
        agent.log_user(f'<teammate-message teammate_id="tester">Thanks {index}</teammate-message>')
        agent.call_tool("SendMessage", to="tester", message=f"Thanks {index}")
        agent.reply()
    (finding,) = list_waste_findings(agent.session)
    assert finding.facts.cause == "notification"
    assert finding.facts.out_of == 20


def test_a_timer_that_is_started_again_at_each_notification_is_a_loop():
    agent = start_session()
    for index in range(10):
        agent.call_tool("Bash", f"Started b{index}", command=f"sleep {index}", run_in_background=True)
        agent.reply()
        agent.notify(f"b{index}", "The timer finished")
    (finding,) = list_waste_findings(agent.session)
    assert finding.facts.times == 8


@pytest.mark.parametrize("has_one_source", [False, True])
def test_tasks_that_finish_once_and_events_that_cause_work_are_not_a_loop(has_one_source):
    agent = start_session()
    agent.reply()
    for index in range(10):
        agent.notify("m1" if has_one_source else f"a{index}", f"Part {index} finished")
        if has_one_source:
            agent.call_tool("Write", file_path=f"/shop/part{index}.md", content="Report")
        agent.reply()
    assert list_waste_findings(agent.session) == []


def edit_file(agent, index):
    return agent.call_tool("Edit", file_path="/shop/cart.py", old_string=f"v{index}", new_string="fixed")


def run_editing_hook(block_count):
    agent = start_session()
    agent.reply()
    for index in range(block_count):
        agent.block_stop()
        edit_file(agent, index)
        agent.reply()
    return agent.session


def test_a_hook_whose_few_blocks_lead_to_edits_is_not_a_finding():
    assert list_waste_findings(run_editing_hook(6)) == []


def test_a_long_hook_loop_that_always_edits_has_a_cost_and_no_predicted_saving():
    (finding,) = list_waste_findings(run_editing_hook(20))
    assert finding.facts.times == 20
    assert finding.cost_usd > 0
    assert [(action.code, action.saving_usd) for action in finding.actions] == [("pass_stop_hook", None)]


def test_the_saving_of_a_job_excludes_the_firings_that_edit_a_file():
    agent = start_session()
    agent.reply()
    idle_request_ids = []
    for index in range(12):
        agent.fire_job("ab12", minutes=1)
        if index % 3:
            idle_request_ids.append(agent.reply())
        else:
            edit_file(agent, index)
            agent.reply()
    (finding,) = list_waste_findings(agent.session)
    assert finding.facts.out_of == 16
    assert finding.facts.signs == ["edits_files"]
    assert finding.saving_usd == pytest.approx(sum_call_costs(agent.session, idle_request_ids), 0.05)
