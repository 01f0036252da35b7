import pytest

from ccproxy import api
from ccproxy.paths import get_data_directory
from tests.builders import make_reply, make_tool_result, make_tool_use, make_user_turn, run_cli, run_cli_json
from tests.views.sample_sessions import build_numbered_session, build_transcript_session


@pytest.fixture
def session():
    build_transcript_session(2)
    session = build_transcript_session(1)
    session.log_user("x " * 500 + "Rename the\r\n  Straße module")
    for tool_use in (
        make_tool_use("Edit", file_path="C:\\shop\\src\\[id].py"),
        make_tool_use("Bash", command="git push --force-with-lease"),
    ):
        session.log_reply(make_reply([tool_use]))
        session.log_user(make_tool_result(tool_use, "tool output"))
    session.log_reply()
    return session


@pytest.mark.parametrize(
    ("search", "expected_kind", "expected_text"),
    [
        ("THE STRASSE", "prompt", "Rename the Straße module"),
        ("shop/src/[id].py", "file", "shop\\src\\[id].py"),
        ("src\\**\\*.p?", "file", "src\\[id].py"),
        (" push  *lease ", "command", "git push --force-with-lease"),
    ],
)
def test_search_finds_a_later_message(session, search, expected_kind, expected_text):
    [row] = api.sessions(search=search)
    assert row.session_id == session.id
    assert row.match.kind == expected_kind
    assert row.match.message == 2
    assert expected_text in row.match.text


@pytest.mark.parametrize(
    "search", ["tool output", "module*git", "(.*", "\ud800", "x*" * 200 + "y", "?" * 2000]
)
def test_search_without_a_match(session, search):
    assert api.sessions(search=search) == []


@pytest.mark.parametrize("search", [" ", "*", "0000-4000"])
def test_search_that_matches_every_session(session, search):
    assert len(api.sessions(search=search)) == 2


def test_search_finds_a_captured_prompt():
    build_numbered_session(1).call([make_user_turn("only on the wire")])
    assert api.sessions(search="the wire")[0].match.text == "only on the wire"


def test_search_finds_a_new_message(session):
    assert api.sessions(search="one more") == []
    session.log_user("one more")
    assert api.sessions(search="one more")[0].match.message == 3


def list_files_with_text(text):
    paths = (path for path in get_data_directory().rglob("*") if path.is_file())
    return [path for path in paths if text in path.read_bytes()]


def test_text_does_not_outlive_its_transcript(session):
    api.sessions(search="push")
    assert {path.parent.name for path in list_files_with_text(b"force-with-lease")} == {"cache"}
    session.path.unlink()
    assert len(api.sessions()) == 2
    assert list_files_with_text(b"force-with-lease") == []
    assert api.sessions(search="push") == []


def test_prune_removes_the_text_of_a_deleted_transcript(session, capsys):
    api.sessions(search="push")
    session.path.unlink()
    assert "no text of session" in run_cli(capsys, "prune", session.id)[2]
    assert list_files_with_text(b"force-with-lease") == []


def test_text_does_not_outlive_prune(capsys):
    session = build_numbered_session(1)
    session.call([make_user_turn("x " * 500 + "only on the wire")])
    assert len(api.sessions(search="the wire")) == 1
    run_cli(capsys, "prune", session.id)
    assert list_files_with_text(b"only on the wire") == []
    assert api.sessions(search="the wire") == []


def test_command_shows_the_match(session, capsys):
    assert "git push --force-with-lease" in run_cli(capsys, "sessions", "--search", "push")[1]
    [row] = run_cli_json(capsys, "sessions", "--search", "push")["sessions"]
    assert row["match"] == {"kind": "command", "text": "git push --force-with-lease", "message": 2}
