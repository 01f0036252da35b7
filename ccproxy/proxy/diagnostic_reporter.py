"""Report each distinct diagnostic to the proxy's owner once."""

import logging
from collections.abc import Callable

from ccproxy.proxy.protocol import Diagnostic, DiagnosticCode

_MAX_DIAGNOSTICS = 64


class DiagnosticReporter:
    def __init__(self, notify: Callable[[Diagnostic], None]) -> None:
        self._notify = notify
        self._reported: set[Diagnostic] = set()

    def report(self, code: DiagnosticCode, host: str = "", detail: str = "") -> None:
        diagnostic = Diagnostic(code, host, detail)
        if diagnostic not in self._reported and (
            code is not DiagnosticCode.OTHER_HOST or len(self._reported) < _MAX_DIAGNOSTICS
        ):
            self._reported.add(diagnostic)
            self._notify(diagnostic)


class AddonErrorHandler(logging.Handler):
    """Sends logged addon errors to the proxy's owner, because the proxy process has no standard error."""

    def __init__(self, reporter: DiagnosticReporter) -> None:
        super().__init__()
        self._reporter = reporter

    def emit(self, record: logging.LogRecord) -> None:
        # Only the exception's type is sent: its message could quote a URL or a header.
        error = record.exc_info[1] if record.exc_info else None
        self._reporter.report(
            DiagnosticCode.ADDON_ERROR, detail=f"{record.getMessage()}: {type(error).__name__}"
        )
