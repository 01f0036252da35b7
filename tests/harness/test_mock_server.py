import contextlib
import http.client

from ccproxy.harness.mock_server import MockServer


def connect_to(server):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60))


def test_chunked_and_plain_requests_share_a_connection():
    server = MockServer(lambda handler: handler.send_reply(handler.body, 529), record_requests=True)
    with server, connect_to(server) as connection:
        for body in (iter([b"a\r\n", b"b"]), b"a\r\nb"):
            connection.request("POST", "/echo", body)
            response = connection.getresponse()
            assert response.status == 529
            assert response.read() == b"a\r\nb"
    assert [request.body for request in server.requests] == [b"a\r\nb"] * 2


def test_a_stream_has_its_headers_and_all_chunks():
    def respond(handler):
        handler.start_stream(b"first", headers={"request-id": "req_1"})
        handler.write_chunks(b" second", b"")

    with MockServer(respond) as server, connect_to(server) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        assert response.getheader("request-id") == "req_1"
        assert response.read() == b"first second"
