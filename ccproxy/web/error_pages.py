"""Turn every exception into a page that explains it, without a traceback."""

from flask import Flask, Response, g
from werkzeug.exceptions import HTTPException, InternalServerError, MethodNotAllowed, NotFound

from ccproxy.errors import CcproxyError
from ccproxy.web.indexing import IndexPendingError, render_progress_page
from ccproxy.web.rendering import render_view

_DESCRIPTIONS = {
    NotFound.description: "No page has this address.",
    MethodNotAllowed.description: "This app only reads, and accepts only GET requests.",
    InternalServerError.description: "ccproxy failed to build this page. Its terminal has the details.",
}


def register_error_pages(app: Flask) -> None:
    app.register_error_handler(HTTPException, _render_http_error)
    app.register_error_handler(CcproxyError, _render_user_error)
    app.register_error_handler(IndexPendingError, render_progress_page)
    app.register_error_handler(OSError, _render_file_error)


def _render_http_error(error: HTTPException) -> Response:
    description = error.description or ""
    return _render_error(error.code or 500, error.name, _DESCRIPTIONS.get(description, description))


def _render_user_error(error: CcproxyError) -> Response:
    return _render_error(400, "This page cannot be shown", str(error))


def _render_file_error(error: OSError) -> Response:
    return _render_error(500, "This page cannot be shown", f"{error}. Check the path and its permissions.")


def _render_error(status_code: int, title: str, message: str) -> Response:
    is_authenticated = g.get("is_authenticated", False)
    response = render_view("error.html", title=title, message=message, is_authenticated=is_authenticated)
    response.status_code = status_code
    return response
