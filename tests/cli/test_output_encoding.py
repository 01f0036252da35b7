from tests.builders import SessionBuilder
from tests.proxy import helpers

WINDOWS_PIPE_ENCODING = {"PYTHONIOENCODING": "cp1252"}


def test_piped_output_is_utf8():
    session = SessionBuilder()
    session.log_user("修复 totals")
    session.log_reply()
    output = helpers.run_ccproxy("report", session.id, env=WINDOWS_PIPE_ENCODING).stdout
    assert "修复 totals" in output
    assert " · " in output


def test_piped_error_is_utf8():
    SessionBuilder().log_user("go")
    assert "修复" in helpers.run_ccproxy("report", "修复", env=WINDOWS_PIPE_ENCODING).stderr
