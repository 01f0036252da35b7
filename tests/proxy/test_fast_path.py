import asyncio
from concurrent.futures import ThreadPoolExecutor

from mitmproxy.proxy.layers.http import HttpRequestHeadersHook

from ccproxy.proxy import diagnostic_messages, fast_path
from ccproxy.proxy.diagnostic_reporter import AddonErrorHandler, DiagnosticReporter


def test_an_addon_error_is_logged_and_reported_once_and_later_addons_run(monkeypatch, caplog):
    def raise_error(flow):
        raise KeyError("secret")

    handled_flows = []
    diagnostics = []
    monkeypatch.setattr(fast_path, "_get_hook_listeners", lambda name: [raise_error, handled_flows.append])
    monkeypatch.setattr(
        fast_path.logger, "handlers", [AddonErrorHandler(DiagnosticReporter(diagnostics.append))]
    )
    # Playwright may have an event loop in the main thread.
    with ThreadPoolExecutor(1) as pool:
        for flow in ("first", "second"):
            pool.submit(
                asyncio.run, fast_path._FastConnectionHandler.handle_hook(None, HttpRequestHeadersHook(flow))
            ).result()

    assert handled_flows == ["first", "second"]
    assert [record.exc_info[0] for record in caplog.records] == [KeyError, KeyError]
    (warning,) = map(diagnostic_messages.format_warning, diagnostics)
    assert warning.startswith("Addon error in the requestheaders hook: KeyError.")
    assert "secret" not in warning
