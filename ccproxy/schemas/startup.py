"""What `ccproxy startup` reports: a session's first call, and the saving of each setting override."""

from typing import Literal

from msgspec import Struct

from ccproxy.models import Json
from ccproxy.schemas.cost_records import CategoryPath
from ccproxy.schemas.profile import ProfileNode
from ccproxy.schemas.session import SCHEMA

type SettingsScope = Literal["user", "project", "local"]


class OverrideReport(Struct, kw_only=True):
    id: str
    title: str
    settings: Json
    # Negative where the override makes the call larger. None where it was not measured.
    saving_tokens: int | None = None
    saving_usd_per_month: float | None = None
    # The sessions, in all projects, that used what it removes. None if the history cannot show that.
    used_in_sessions: int | None
    # A description of what the user gives up.
    cost_of_losing: str
    # The settings file that it goes into.
    scope: SettingsScope
    # It would switch off a hook that can block a tool, a prompt or a turn.
    guards: bool = False
    # What it saves comes later in a conversation, so the first call does not show it.
    acts_later: bool = False
    recommended: bool = False
    error: str | None = None


class CombinedOverrides(Struct, kw_only=True):
    """Several overrides, measured in one client run."""

    ids: list[str]
    settings: Json
    saving_tokens: int
    saving_usd_per_month: float | None


class TokenDifference(Struct):
    path: CategoryPath
    tokens_before: int
    tokens_after: int


class UpgradeComparison(Struct, kw_only=True):
    """The same configuration on a second client."""

    client_version: str | None
    model: str | None
    permission_mode: str
    tokens: int
    tree: list[ProfileNode]
    added_tokens: int
    added_usd_per_month: float | None
    differences: list[TokenDifference]


class UnmeasuredSources(Struct, kw_only=True):
    """What a real session can send beside what was measured."""

    # The project is not trusted: its hooks, servers, plugins and git status.
    untrusted_project: bool = False
    # MCP servers that did not connect, and those of the project that the user has yet to approve.
    failed_servers: list[str] = []
    unapproved_servers: list[str] = []
    # What comes with a subscription's login, such as connectors.
    connectors: bool = False
    # The default model depends on the plan, which the client's state does not name.
    plan: bool = False
    browser: bool = False


class Startup(Struct, kw_only=True):
    schema: int = SCHEMA
    client_version: str | None
    model: str | None
    mode: str
    # The size of the call, and the saving of a deny rule, depend on it.
    permission_mode: str
    project: str
    tokens: int
    # The tree of `profile`, without costs.
    tree: list[ProfileNode]
    # The sessions in which use was looked for. None if there was no need.
    sessions: int | None
    calls_per_month: int | None
    levers: list[OverrideReport] = []
    recommended: CombinedOverrides | None = None
    # The overrides that were requested by name.
    chosen: CombinedOverrides | None = None
    upgrade: UpgradeComparison | None = None
    left_out: UnmeasuredSources


class SettingsFileChange(Struct, frozen=True):
    path: str
    action: Literal["create", "edit", "remove"]
    # Each old value after a -, and each new one after a +. Other values can be secrets, and are omitted.
    diff: list[str]


class SettingsChange(Struct, kw_only=True):
    """What `--apply` or `--undo` does to the settings files."""

    schema: int = SCHEMA
    ids: list[str]
    files: list[SettingsFileChange]
    saving_tokens: int | None = None
    # The mode in which `saving_tokens` was measured.
    permission_mode: str | None = None
    # What the user loses, by override.
    losses: dict[str, str] = {}
    # The overrides that the history shows in use.
    in_use: list[str] = []
    # Overrides whose setting the user has since changed or removed. It is left as it is.
    edited_since: list[str] = []
    is_written: bool = False


class ClientStartEvent(Struct, frozen=True):
    """Sent before anything runs: the user's own programs that the client is about to start."""

    is_trusted: bool
    has_hooks: bool
    servers: list[str]
    plugins: list[str]


class InitialTokensEvent(Struct, frozen=True):
    client_version: str | None
    tokens: int
    # If not, MCP servers and hooks can still add to it.
    is_final: bool


class HistoryProgressEvent(Struct, frozen=True):
    """Progress in reading the history, in bytes."""

    done: int
    total: int


class MeasurementProgressEvent(Struct, frozen=True):
    done: int
    total: int


type StartupEvent = ClientStartEvent | InitialTokensEvent | HistoryProgressEvent | MeasurementProgressEvent
