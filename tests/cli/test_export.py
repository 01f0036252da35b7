import csv
import io
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from ccproxy.formats.proxy_password import generate_password
from ccproxy.paths import get_data_directory
from ccproxy.sessions.report_loader import load_report
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_diff_text,
    make_reply,
    make_usage,
    make_user_turn,
    run_cli,
    run_cli_json,
    wrap_in_reminder,
)
from tests.make_example import EXAMPLE_PATH, EXAMPLE_SESSION_ID

VIEW_COMMANDS = ("report", "show", "files", "cache")
FORMAT_1_EXPORT = Path(__file__).with_name("redacted-1.json")


def build_session(session_id=SESSION_ID, prompt="fix it", reply=None):
    session = SessionBuilder(session_id)
    session.log_user(prompt)
    session.log_reply(session.call([make_user_turn(wrap_in_reminder(make_diff_text()), prompt)], reply))
    return session


def export_rows(capsys, *arguments):
    exit_code, stdout, stderr = run_cli(capsys, "export", "--format", "ndjson", *arguments)
    assert exit_code == 0, stderr
    return [json.loads(line) for line in stdout.splitlines()]


@pytest.mark.parametrize(
    ("flags", "name"), [((), "ccproxy-3bf62753.json"), (["--full"], "ccproxy-3bf62753.ccproxy")]
)
def test_every_view_opens_an_export_on_another_machine(flags, name, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    original = build_session().report()
    assert name in run_cli(capsys, "export", *flags)[2]
    assert (tmp_path / name).stat().st_mode & 0o077 == 0
    shutil.rmtree(get_data_directory())
    shutil.rmtree(tmp_path / "claude-config")
    for view in VIEW_COMMANDS:
        exit_code, _, stderr = run_cli(capsys, view, name)
        assert exit_code == 0
        assert stderr == ""
    assert run_cli_json(capsys, "sessions")["sessions"] == []
    assert [run_cli(capsys, "import", name)[1].count("nothing new") for _ in range(2)] == [0, 1]
    for view in VIEW_COMMANDS:
        exit_code, _, stderr = run_cli(capsys, view, SESSION_ID[:8])
        assert exit_code == 0
        assert stderr == ""
    for report in (load_report(name, get_data_directory()), load_report(SESSION_ID, get_data_directory())):
        assert report.totals == original.totals
        assert report.messages[0].transcript_line == 1
        assert (report.messages[0].prompt == "fix it") == bool(flags)
    assert [row["session_id"] for row in run_cli_json(capsys, "sessions")["sessions"]] == [SESSION_ID]
    stats = run_cli_json(capsys, "stats", "--injections")
    assert stats["totals"]["cost_usd"] == pytest.approx(original.totals.cost_usd)
    assert stats["injections"]["total"]["tokens"] == original.totals.injected_tokens


@pytest.mark.parametrize("flags", [(), ["--full"]])
def test_importing_a_local_export_changes_nothing(flags, tmp_path, capsys):
    session = build_session()
    before = session.report(), run_cli_json(capsys, "stats")
    run_cli(capsys, "export", *flags, "-o", tmp_path / "export")
    assert run_cli(capsys, "import", tmp_path / "export")[0] == 0
    assert (session.report(), run_cli_json(capsys, "stats")) == before


def test_an_imported_full_export_keeps_its_subagents_and_lines(capsys):
    run_cli(capsys, "import", EXAMPLE_PATH)
    by_path, by_id = (
        load_report(name, get_data_directory()) for name in (str(EXAMPLE_PATH), EXAMPLE_SESSION_ID)
    )
    assert by_id.agents == by_path.agents != []
    assert [call.transcript_line for call in by_id.calls()] == [
        call.transcript_line for call in by_path.calls()
    ]
    assert all(path.stat().st_mode & 0o077 == 0 for path in get_data_directory().rglob("*"))


def test_redacted_format_1_still_opens(capsys):
    for view in VIEW_COMMANDS:
        exit_code, _, stderr = run_cli(capsys, view, FORMAT_1_EXPORT)
        assert exit_code == 0
        assert stderr == ""
    assert load_report(str(FORMAT_1_EXPORT), get_data_directory()).totals.calls == 12


@pytest.mark.parametrize(
    ("mutate", "expected_error"),
    [
        (lambda document: document.update(ccproxy_redacted_export=2, report="new"), "newer ccproxy"),
        (lambda document: document["report"].update(session_id="../../x"), "session id"),
        (lambda document: document["report"]["messages"].pop(0), "a message is missing"),
        (lambda document: document["report"].pop("totals"), "corrupt"),
    ],
)
def test_invalid_redacted_export_is_rejected(mutate, expected_error, tmp_path, capsys):
    document = json.loads(FORMAT_1_EXPORT.read_bytes())
    mutate(document)
    (tmp_path / "export").write_text(json.dumps(document))
    for command in ("report", "import"):
        exit_code, _, stderr = run_cli(capsys, command, tmp_path / "export")
        assert exit_code == 1
        assert expected_error in stderr


def test_an_export_never_replaces_its_source(capsys):
    path = build_session().path
    before = path.read_bytes()
    for flags in ((), ["--full"], ["--format", "csv"]):
        assert "replace its source" in run_cli(capsys, "export", path, "-o", path, *flags)[2]
    assert path.read_bytes() == before


def test_rows_add_up_to_the_report_and_join_by_key(capsys):
    totals = msgspec.to_builtins(load_report(str(EXAMPLE_PATH), get_data_directory()).totals)
    calls, injections = (
        export_rows(capsys, EXAMPLE_PATH, "--rows", row_type) for row_type in ("calls", "injections")
    )
    for name in ("cost_usd", "cache_read_tokens", "output_tokens"):
        assert sum(row[name] for row in calls) == pytest.approx(totals[name])
    assert sum(row["tokens"] for row in injections) == totals["injected_tokens"]
    assert len({row["key"] for row in calls + injections}) == len(calls + injections)
    assert {row["call_key"] for row in injections} <= {row["key"] for row in calls}
    assert not any(word in json.dumps(calls + injections) for word in ("cart", "/home", "totals", "req_"))


@pytest.mark.parametrize("row_type", ["calls", "injections"])
def test_keys_are_the_same_with_text_and_after_a_redacted_export(row_type, tmp_path, capsys):
    run_cli(capsys, "export", EXAMPLE_PATH, "-o", tmp_path / "redacted")
    argument_lists = ([EXAMPLE_PATH], [EXAMPLE_PATH, "--full"], [tmp_path / "redacted"])
    keys = [
        [row["key"] for row in export_rows(capsys, *arguments, "--rows", row_type)]
        for arguments in argument_lists
    ]
    assert keys[0] == keys[1] == keys[2] != []


def test_rows_cover_all_sessions_and_count_a_forks_copied_call_once(capsys):
    shared_reply = make_reply(tokens=make_usage(77))
    build_session(reply=shared_reply)
    fork = SessionBuilder(SESSION_ID[:-1] + "2")
    fork.log_user("fix it")
    fork.log_reply(shared_reply)
    fork.log_user("more")
    fork.log_reply(make_reply(tokens=make_usage(88)))
    assert sorted(row["input_tokens"] for row in export_rows(capsys)) == [77, 88]


@pytest.mark.parametrize("prompt", ["=1+1", "+1", "-1", "@SUM(A1)", "＝1", '=A1,"x"\n=2'])
def test_csv_formulas_are_escaped(prompt, capsys):
    build_session(prompt=prompt)
    (row,) = csv.DictReader(io.StringIO(run_cli(capsys, "export", "--format", "csv", "--full")[1]))
    assert row["prompt"] == f"'{prompt}"
    assert row["input_tokens"] == "10"
    assert row["side"] == ""


def test_rows_escape_control_characters(capsys):
    build_session(prompt="a\x1b[2J\x9bb")
    for output_format in ("csv", "ndjson"):
        stdout = run_cli(capsys, "export", "--format", output_format, "--full")[1]
        assert "[2J" in stdout
        assert "\x1b" not in stdout
        assert "\x9b" not in stdout


def test_part_rows_match_the_profile_and_are_redacted_by_default(capsys):
    profile = run_cli_json(capsys, "profile", EXAMPLE_PATH)
    redacted_rows, full_rows = (
        export_rows(capsys, EXAMPLE_PATH, "--rows", "parts", *flags) for flags in ((), ["--full"])
    )
    for part in profile["tree"]:
        category_rows = [row for row in redacted_rows if row["part"] == part["name"]]
        assert sum(row["cost_usd"] for row in category_rows) == pytest.approx(part["cost_usd"])
        assert sum(row["tokens"] for row in category_rows) == part["tokens"]
    assert [row["key"] for row in redacted_rows] == [row["key"] for row in full_rows]
    assert len({row["key"] for row in redacted_rows}) == len(redacted_rows)
    assert {row["call_key"] for row in redacted_rows} <= {
        row["key"] for row in export_rows(capsys, EXAMPLE_PATH)
    }
    assert "cart.py" in json.dumps(full_rows)
    assert not any(word in json.dumps(redacted_rows) for word in ("cart", "/home", "totals", "req_"))


@pytest.mark.parametrize("row_type", ["calls", "injections", "parts"])
def test_rows_accept_filters_and_a_label(row_type, capsys):
    build_session()

    def collect_labels(*filters):
        return {row["label"] for row in export_rows(capsys, "--rows", row_type, "--label", "ana", *filters)}

    assert collect_labels("--project", "shop", "--since", "2026-12-01", "--timezone", "UTC") == {"ana"}
    assert collect_labels(SESSION_ID, "--until", "2026-11-30", "--timezone", "Pacific/Honolulu") == {"ana"}
    assert collect_labels(SESSION_ID, "--until", "2026-11-30", "--timezone", "UTC") == set()
    assert collect_labels("--project", "blog") == set()


def test_filter_without_format_is_rejected(capsys):
    assert "--since needs a format" in run_cli(capsys, "export", EXAMPLE_PATH, "--since", "2026-12-01")[2]


def test_csv_columns_keep_the_order_of_the_first_release(capsys):
    header = run_cli(capsys, "export", EXAMPLE_PATH, "--format", "csv", "--full", "--rows", "injections")[1]
    assert header.startswith(
        "key,call_key,session_id,client_version,message,call,time,agent_id,model,kind,subject,tokens,"
        "estimated,repeat,in_transcript,paid_calls,lifetime_cost_usd,project,text,"
    )


def test_rows_omit_the_proxy_password(capsys):
    password = generate_password()
    build_session(prompt=password)
    assert password not in json.dumps(export_rows(capsys, "--full"))
