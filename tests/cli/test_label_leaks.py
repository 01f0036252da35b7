"""No argument of a command reaches a summary, an export of metrics or a cache."""

import json
import random
import sqlite3
from contextlib import closing

import pytest

from ccproxy.formats.compression import zstd
from ccproxy.paths import CACHE_DIRECTORY_NAME, get_data_directory
from tests.builders import (
    SESSION_ID,
    SessionBuilder,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_usage,
    run_cli,
)
from tests.cached_session_builder import FILLER_TEXT, make_numbered_lines
from tests.shell_scripts import CANARY, generate_bash_script, generate_powershell_script


def log_tool_call(session, call, output):
    session.context_tokens += 5000
    session.log_reply(make_reply([call], make_usage(read=session.context_tokens, write=5000, output=50)))
    session.log_user(make_tool_result(call, output))


@pytest.fixture
def session():
    generator = random.Random(2)
    session = SessionBuilder()
    session.context_tokens = 20_000
    session.log_user("Deploy the shop.")
    log_tool_call(session, make_tool_use("Write", file_path="/shop/cart.py", content="total = 0"), "Written.")
    for index in range(12):
        log_tool_call(
            session, make_tool_use("Bash", command=generate_bash_script(generator)), FILLER_TEXT * 200
        )
        log_tool_call(
            session, make_tool_use("PowerShell", command=generate_powershell_script(generator)), "ok"
        )
        log_tool_call(session, make_tool_use("Monitor", command=generate_bash_script(generator)), "ok")
        log_tool_call(
            session, make_tool_use("WebFetch", url=f"https://{CANARY}:{CANARY}/x@example.com"), "ok"
        )
        log_tool_call(
            session, make_tool_use("Bash", command=f"git status; sed -i s/{CANARY}/x/ cart.py"), "ok"
        )
        session.log_attachment(
            "edited_text_file", filename="/shop/cart.py", snippet=make_numbered_lines(200, f"a{index}")
        )
        edit = make_tool_use("Edit", file_path="/shop/cart.py", old_string="a", new_string="b")
        log_tool_call(session, edit, "Edited.")
        progress = {"type": "hook_progress", "hookName": "PostToolUse:Edit", "command": f"black -k {CANARY}"}
        session.log_line("progress", data=progress, toolUseID=edit["id"])
        session.log_attachment(
            "edited_text_file", filename="/shop/cart.py", snippet=make_numbered_lines(200, f"b{index}")
        )
        session.log_reply(make_reply(tokens=make_usage(read=session.context_tokens)))
        session.log_user("Go on.")
        session.log_attachment(
            "hook_success",
            hookName="UserPromptSubmit",
            hookEvent="UserPromptSubmit",
            command=f"TOKEN='{CANARY};{CANARY}' ./notify.sh {CANARY}",
            content=FILLER_TEXT * 100,
        )
    session.log_reply(make_reply(tokens=make_usage(read=session.context_tokens)))
    return session


def read_stored_bytes():
    """Return the bytes of every file in the data directory, with the history's rows decompressed."""
    stored = [path.read_bytes() for path in get_data_directory().rglob("*") if path.is_file()]
    with closing(sqlite3.connect(get_data_directory() / "history.db")) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            values = [value for row in database.execute(f"SELECT * FROM {table}") for value in row]
            blobs = [value for value in values if isinstance(value, bytes)]
            stored += [zstd.decompress(blob) for blob in blobs if blob.startswith(b"\x28\xb5\x2f\xfd")]
    return b"".join(stored)


def test_no_canary_in_any_output_or_store(session, capsys, tmp_path):
    outputs = {}
    for command in (
        *("profile --lines 99", "profile --json", "profile --format folded", "advise --all"),
        "advise --all --json",
        *(
            f"files {SESSION_ID}",
            f"files {SESSION_ID} --json",
            f"report {SESSION_ID}",
            f"report {SESSION_ID} --json",
        ),
    ):
        exit_code, outputs[command], error = run_cli(capsys, *command.split())
        assert exit_code == 0, error
    for index, command in enumerate(
        ("profile --html", f"report {SESSION_ID} --html", "export --format csv --rows parts -o")
    ):
        path = tmp_path / f"output-{index}"
        exit_code, _, error = run_cli(capsys, *command.split(), path)
        assert exit_code == 0, error
        outputs[command] = path.read_text(encoding="utf-8")
    assert [command for command, output in outputs.items() if CANARY in output] == []
    assert CANARY.encode() not in read_stored_bytes()
    assert "hook:notify.sh" in outputs["profile --format folded"]
    (file,) = json.loads(outputs[f"files {SESSION_ID} --json"])["files"]
    assert {event["command"] for event in file["events"]} == {None, "sed", "black"}
    assert "`black`" in outputs["advise --all"]


def test_caches_of_an_earlier_build_are_removed(session, capsys):
    cache_directory = get_data_directory() / CACHE_DIRECTORY_NAME
    cache_directory.mkdir(parents=True)
    (cache_directory / "index-00000000.memo").write_text(CANARY)
    run_cli(capsys, "stats")
    assert CANARY.encode() not in read_stored_bytes()
