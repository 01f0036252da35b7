"""Dummy credentials of the same type as the user's. The type determines the default model and some tools."""

import re
from collections.abc import Mapping

from msgspec import Struct

from ccproxy.models import Json

CREDENTIALS_FILE = ".credentials.json"
DUMMY_KEY = "sk-ant-dummy-key-for-the-scripted-api"
_DUMMY_TOKEN = "sk-ant-oat01-dummy-token-for-the-scripted-api"
_API_KEY_VARIABLE = "ANTHROPIC_API_KEY"
_OAUTH_TOKEN_VARIABLE = "CLAUDE_CODE_OAUTH_TOKEN"
_SECRET_VARIABLE_PATTERN = re.compile(
    r"ANTHROPIC_\w*(API_KEY|AUTH_TOKEN)|AWS_BEARER_TOKEN_BEDROCK|CLAUDE_CODE_OAUTH_TOKEN"
)
# Variables that point to credentials, or can contain them.
_CREDENTIAL_SOURCE_PATTERN = re.compile(
    r"ANTHROPIC_(CUSTOM_HEADERS|PROFILE|IDENTITY_TOKEN\w*|FEDERATION_RULE_ID)|CLAUDE_SECURESTORAGE_CONFIG_DIR"
    r"|CLAUDE_CODE_(\w+_FILE_DESCRIPTOR|OAUTH_REFRESH_TOKEN|SESSION_ACCESS_TOKEN|HOST_CREDS_FILE)"
)
PROFILES_DIR_VARIABLE = "ANTHROPIC_CONFIG_DIR"
_CLOUD_PROVIDERS = ("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
_KEY_HELPER_SETTING = "apiKeyHelper"
_AUTH_HELPER_SETTINGS = (
    "awsAuthRefresh",
    "awsCredentialExport",
    "gcpAuthRefresh",
    "otelHeadersHelper",
    "proxyAuthHelper",
)
_PLANS_BY_ORGANIZATION_TYPE = {
    "claude_max": "max",
    "claude_pro": "pro",
    "claude_team": "team",
    "claude_enterprise": "enterprise",
}
_OAUTH_SCOPES = ["user:inference", "user:profile", "user:sessions:claude_code", "user:mcp_servers"]
_TOKEN_EXPIRY_MS = 4_000_000_000_000


class DummyCredentials(Struct, kw_only=True):
    """The values that replace those in the user's variables, settings and state."""

    variables: dict[str, str]
    settings: Json
    state: Json
    # The content of `CREDENTIALS_FILE`, for a subscription.
    file: Json | None = None
    is_plan_unknown: bool = False


def is_credential_variable(variable: str) -> bool:
    return bool(
        _SECRET_VARIABLE_PATTERN.fullmatch(variable) or _CREDENTIAL_SOURCE_PATTERN.fullmatch(variable)
    )


def build_dummy_credentials(
    env: Mapping[str, str], settings: Json, state: Json, has_credentials_file: bool
) -> DummyCredentials:
    """Build dummy credentials that mirror the user's.

    The user's credentials file is never opened: the plan comes from the account in the client's `state`.
    """
    variables: dict[str, str] = {}
    for name, value in env.items():
        if value and _SECRET_VARIABLE_PATTERN.fullmatch(name):
            variables[name] = _DUMMY_TOKEN if name == _OAUTH_TOKEN_VARIABLE else DUMMY_KEY
        elif is_credential_variable(name):
            variables[name] = ""
    key_responses = state.get("customApiKeyResponses")
    key_suffix = env.get(_API_KEY_VARIABLE, "")[-20:]
    if isinstance(key_responses, dict) and key_suffix in (key_responses.get("rejected") or ()):
        variables[_API_KEY_VARIABLE] = ""
    credentials = DummyCredentials(
        variables=variables | {f"CLAUDE_CODE_SKIP_{provider}_AUTH": "1" for provider in _CLOUD_PROVIDERS},
        settings={name: "" for name in _AUTH_HELPER_SETTINGS if settings.get(name)},
        state={"customApiKeyResponses": {"approved": [DUMMY_KEY[-20:]], "rejected": []}},
    )
    if settings.get(_KEY_HELPER_SETTING):
        credentials.settings[_KEY_HELPER_SETTING] = f"echo {DUMMY_KEY}"
    if state.get("primaryApiKey"):
        credentials.state["primaryApiKey"] = DUMMY_KEY
        return credentials
    if any(variables.values()) or _KEY_HELPER_SETTING in credentials.settings:
        return credentials
    account = state["oauthAccount"] if isinstance(state.get("oauthAccount"), dict) else {}
    plan = _PLANS_BY_ORGANIZATION_TYPE.get(str(account.get("organizationType")))
    is_subscriber = plan or has_credentials_file or "subscription" in str(account.get("billingType"))
    if is_subscriber:
        credentials.file = {
            "claudeAiOauth": {
                "accessToken": _DUMMY_TOKEN,
                "refreshToken": None,
                "expiresAt": _TOKEN_EXPIRY_MS,
                "scopes": _OAUTH_SCOPES,
                "subscriptionType": plan,
                "rateLimitTier": account.get("organizationRateLimitTier"),
            }
        }
        credentials.is_plan_unknown = not plan
    else:
        credentials.variables[_API_KEY_VARIABLE] = DUMMY_KEY
    return credentials
