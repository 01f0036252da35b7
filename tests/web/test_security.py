import os
import socket

import psutil
import pytest
from flask import abort

from ccproxy.errors import CcproxyError
from ccproxy.web import peer_check
from ccproxy.web.app import create_app
from ccproxy.web.rendering import render_view
from ccproxy.web.security import AccessControl

TOKEN = "secret-token"
HOSTILE_TEXT = "<img src=x onerror=alert(1)>"


def create_client(is_trusted_peer=None):
    app = create_app(AccessControl(TOKEN, is_trusted_peer))

    @app.get("/private")
    def show_private_page():
        return render_view("error.html", title="private text", message="", is_authenticated=True)

    @app.get("/raise/<kind>")
    def raise_error(kind):
        if kind == "http":
            abort(404, HOSTILE_TEXT)
        raise {"user": CcproxyError, "file": PermissionError, "bug": ValueError}[kind](HOSTILE_TEXT)

    return app.test_client()


@pytest.fixture
def client():
    test_client = create_client()
    test_client.get(f"/?token={TOKEN}")
    return test_client


@pytest.mark.parametrize("query", ["", "?token=", "?token=wrong", "?token=%ff%00é", f"?token={TOKEN}x"])
def test_every_route_rejects_request_without_token(query):
    client = create_client()
    paths = [rule.rule for rule in client.application.url_map.iter_rules()]
    for path in [*paths, "/unknown"]:
        response = client.get(path + query)
        assert response.status_code == 403
        assert "Set-Cookie" not in response.headers


def test_token_is_exchanged_for_cookie_and_leaves_url():
    client = create_client()
    response = client.get(f"/private?a=1&token={TOKEN}&a=%C3%A9")
    assert response.location == "/private?a=1&a=%C3%A9"
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert TOKEN not in response.headers["Set-Cookie"]
    assert "private text" in client.get("/private").text


def test_outdated_token_leaves_url_of_authenticated_browser(client):
    assert client.get("/private?token=outdated").location == "/private"


@pytest.mark.parametrize("path", ["/%2Fexample.invalid", "/%5Cexample.invalid"])
def test_redirect_stays_on_server(path):
    location = create_client().get(f"{path}?token={TOKEN}").location
    assert location[:2] not in ("//", "/\\")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.invalid"},
        {"Host": "127.0.0.1.example.invalid"},
        {"Host": "localhost:80@example.invalid"},
        {"Origin": "http://localhost:3000"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_foreign_source_is_rejected_despite_token(client, headers):
    assert client.get(f"/private?token={TOKEN}", headers=headers).status_code == 403


def test_link_from_another_site_is_accepted(client):
    headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert client.get("/private", headers=headers).status_code == 200


@pytest.mark.parametrize(
    ("peer_uid", "server_uid", "expected_status"),
    [(1000, 1000, 303), (0, 1000, 303), (1001, 1000, 403), (None, 1000, 303), (None, None, 403)],
    ids=["owner", "root", "other user", "host of a virtual machine", "half-closed"],
)
def test_peer_user_is_checked(monkeypatch, peer_uid, server_uid, expected_status):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(
        peer_check, "get_socket_uid", lambda local, _: peer_uid if local[1] == 5 else server_uid
    )
    response = create_client(peer_check.has_trusted_uid).get(
        f"/?token={TOKEN}", environ_base={"REMOTE_PORT": "5"}
    )
    assert response.status_code == expected_status


@pytest.mark.parametrize("lists_all_connections", [True, False], ids=["Windows", "macOS"])
def test_peer_process_is_checked_without_socket_tables(monkeypatch, lists_all_connections):
    def raise_access_denied(*_):
        raise psutil.AccessDenied

    monkeypatch.setattr(peer_check, "get_socket_uid", lambda *_: None)
    monkeypatch.setattr(psutil, "pids", lambda: [os.getpid()])
    if not lists_all_connections:
        monkeypatch.setattr(psutil, "net_connections", raise_access_denied)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        is_trusted_peer = peer_check.select_peer_check(listener)
        with socket.create_connection(listener.getsockname()) as connection:
            addresses = (connection.getsockname(), connection.getpeername())
            assert is_trusted_peer(*addresses)
            with monkeypatch.context() as patch:
                patch.setattr(peer_check, "get_process_user", lambda _: "another user")
                assert not is_trusted_peer(*addresses)
        assert not is_trusted_peer(*addresses)


@pytest.mark.parametrize("path", ["/private", "/unknown", f"/?token={TOKEN}"])
def test_responses_have_protective_headers(client, path):
    headers = client.get(path).headers
    assert headers["Cache-Control"] == "no-store"
    assert headers["Referrer-Policy"] == "no-referrer"
    assert headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert headers["Content-Security-Policy"].endswith("frame-ancestors 'none'")
    assert "unsafe" not in headers["Content-Security-Policy"]


def test_routes_accept_only_reading_methods(client):
    methods = {method for rule in client.application.url_map.iter_rules() for method in rule.methods}
    assert methods == {"GET", "HEAD", "OPTIONS"}
    assert client.post("/private").status_code == 405


@pytest.mark.parametrize(
    ("kind", "expected_status"), [("http", 404), ("user", 400), ("file", 500), ("bug", 500)]
)
def test_error_page_has_no_traceback_or_markup(monkeypatch, kind, expected_status):
    monkeypatch.setenv("FLASK_DEBUG", "1")
    response = create_client().get(f"/raise/{kind}?token={TOKEN}", follow_redirects=True)
    assert response.status_code == expected_status
    assert "Traceback" not in response.text
    assert HOSTILE_TEXT not in response.text
