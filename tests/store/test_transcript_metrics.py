from pathlib import Path

from msgspec.structs import asdict

from ccproxy.models import Call, Conversation, Delegation, Prompt, ReplySize, TranscriptData, Trigger, Usage
from ccproxy.store.transcript_metrics import pack_transcript, unpack_transcript


def test_each_archived_field_of_a_call_is_restored_under_its_own_name():
    """The row is built from positional arguments, so fields of one type have different values here."""
    path = Path("session.jsonl")
    prompt = Prompt("", 1.0, 1, "prompt-uuid")
    call = Call(
        source="transcript",
        status=200,
        started=2.0,
        ended=3.0,
        request_id="req_1",
        message_id="msg_1",
        uuid="reply-uuid",
        model="claude-sonnet-4-5",
        client_version="2.1.250",
        usage=Usage(4, output=5),
        side="compaction",
        line=6,
        prompt=prompt,
        usage_line_count=7,
        summed_line_output_tokens=8,
        is_marked_copied=True,
        long_context=False,
        delegations=(Delegation("toolu_1", "Explore", None, 9),),
        reply_size=ReplySize(10),
        trigger=Trigger("scheduled", "job-1"),
    )
    packed = pack_transcript(TranscriptData(path, [Conversation(None, path, [prompt], [call])]))
    (conversation,) = unpack_transcript(packed, path).conversations
    assert asdict(conversation.calls[0]) == asdict(call) | {"prompt": conversation.prompts[0]}
