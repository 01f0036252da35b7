"""Messages that explain what went wrong during a run, and why nothing was captured."""

from collections.abc import Sequence

from ccproxy.proxy.launch import CommandLaunch
from ccproxy.proxy.peer_processes import DependentProcess
from ccproxy.proxy.protocol import Diagnostic, DiagnosticCode

_WARNINGS = {
    DiagnosticCode.UNVERIFIED: "The certificate of {host} could not be verified, "
    "so ccproxy sent nothing to it and "
    "cannot capture it. Set NODE_EXTRA_CA_CERTS to its CA certificate file.",
    DiagnosticCode.PASSED_THROUGH: "A program rejected ccproxy's certificate for {host}. "
    "Its later connections were "
    "passed through without capture. To capture it, make it trust the file in NODE_EXTRA_CA_CERTS.",
    DiagnosticCode.BLOCKED: (
        "A connection to {host} was refused: it is a model API, and --upstream blocks all others."
    ),
    DiagnosticCode.STOPPED: "The recording was stopped by `ccproxy stop`. Later calls were not recorded.",
    DiagnosticCode.RESTARTED: "The proxy process exited and was restarted.",
    DiagnosticCode.UNRESPONSIVE: "The proxy process did not respond, and was killed. "
    "Calls that it had stored are kept; "
    "any lost calls are reported below.",
    DiagnosticCode.DIED: "The proxy process exited and could not be restarted. See: ccproxy doctor",
    DiagnosticCode.ADDON_ERROR: (
        "{detail}. This is a bug in ccproxy, and calls may be missing from the capture."
    ),
}
_MAX_LISTED_PROCESSES = 5


def format_process_list(programs: Sequence[DependentProcess]) -> str:
    text = ", ".join(map(str, programs[:_MAX_LISTED_PROCESSES]))
    omitted_count = len(programs) - _MAX_LISTED_PROCESSES
    if omitted_count > 0:
        text += f" and {omitted_count} more"
    return text


def format_lingering_notice(
    port: int, programs: Sequence[DependentProcess], diagnostics: Sequence[Diagnostic]
) -> str:
    message = (
        f"The proxy stays on port {port} for {format_process_list(programs)}, and exits after the last one."
    )
    if Diagnostic(DiagnosticCode.STOPPED) in diagnostics:
        return message
    return (
        f"{message} It records every Claude Code session that they start, later background jobs included. "
        f"To stop that and keep them connected: ccproxy stop {port}"
    )


def format_warning(diagnostic: Diagnostic) -> str | None:
    if diagnostic.code not in _WARNINGS:
        return None
    return _WARNINGS[diagnostic.code].format(host=diagnostic.host, detail=diagnostic.detail)


def explain_empty_capture(launch: CommandLaunch, diagnostics: Sequence[Diagnostic]) -> str:
    codes = {diagnostic.code for diagnostic in diagnostics}
    apis = ", ".join(api.authority for api in launch.config.apis)
    if DiagnosticCode.STOPPED in codes:
        return "The recording was stopped."
    if launch.hidden_route:
        return f"{launch.hidden_route} can route calls around the proxy."
    if launch.uses_running_supervisor():
        return "Its jobs run under a supervisor that started earlier. To stop it: claude daemon stop --any"
    if DiagnosticCode.API_REQUEST in codes:
        return f"The command reached {apis}, but made no model call."
    if launch.blocking_overrides:
        return str(launch.blocking_overrides[0])
    if DiagnosticCode.CLIENT_DISCONNECTED in codes:
        return (
            "The command disconnected on receiving ccproxy's certificate, so it probably does not trust it. "
            "Make sure that NODE_EXTRA_CA_CERTS reaches the client."
        )
    if DiagnosticCode.OTHER_PROGRAM in codes:
        return (
            f"The caller of {apis} was not Claude Code, so it was not captured. To capture another "
            "program, start it with SSL_CERT_FILE set to the file in NODE_EXTRA_CA_CERTS."
        )
    if other_hosts := [
        diagnostic.host for diagnostic in diagnostics if diagnostic.code is DiagnosticCode.OTHER_HOST
    ]:
        return (
            f"The command connected to {', '.join(other_hosts[:5])}{' and more' if other_hosts[5:] else ''}, "
            f"not to {apis}. If one of them is your API, set ANTHROPIC_BASE_URL to it."
        )
    return (
        "The command never connected to the proxy. If it did call the model, make sure that it passes "
        "its environment on to the client. See: ccproxy doctor"
    )
