"""Serve the mock API in each provider's wire format."""

import base64
import json
import re
import struct
import zlib

from ccproxy.harness.messages import encode_sse, generate_stream_events


def encode_bedrock_event(event):
    fields = {b":event-type": b"chunk", b":content-type": b"application/json", b":message-type": b"event"}
    header_bytes = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(header_bytes) + len(payload), len(header_bytes))
    frame += struct.pack(">I", zlib.crc32(frame)) + header_bytes + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def is_model_call(request):
    return re.search(r"(/v1/messages|/invoke[\w-]*|awPredict)(\?|$)", request.path)


def create_provider_responder(api):
    """Return a MockServer responder for any provider's endpoint. It sends no request id."""

    def respond(handler):
        if not is_model_call(handler):
            return handler.send_reply(b"{}", 404)
        data = handler.decode_body()
        message = api.answer_call({}, data)[2] | {"model": json.loads(data).get("model", "claude-sonnet-4-5")}
        if handler.path.endswith("response-stream"):
            frames = b"".join(map(encode_bedrock_event, generate_stream_events(message)))
            return handler.send_reply(frames, headers={"content-type": "application/vnd.amazon.eventstream"})
        if json.loads(data).get("stream"):
            return handler.start_stream(*map(encode_sse, generate_stream_events(message)), b"")
        return handler.send_reply(json.dumps(message).encode(), headers={"content-type": "application/json"})

    return respond
