"""A storage fault costs only the data that it hit. Nothing corrupt is overwritten, and `doctor` names it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ccproxy.errors import CcproxyError
from ccproxy.paths import get_data_directory
from ccproxy.sessions.store_checks import check_stores
from ccproxy.store import capture_size, capture_writer, faults, schema, transcript_archive
from tests.builders import SessionBuilder, make_user_turn, run_cli, run_cli_json
from tests.make_example import EXAMPLE_PATH

LOGGED, DELETED, OTHER_DELETED, CAPTURED, OTHER_CAPTURED = (digit * 8 for digit in "12345")
READING_COMMANDS = (("stats",), ("sessions",), ("profile",), ("advise",), ("report", LOGGED))


@pytest.fixture
def live_session(capsys):
    """Five sessions of one call each. Returns the one whose transcript is left."""
    sessions = [SessionBuilder(session_id) for session_id in (LOGGED, DELETED, OTHER_DELETED)]
    for session in sessions:
        session.log_user("go")
        session.log_reply()
    for session_id in (CAPTURED, OTHER_CAPTURED):
        SessionBuilder(session_id).call([make_user_turn(f"go {session_id}")])
    run_cli(capsys, "profile")
    for session in sessions[1:]:
        session.path.unlink()
    shutil.rmtree(get_data_directory() / "cache")
    return sessions[0]


def execute_sql(statement):
    def corrupt(path):
        with closing(sqlite3.connect(path)) as db:
            db.executescript(statement)

    return corrupt


def overwrite_file(path):
    path.write_bytes(b"not a database, " * 100)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:1500])


def corrupt_archived_row(assignment):
    return execute_sql(f"UPDATE transcripts SET {assignment} WHERE session_id = CAST('{DELETED}' AS BLOB)")


def corrupt_captured_row(assignment):
    return execute_sql(f"UPDATE calls SET {assignment} WHERE session_id = '{CAPTURED}'")


def list_failed_checks():
    return [check for check in check_stores(get_data_directory()) if check.status != "ok"]


@pytest.mark.parametrize(
    ("file_name", "corrupt", "expected_calls"),
    [
        (transcript_archive.FILE_NAME, overwrite_file, 3),
        (transcript_archive.FILE_NAME, truncate_file, 3),
        (transcript_archive.FILE_NAME, execute_sql("DROP TABLE transcripts"), 3),
        (transcript_archive.FILE_NAME, corrupt_archived_row("figures = x'00'"), 4),
        (transcript_archive.FILE_NAME, corrupt_archived_row("figures = 7, modified = 'x', calls = 'x'"), 4),
        (schema.FILE_NAME, overwrite_file, 3),
        (schema.FILE_NAME, execute_sql("DROP TABLE generation"), 3),
        (schema.FILE_NAME, corrupt_captured_row("response = 'x', started = 'x'"), 4),
        (schema.FILE_NAME, corrupt_captured_row("frame = x'00'"), 4),
        (schema.FILE_NAME, execute_sql("UPDATE pieces SET data = x'00'"), 5),
    ],
)
def test_the_rest_is_read_with_one_notice(capsys, caplog, live_session, file_name, corrupt, expected_calls):
    path = get_data_directory() / file_name
    corrupt(path)
    corrupt_bytes = path.read_bytes()
    for command in ("stats", "stats", "profile", "profile"):
        # Each run stands for a new process.
        faults._printed_notices.clear()
        caplog.clear()
        output = run_cli_json(capsys, command)
        assert output.get("totals", output)["calls"] == expected_calls
        assert output.get("totals", output)["is_lower_bound"]
        (notice,) = caplog.messages
        assert "Totals may be incomplete" in notice
        assert str(path) in notice
    assert [run_cli(capsys, *command)[0] for command in READING_COMMANDS] == [0] * len(READING_COMMANDS)
    (check,) = list_failed_checks()
    assert check.status == "problem"
    assert str(path) in check.message
    assert path.read_bytes() == corrupt_bytes


def test_a_corrupt_row_makes_only_its_own_session_a_lower_bound(capsys, live_session):
    resumed = SessionBuilder(DELETED, slug="-resumed")
    resumed.time += 100
    resumed.log_reply()
    corrupt_archived_row("figures = x'00'")(get_data_directory() / transcript_archive.FILE_NAME)
    (omission,) = run_cli_json(capsys, "report", DELETED)["totals"]["omissions"]
    assert omission["reason"] == "corrupt_records"
    assert omission["count"] == 1
    assert not run_cli_json(capsys, "report", LOGGED)["totals"]["is_lower_bound"]
    rows = run_cli_json(capsys, "sessions")["sessions"]
    assert [row["session_id"] for row in rows if row["is_lower_bound"]] == [DELETED]
    assert run_cli_json(capsys, "profile", DELETED)["is_lower_bound"]
    assert run_cli_json(capsys, "advise")["is_lower_bound"]


def test_an_unreadable_session_is_not_reported_as_empty(capsys, live_session):
    corrupt_archived_row("figures = x'00'")(get_data_directory() / transcript_archive.FILE_NAME)
    code, _, err = run_cli(capsys, "report", DELETED)
    assert code == 1
    assert f"Cannot read session {DELETED}" in err


def test_totals_are_complete_once_the_file_is_restored(capsys, live_session):
    path = get_data_directory() / transcript_archive.FILE_NAME
    backup = path.read_bytes()
    corrupt_archived_row("figures = x'00'")(path)
    assert run_cli_json(capsys, "profile")["calls"] == 4
    path.write_bytes(backup)
    assert run_cli_json(capsys, "profile")["calls"] == 5


def test_the_command_that_doctor_gives_removes_a_corrupt_row(capsys, live_session):
    corrupt_archived_row("figures = x'00'")(get_data_directory() / transcript_archive.FILE_NAME)
    (check,) = list_failed_checks()
    assert run_cli(capsys, *check.message.rpartition(": ccproxy ")[2].split())[0] == 0
    assert list_failed_checks() == []
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 4


@pytest.mark.parametrize(
    ("file_name", "table"), [(transcript_archive.FILE_NAME, "transcripts"), (schema.FILE_NAME, "calls")]
)
def test_a_corrupt_page_costs_only_its_rows(capsys, file_name, table):
    sessions = [SessionBuilder(f"{number:08}") for number in range(20)]
    for session in sessions:
        if table == "calls":
            session.call([make_user_turn("go")])
        else:
            session.log_reply()
    run_cli(capsys, "stats")
    shutil.rmtree(get_data_directory() / "cache")
    shutil.rmtree(os.environ["CLAUDE_CONFIG_DIR"], ignore_errors=True)
    path = get_data_directory() / file_name
    with closing(sqlite3.connect(path)) as db:
        (root_page,) = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [table]).fetchone()
        (page_size,) = db.execute("PRAGMA page_size").fetchone()
    data = bytearray(path.read_bytes())
    # An interior page has a 12-byte header, then the offset of a cell that starts with its first child.
    root = data[(root_page - 1) * page_size :]
    cell_offset = int.from_bytes(root[12:14])
    leaf_page = int.from_bytes(root[cell_offset : cell_offset + 4])
    leaf_offset = (leaf_page - 1) * page_size
    lost_row_count = int.from_bytes(data[leaf_offset + 3 : leaf_offset + 5])
    data[leaf_offset : leaf_offset + page_size] = b"\xff" * page_size
    path.write_bytes(data)
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == len(sessions) - lost_row_count
    assert str(path) in list_failed_checks()[0].message
    assert path.read_bytes() == data


def test_a_corrupt_imported_report_costs_only_its_session(capsys, caplog, live_session, tmp_path):
    run_cli(capsys, "export", EXAMPLE_PATH, "-o", tmp_path / "redacted.json")
    run_cli(capsys, "import", tmp_path / "redacted.json")
    (path,) = (get_data_directory() / "imported" / "reports").iterdir()
    corrupt_bytes = path.read_bytes()[:900]
    path.write_bytes(corrupt_bytes)
    assert [run_cli(capsys, *command)[0] for command in READING_COMMANDS] == [0] * len(READING_COMMANDS)
    assert run_cli_json(capsys, "stats")["totals"]["sessions"] == 5
    assert str(path) in caplog.text
    assert str(path) in list_failed_checks()[0].message
    assert path.read_bytes() == corrupt_bytes


def test_a_corrupt_record_of_applied_settings_is_named(capsys, caplog, live_session):
    path = get_data_directory() / "applied.json"
    path.write_text('{"format": 1')
    run_cli(capsys, "compare", "--at", "2026-12-01T09:00")
    assert str(path) in caplog.text
    assert str(path) in list_failed_checks()[0].message
    assert path.read_text() == '{"format": 1'


@pytest.mark.parametrize(
    ("pattern", "corrupt"),
    [
        ("index-*.db", overwrite_file),
        ("index-*.db", execute_sql("UPDATE calls SET model = 'x'")),
        ("tokens-*.memo", overwrite_file),
        ("tokens-*.memo", execute_sql("UPDATE memo SET value = 'x'")),
    ],
)
def test_doctor_names_a_corrupt_cache(capsys, live_session, pattern, corrupt):
    run_cli(capsys, "profile")
    assert list_failed_checks() == []
    (path,) = get_data_directory().glob(f"cache/{pattern}")
    corrupt(path)
    (check,) = list_failed_checks()
    assert check.status == "warning"
    assert str(path) in check.message


def test_doctor_gives_the_size_of_a_large_capture_database(live_session, monkeypatch):
    monkeypatch.setattr(capture_size, "LARGE_DATABASE_BYTES", 1)
    (check,) = list_failed_checks()
    assert "ccproxy prune --older-than" in check.message


def test_doctor_fails_if_the_writer_does_and_gives_the_true_cause(monkeypatch):
    monkeypatch.setattr(
        capture_writer.CaptureWriter,
        "_insert_call",
        lambda self, _: self._db.execute("SELECT 1 NEWER SYNTAX"),
    )
    (check,) = list_failed_checks()
    assert check.status == "problem"
    assert f"SQLite {sqlite3.sqlite_version} rejected a statement" in check.message
    assert "space" not in check.message


def test_doctor_names_metrics_whose_config_directory_is_missing(capsys, live_session, monkeypatch, tmp_path):
    config_directory = os.environ["CLAUDE_CONFIG_DIR"]
    shutil.rmtree(config_directory)
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "unrelated"))
    (check,) = list_failed_checks()
    assert f"CLAUDE_CONFIG_DIR={config_directory} ccproxy export --archive" in check.message


def test_a_restarted_transcript_loses_no_call_while_the_archive_is_unwritable(
    capsys, live_session, monkeypatch
):
    def refuse_connection(*_):
        raise CcproxyError("It is read-only.")

    live_session.path.unlink()
    live_session.log_reply()
    with monkeypatch.context() as patch:
        patch.setattr(schema, "connect", refuse_connection)
        assert run_cli_json(capsys, "stats")["totals"]["calls"] == 6
    assert run_cli_json(capsys, "stats")["totals"]["calls"] == 6


@pytest.fixture
def run_on_small_disk(tmp_path):
    """Run a shell script with the data directory on a 2 MB tmpfs, in a mount namespace of its own."""
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("mount namespaces are unavailable")

    def run(script):
        mount_point = tmp_path / "disk"
        mount_point.mkdir()
        prologue = """
            set -eu
            mount -t tmpfs -o size=2m tmpfs "$DISK"
            cp -a "$CCPROXY_HOME" "$DISK/data"
            export CCPROXY_HOME="$DISK/data"
            fill_disk() { cat /dev/zero > "$DISK/filler" 2> /dev/null || true; }
            make_read_only() { mount -o remount,bind,ro "$DISK"; }
        """
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        process = subprocess.run(
            [*unshare, "sh", "-c", prologue + script],
            env=os.environ | {"DISK": str(mount_point), "PATH": search_path},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert process.returncode == 0, process.stderr
        return process

    return run


@pytest.mark.parametrize(
    ("fault", "cause"), [("fill_disk", "no free space"), ("make_read_only", "read-only")]
)
@pytest.mark.slow
def test_an_unwritable_data_directory_stops_no_reading(
    live_session, run_on_small_disk, tmp_path, fault, cause
):
    live_session.log_reply()
    process = run_on_small_disk(f"""
        {fault}
        ccproxy profile --json > profile.json
        ccproxy report {live_session.path} --json > report.json
        ccproxy prune --older-than 999w
        echo '{{"transcript_path": "{live_session.path}"}}' | ccproxy statusline > status.txt 2> /dev/null
    """)
    assert json.loads((tmp_path / "profile.json").read_text())["calls"] == 6
    assert json.loads((tmp_path / "report.json").read_text())["totals"]["calls"] == 2
    assert "10 context · cache ?: next <$0.001" in (tmp_path / "status.txt").read_text()
    assert [cause in notice for notice in process.stderr.splitlines()] == [True] * 3


def test_prune_frees_space_on_a_full_disk_and_keeps_the_totals(live_session, run_on_small_disk, tmp_path):
    SessionBuilder(CAPTURED).call([make_user_turn(os.urandom(600_000).hex())])
    run_on_small_disk(f"""
        fill_disk
        ccproxy prune {CAPTURED} --json > prune.json
        ccproxy stats --json > stats.json
        cp -a "$CCPROXY_HOME" pruned
    """)
    assert json.loads((tmp_path / "prune.json").read_text())["freed_bytes"] > 500_000
    assert json.loads((tmp_path / "stats.json").read_text())["totals"]["calls"] == 6
    assert {check.status for check in check_stores(tmp_path / "pruned")} == {"ok"}
    with closing(schema.connect(tmp_path / "pruned")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


# It runs `prune`, and sends itself SIGTERM during a rewrite with the journal in memory.
PRUNE_WITH_SIGTERM = """
import os, signal, sys
from ccproxy.cli import main
from ccproxy.store import capture_removal

apply_statement = capture_removal._apply_statement

def apply_and_signal(db, *arguments):
    apply_statement(db, *arguments)
    if db.execute("PRAGMA journal_mode").fetchone() == ("memory",):
        print("journal in memory", file=sys.stderr)
        os.kill(os.getpid(), signal.SIGTERM)

capture_removal._apply_statement = apply_and_signal
sys.exit(main(["prune", sys.argv[1]]))
"""


@pytest.mark.parametrize(("free_bytes", "is_journal_in_memory"), [(300_000, False), (0, True)])
@pytest.mark.slow
def test_prune_keeps_the_journal_on_disk_if_it_fits_and_else_ignores_sigterm(
    live_session, run_on_small_disk, tmp_path, free_bytes, is_journal_in_memory
):
    SessionBuilder(CAPTURED).call([make_user_turn(os.urandom(600_000).hex())])
    SessionBuilder(OTHER_CAPTURED).call([make_user_turn(os.urandom(150_000).hex())])
    (tmp_path / "prune.py").write_text(PRUNE_WITH_SIGTERM)
    process = run_on_small_disk(f"""
        fill_disk
        truncate -s -{free_bytes} "$DISK/filler"
        python prune.py {CAPTURED}
        ccproxy stats --json > stats.json
        cp -a "$CCPROXY_HOME" pruned
    """)
    assert ("journal in memory" in process.stderr) == is_journal_in_memory
    assert json.loads((tmp_path / "stats.json").read_text())["totals"]["calls"] == 7
    assert (tmp_path / "pruned" / schema.FILE_NAME).stat().st_size < 300_000
    assert not any(path.stat().st_size for path in (tmp_path / "pruned").glob("*-journal"))
    assert {check.status for check in check_stores(tmp_path / "pruned")} == {"ok"}


def test_a_store_that_a_killed_prune_left_in_rollback_mode_returns_to_wal_mode(live_session):
    execute_sql("PRAGMA journal_mode = DELETE")(get_data_directory() / schema.FILE_NAME)
    with closing(schema.connect(get_data_directory())) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
