"""Render a template as the response to the current request."""

from collections.abc import Sequence
from urllib.parse import quote

from flask import Response, request

from ccproxy.views.html.document import find_content_policy, render_page
from ccproxy.views.html.links import Links

_SHARED_ASSETS = ("page.css", "shared.js")


def get_links() -> Links:
    query = {name: values[0] if len(values) == 1 else values for name, values in request.args.lists()}
    return Links(quote(request.path), query)


def render_view(template: str, assets: Sequence[str] = (), **values: object) -> Response:
    """Render a whole page. `assets` are inlined after the shared ones."""
    return create_page_response(render_page(template, (*_SHARED_ASSETS, *assets), get_links(), **values))


def create_page_response(page: str) -> Response:
    # A transcript can contain lone surrogates.
    response = Response(page.encode(errors="replace"), mimetype="text/html")
    if policy := find_content_policy(page):
        response.headers["Content-Security-Policy"] = policy
    return response
