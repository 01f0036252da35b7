"""The JSON lines that pass between a proxy process and its owner, the program that started it.

The two can be of different releases, so tags and serialized field names must not change.
"""

from enum import Enum

from msgspec import Struct, field

from ccproxy.proxy.config import ProxyConfig
from ccproxy.proxy.peer_processes import DependentProcess

# How often a proxy process sends a heartbeat, and how many it may miss.
HEARTBEAT_INTERVAL_SECONDS = 1.0
MAX_MISSED_HEARTBEATS = 30


class StartRequest(Struct, kw_only=True):
    data_directory: str = field(name="home")
    # Where the CA is stored: `data_directory`, unless that is not writable.
    ca_parent_directory: str = field(name="ca_home")
    config: ProxyConfig = field(name="plan")
    port: int
    password: str
    # The time and the system uptime of the first start.
    start_time: float = field(name="started")
    start_uptime: float = field(name="since")
    # The proxy's name in the registry.
    name: str
    # Whether the proxy outlives its owner for the programs that still use it.
    lingers: bool = field(name="stays")
    owner_pid: int | None = field(name="owner")
    # Processes that may use the proxy, regardless of their visible environment.
    candidate_pids: list[int] = field(default_factory=list, name="suspects")


class FlushRequest(Struct, tag="Settle"):
    """Requests a `FlushCompleted` event."""


class ReleaseRequest(Struct, tag="Release"):
    """The owner is done. The reply is `ProxyLingering` or `ProxyExiting`. End of input means the same."""

    candidate_pids: list[int] = field(default_factory=list, name="suspects")


type OwnerRequest = FlushRequest | ReleaseRequest


class ProxyReady(Struct, tag="Ready"):
    port: int
    ca_bundle: str


class ProxyFailed(Struct, tag="Failed"):
    reason: str


class Heartbeat(Struct, tag="Pulse"):
    pass


class CallStarted(Struct, tag="Began"):
    """A call has started. `CallRecorded`, `CallDropped` or `CallSkipped` will follow."""


class CallRecorded(Struct, tag="Recorded"):
    session_id: str


class CallDropped(Struct, tag="Lost"):
    reason: str


class CallSkipped(Struct, tag="Skipped"):
    """The user stopped the recording during the call."""


class DiagnosticCode(Enum):
    """An observation other than a call. It explains why no call was captured."""

    OTHER_HOST = "other host"
    OTHER_PROGRAM = "other program"
    API_REQUEST = "API request"
    CLIENT_DISCONNECTED = "hung up"
    PASSED_THROUGH = "passed on"
    UNVERIFIED = "unverified"
    BLOCKED = "blocked"
    STOPPED = "stopped"
    RESTARTED = "restarted"
    UNRESPONSIVE = "stuck"
    DIED = "died"
    ADDON_ERROR = "addon error"


class Diagnostic(Struct, tag="Seen", frozen=True):
    code: DiagnosticCode = field(name="sign")
    host: str = ""
    detail: str = ""


class FlushCompleted(Struct, tag="Settled"):
    """The calls that were complete at the `FlushRequest` are stored or dropped."""


class ProxyLingering(Struct, tag="Staying"):
    programs: list[DependentProcess]


class ProxyExiting(Struct, tag="Ending"):
    """Every call is stored or dropped, and the process exits."""


type CallEvent = CallStarted | CallRecorded | CallDropped | CallSkipped
type ProxyEvent = (
    ProxyReady
    | ProxyFailed
    | Heartbeat
    | CallEvent
    | Diagnostic
    | FlushCompleted
    | ProxyLingering
    | ProxyExiting
)
