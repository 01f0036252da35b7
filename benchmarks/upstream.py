"""A mock API that responds immediately, so that the proxy causes all added latency."""

import ssl
import sys
import uuid

from benchmarks.inputs import MODEL
from ccproxy.harness.messages import build_message, encode_sse, generate_stream_events
from ccproxy.harness.mock_server import MockServer


def handle_request(handler):
    call_id = uuid.uuid4().hex
    usage = {"input_tokens": 4, "cache_read_input_tokens": len(handler.body) // 4, "output_tokens": 120}
    message = build_message(f"msg_{call_id}", MODEL, [{"type": "text", "text": "A reply. " * 30}], usage)
    first_event, *later_events = map(encode_sse, generate_stream_events(message))
    handler.start_stream(first_event, headers={"request-id": f"req_{call_id}"})
    handler.write_chunks(b"".join(later_events), b"")


if __name__ == "__main__":
    tls_context = None
    if sys.argv[1:]:
        tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls_context.load_cert_chain(sys.argv[1])
    server = MockServer(handle_request, tls_context)
    print(server.port, flush=True)
    server.serve_forever()
