"""Determine the URLs to which a client sends its model calls, from its environment."""

import configparser
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from ccproxy.client.settings import SettingsLayer

DEFAULT_API_URL = "https://api.anthropic.com"
# The providers' hosts for model calls, in any region.
PROVIDER_HOST_PATTERN = re.compile(
    r"api\.anthropic\.com|claude\.googleapis\.com|bedrock-runtime(-fips)?\.[\w-]+\.amazonaws\.com"
    r"|(bedrock-mantle|aws-external-anthropic)\.[\w-]+\.api\.aws"
    r"|([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com|[\w-]+\.services\.ai\.azure\.com"
)
_REGION_PATTERN = re.compile(r"[A-Za-z0-9-]+")

type Env = Mapping[str, str]


class Provider(Struct, frozen=True):
    enable_variable: str
    base_url_variable: str
    # The variable, such as a region, from which the default URLs are built.
    location_variable: str
    get_default_urls: Callable[[Env], list[str]]


def _build_aws_url_getter(url_template: str) -> Callable[[Env], list[str]]:
    return lambda env: [url_template.format(region) for region in _get_aws_regions(env)]


def _get_vertex_urls(env: Env) -> list[str]:
    regions = [env.get("CLOUD_ML_REGION") or "us-east5"]
    regions += [region for name, region in env.items() if name.startswith("VERTEX_REGION_") and region]
    return [_format_vertex_url(region) for region in regions]


def _get_foundry_urls(env: Env) -> list[str]:
    resource = env.get("ANTHROPIC_FOUNDRY_RESOURCE")
    return [f"https://{resource}.services.ai.azure.com"] if resource else []


PROVIDERS = (
    Provider(
        "CLAUDE_CODE_USE_BEDROCK",
        "ANTHROPIC_BEDROCK_BASE_URL",
        "AWS_REGION",
        _build_aws_url_getter("https://bedrock-runtime.{}.amazonaws.com"),
    ),
    Provider(
        "CLAUDE_CODE_USE_FOUNDRY",
        "ANTHROPIC_FOUNDRY_BASE_URL",
        "ANTHROPIC_FOUNDRY_RESOURCE",
        _get_foundry_urls,
    ),
    Provider(
        "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        "ANTHROPIC_AWS_BASE_URL",
        "AWS_REGION",
        _build_aws_url_getter("https://aws-external-anthropic.{}.api.aws"),
    ),
    Provider(
        "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
        "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
        "ANTHROPIC_GOOGLE_CLOUD_BASE_URL",
        lambda _: ["https://claude.googleapis.com"],
    ),
    Provider(
        "CLAUDE_CODE_USE_MANTLE",
        "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        "AWS_REGION",
        _build_aws_url_getter("https://bedrock-mantle.{}.api.aws"),
    ),
    Provider("CLAUDE_CODE_USE_VERTEX", "ANTHROPIC_VERTEX_BASE_URL", "CLOUD_ML_REGION", _get_vertex_urls),
)
# Old clients ignore these variables, and call the API as if they were not set.
_RECENT_ENABLE_VARIABLES = {
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_MANTLE",
}


def is_enabled(env: Env, name: str) -> bool:
    return env.get(name, "").strip().lower() in ("1", "true", "yes", "on")


def get_api_urls(env: Env) -> list[tuple[str, str]]:
    """Return each base URL, with the variable that determines it."""
    urls = []
    for provider in PROVIDERS:
        if is_enabled(env, provider.enable_variable):
            custom_url = env.get(provider.base_url_variable)
            default_urls = [(url, provider.location_variable) for url in provider.get_default_urls(env)]
            urls += [(custom_url, provider.base_url_variable)] if custom_url else default_urls
    if is_enabled(env, "CLAUDE_CODE_USE_GATEWAY") and env.get("ANTHROPIC_BASE_URL"):
        urls.insert(0, (env["ANTHROPIC_BASE_URL"], "ANTHROPIC_BASE_URL"))
    return urls or [(env.get("ANTHROPIC_BASE_URL") or DEFAULT_API_URL, "ANTHROPIC_BASE_URL")]


def merge_environment(shell: Env, layers: Sequence[SettingsLayer]) -> dict[str, str]:
    """Return the client's effective environment: `shell`, overridden by the `env` of each layer."""
    return dict(shell) | {name: value for layer in layers for name, value in layer.env.items()}


def list_possible_urls(
    shell: Env, layers: Sequence[SettingsLayer], loads_all: bool = True
) -> list[tuple[str, str]]:
    """Return the base URLs of a current client, followed by those that other releases would use.

    `loads_all` is false if a host program selects which settings levels its client loads.
    """
    layer_sets = [layers, [layer for layer in layers if not layer.may_be_ignored]]
    if is_enabled(shell, "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"):
        layer_sets.insert(0, [])
    if not loads_all:
        mandatory_layers = [layer for layer in layers if layer.level in ("global", "managed")]
        layer_sets += [[*mandatory_layers, layer] for layer in layers]
        layer_sets += [mandatory_layers, []]
    environments = [merge_environment(shell, layer_set) for layer_set in layer_sets]
    environments += [
        {name: env[name] for name in env.keys() - _RECENT_ENABLE_VARIABLES} for env in environments
    ]
    return list(dict.fromkeys(url for env in environments for url in get_api_urls(env)))


def get_certificate_stores(env: Env) -> tuple[str, ...]:
    """Return the CA stores that the client trusts, in addition to its extra certificates."""
    all_stores = ("bundled", "system")
    configured_stores = re.findall(r"\w+", env.get("CLAUDE_CODE_CERT_STORE", "").lower())
    return tuple(store for store in all_stores if store in configured_stores) or all_stores


def find_uninterceptable_route(env: Env, layers: Sequence[SettingsLayer]) -> str | None:
    """Return the variable or setting that can route calls past a proxy, or to a URL that no file states."""
    if env.get("ANTHROPIC_UNIX_SOCKET"):
        return "ANTHROPIC_UNIX_SOCKET"
    managed_contents = [layer.content for layer in layers if layer.level == "managed"]
    # The client pins the certificate of a gateway that it signs in to, and would reject the proxy's.
    for key in ("forceLoginGatewayUrl", "policyHelper"):
        if any(content.get(key) for content in managed_contents):
            return key
    return None


def _format_vertex_url(region: str) -> str:
    if region in ("us", "eu"):
        return f"https://aiplatform.{region}.rep.googleapis.com"
    if region == "global":
        return "https://aiplatform.googleapis.com"
    return f"https://{region}-aiplatform.googleapis.com"


def _get_aws_regions(env: Env) -> list[str]:
    configured_regions = _filter_valid_regions(env.get("AWS_REGION"), env.get("AWS_DEFAULT_REGION"))
    # Without a variable, newer clients use the profile's region and older ones the default.
    regions = configured_regions[:1] or [*_read_profile_regions(env)[:1], "us-east-1"]
    return regions + _filter_valid_regions(env.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"))


def _filter_valid_regions(*values: str | None) -> list[str]:
    return [value.strip() for value in values if value and _REGION_PATTERN.fullmatch(value.strip())]


def _read_profile_regions(env: Env) -> list[str]:
    home = env.get("HOME") or env.get("USERPROFILE")
    profile = env.get("AWS_PROFILE") or "default"
    regions = []
    for variable, name in (("AWS_SHARED_CREDENTIALS_FILE", "credentials"), ("AWS_CONFIG_FILE", "config")):
        default_path = Path(home, ".aws", name) if home else ""
        config = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
        try:
            config.read(env.get(variable) or default_path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            continue
        regions += [config.get(section, "region", fallback="") for section in (f"profile {profile}", profile)]
    return _filter_valid_regions(*regions)
