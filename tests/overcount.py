"""Check that no call's parts far exceed its measured context."""

from ccproxy.schemas.overcount import is_overcounted
from ccproxy.sessions.session_repository import SessionRepository


def load_reports(data_directory, config_directory):
    repository = SessionRepository(data_directory, roots=[config_directory / "projects"])
    return [repository.load_report(entry).report for entry in repository.catalog.list_sessions()]


def find_overcounted_calls(reports):
    """Return (session id, call number, context tokens, unexplained tokens) for each overcounted call."""
    return [
        (report.session_id, call.number, call.context_tokens, call.unexplained_tokens)
        for report in reports
        for call in report.calls()
        if is_overcounted(call.context_tokens, call.unexplained_tokens)
    ]
