"""What a forked session's report shows of the calls that it copied from another session."""

from collections.abc import Mapping

from msgspec.structs import replace

from ccproxy.analysis.session_analysis import SessionAnalysis
from ccproxy.schemas.session import Injection, Message


def mark_copied_messages(messages: list[Message], analysis: SessionAnalysis) -> None:
    owners = analysis.copied_keys if isinstance(analysis.copied_keys, Mapping) else {}
    for attributed_call in analysis.attributed_calls:
        if attributed_call.call.copied and attributed_call.message:
            message = messages[attributed_call.message - 1]
            message.copied_calls += 1
            message.copied_from = owners.get(attributed_call.call.key, message.copied_from)


def list_inherited_listings(analysis: SessionAnalysis) -> list[Injection]:
    """Return the skill listings that entered with copied calls, and that the session's own calls carried."""
    return [
        replace(analysis.build_injection(injection, attributed_call), text="")
        for attributed_call in analysis.attributed_calls
        if attributed_call.call.copied
        for injection in attributed_call.new_injections
        if injection.fragment.kind == "skill_listing" and injection.calls
    ]
