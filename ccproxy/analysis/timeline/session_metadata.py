"""A session's metadata: its directory, client and final state."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from msgspec import Struct

from ccproxy.client.projects import ENVIRONMENT_HEADING, find_cwd_in_text, get_project_root
from ccproxy.models import Call, TranscriptData, iterate_newest_first

if TYPE_CHECKING:
    from ccproxy.analysis.timeline.session_timeline import Timeline


class SessionMetadata(Struct, array_like=True):
    cwd: str | None = None
    client_version: str | None = None
    entrypoint: str | None = None
    # The API error that the session ended on, if no successful reply followed.
    error: str | None = None
    turn_ended: bool = True
    last_time: float | None = None

    @property
    def project(self) -> str | None:
        return get_project_root(self.cwd)


def find_working_directory(timeline: "Timeline", transcripts: list[TranscriptData]) -> str | None:
    first_call = next(
        (timeline_call.call for timeline_call in timeline.calls if timeline_call.call.is_main), None
    )
    logged_directories = (transcript.cwd for transcript in transcripts)
    return next(filter(None, logged_directories), None) or next(
        filter(None, map(find_cwd_in_text, _iter_environment_texts(first_call))), None
    )


def build_session_metadata(timeline: "Timeline", transcripts: list[TranscriptData]) -> SessionMetadata:
    transcript = timeline.main_transcript
    versioned_call = next(
        (
            timeline_call.call
            for timeline_call in reversed(timeline.calls)
            if timeline_call.call.client_version
        ),
        None,
    )
    last_main_call = next(
        (timeline_call for timeline_call in reversed(timeline.calls) if timeline_call.call.is_main), None
    )
    times = [transcript.last_time for transcript in transcripts]
    times += [timeline_call.call.end_time for timeline_call in timeline.calls[-1:]]
    if transcript:
        error = transcript.error
        turn_ended = not transcript.awaits_reply
    else:
        error = last_main_call.call.error if last_main_call else None
        turn_ended = not last_main_call or last_main_call.call.stop_reason != "tool_use"
    if versioned_call:
        client_version = versioned_call.client_version
    else:
        client_version = next(filter(None, (transcript.client_version for transcript in transcripts)), None)
    return SessionMetadata(
        cwd=find_working_directory(timeline, transcripts),
        client_version=client_version,
        entrypoint=last_main_call.call.entrypoint if last_main_call else None,
        error=error,
        turn_ended=turn_ended,
        last_time=max(filter(None, times), default=None),
    )


def _iter_environment_texts(call: Call | None) -> Iterator[str]:
    texts = (
        block.text for turn in iterate_newest_first(call.history if call else None) for block in turn.blocks
    )
    yield from (text for text in texts if ENVIRONMENT_HEADING in text)
    if call and call.baseline:
        yield from call.baseline.system
