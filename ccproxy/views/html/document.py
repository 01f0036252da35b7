"""Render a page as one safe file: inline style and script, a policy that allows no others, and escaping."""

import base64
import functools
import hashlib
import html
import re
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape

from ccproxy.client.cost_settings import USER_SETTINGS
from ccproxy.formats.escaping import escape_control_characters
from ccproxy.paths import get_basename
from ccproxy.pricing.cost_math import sum_known_costs
from ccproxy.views import call_formatting, formatting
from ccproxy.views.html.links import OFFLINE_LINKS, Links
from ccproxy.views.messages import actions, advice, cache, findings, glossary, labels, quota_use
from ccproxy.views.messages.detail import format_peak_context
from ccproxy.views.messages.profile import format_signed_usd
from ccproxy.views.suggested_commands import add_example_flag_to_html

_PACKAGE = "ccproxy.views.html"
# This script runs before the first paint.
_THEME_ASSETS = ("theme.js",)
# A term counts only as a whole word outside code, so that a file name such as baseline.py stays plain.
_TERM_OR_CODE = re.compile(
    rf"<code>.*?</code>|(?<!\S)(?P<term>{'|'.join(glossary.SPECIALIZED_TERMS)})(?:e?s)?(?=[.,:;]?(?:\s|$))",
    re.IGNORECASE | re.ASCII,
)
_POLICY_ELEMENT = re.compile('<meta http-equiv="Content-Security-Policy" content="([^"]*)">')
_FILTERS = {
    "format_cost": formatting.format_cost,
    "format_count": formatting.format_count,
    "format_duration": formatting.format_duration,
    "format_number": formatting.format_number,
    "format_peak_context": format_peak_context,
    "format_percent": formatting.format_percent,
    "format_signed_usd": format_signed_usd,
    "format_usd": formatting.format_usd,
    "get_basename": get_basename,
    "sum_known_costs": sum_known_costs,
    "to_single_line": formatting.to_single_line,
}


def render_page(template: str, assets: Sequence[str], links: Links = OFFLINE_LINKS, **values: object) -> str:
    """Render `template` with `values`. `assets` names the style sheets and scripts to inline, in order."""
    return render_fragment(
        template,
        links,
        style=Markup(_read_assets(tuple(assets), ".css")),
        script=Markup(_read_assets(tuple(assets), ".js")),
        theme_script=Markup(_read_assets(_THEME_ASSETS, ".js")),
        policy=_build_content_policy(tuple(assets), links.is_served),
        **values,
    )


def render_fragment(template: str, links: Links, **values: object) -> str:
    page = _create_environment().get_template(template).render(values, links=links)
    return add_example_flag_to_html(page)


def find_content_policy(page: str) -> str | None:
    """Return the content security policy of a rendered page, or None for a fragment."""
    match = _POLICY_ELEMENT.search(page)
    return html.unescape(match[1]) if match else None


@functools.cache
def _build_content_policy(assets: tuple[str, ...], is_served: bool) -> str:
    """Return a content security policy that allows only `assets` and, if served, requests to the server."""
    style_hash = _compute_csp_hash(_read_assets(assets, ".css"))
    script_hash = _compute_csp_hash(_read_assets(assets, ".js"))
    theme_hash = _compute_csp_hash(_read_assets(_THEME_ASSETS, ".js"))
    server_source = "'self'" if is_served else "'none'"
    return (
        f"default-src 'none'; style-src {style_hash}; script-src {theme_hash} {script_hash}; img-src data:; "
        f"connect-src {server_source}; form-action {server_source}; base-uri 'none'; "
        "require-trusted-types-for 'script'"
    )


@functools.cache
def _read_assets(assets: tuple[str, ...], suffix: str) -> str:
    directory = files(_PACKAGE)
    return "\n".join(directory.joinpath(name).read_text("utf-8") for name in assets if name.endswith(suffix))


@functools.cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(_PACKAGE),
        autoescape=True,
        finalize=_finalize_value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(
        labels=labels,
        glossary=glossary,
        quota_messages=quota_use,
        cache_messages=cache,
        call_formatting=call_formatting,
        action_messages=actions,
        advice_messages=advice,
        finding_messages=findings,
        USER_SETTINGS=USER_SETTINGS,
    )
    environment.filters.update(_FILTERS, format_code_spans=_format_code_spans, explain_terms=_explain_terms)
    return environment


def _format_code_spans(message: str) -> Markup:
    """Escape `message`, and convert each span between backticks to a <code> element."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", escape(escape_control_characters(message))))


def _explain_terms(message: str) -> Markup:
    """Format `message` as `_format_code_spans` does, and attach the definition to each glossary term."""
    components: Any = _create_environment().get_template("components.html").module

    def replace_term(match: re.Match[str]) -> str:
        return str(components.render_term(match["term"].lower(), match[0])) if match["term"] else match[0]

    return Markup(_TERM_OR_CODE.sub(replace_term, _format_code_spans(message)))


def _finalize_value(value: object) -> object:
    """Escape control characters. Jinja calls this for every output value, before it escapes HTML."""
    return escape_control_characters(value.replace("\r\n", "\n")) if type(value) is str else value


def _compute_csp_hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
