"""The default session and `prune`, on a real client."""

import json
import shlex
import sys
import time
from pathlib import Path

from ccproxy.harness.messages import build_tool_call
from ccproxy.harness.sdk_driver import SdkDriver
from tests.builders import SessionBuilder, make_user_turn, run_cli, run_cli_json
from tests.clients import VERSIONS


def test_a_command_inside_a_session_reports_on_it_and_pruning_keeps_its_totals(
    api, create_proxied_sandbox, capsys
):
    sandbox = create_proxied_sandbox(VERSIONS[-1])
    other_session = SessionBuilder(project=str(sandbox.project))
    other_session.time = time.time() + 3600
    other_session.log_reply(other_session.call([make_user_turn("go")]))
    program = shlex.quote(str(Path(sys.executable).with_name("ccproxy")))
    prompt = api.script_prompt(
        "Report.", build_tool_call("Bash", command=f"{program} report --json > report.json")
    )
    with SdkDriver(sandbox) as driver:
        driver.send(prompt)
    assert json.loads((sandbox.project / "report.json").read_text())["session_id"] == sandbox.session_id

    totals = run_cli_json(capsys, "stats")["totals"]
    assert run_cli(capsys, "prune", sandbox.session_id)[0] == 0
    assert run_cli_json(capsys, "stats")["totals"] == totals
    sandbox.find_transcript().unlink()
    assert run_cli_json(capsys, "stats")["totals"] == totals
