"""Embedded mitmproxy, with ccproxy's addons."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from pathlib import Path

import msgspec
from mitmproxy import master, options
from mitmproxy.addons import core, proxyserver

from ccproxy.errors import CcproxyError
from ccproxy.proxy import fast_path, mitmproxy_patches, registry, settings_file
from ccproxy.proxy.addon import BackpressureAddon, CaptureAddon
from ccproxy.proxy.auth import ProxyAuthAddon
from ccproxy.proxy.ca import load_or_create_ca, write_ca_bundle
from ccproxy.proxy.config import build_client_variables
from ccproxy.proxy.diagnostic_reporter import AddonErrorHandler, DiagnosticReporter
from ccproxy.proxy.intercept_policy import InterceptPolicy
from ccproxy.proxy.lifecycle import ProxyEventWriter, ProxyLifecycle, read_owner_line
from ccproxy.proxy.peer_processes import PeerFinder
from ccproxy.proxy.protocol import (
    CallEvent,
    CallStarted,
    DiagnosticCode,
    ProxyExiting,
    ProxyFailed,
    ProxyReady,
    StartRequest,
)
from ccproxy.proxy.routing import RoutingAddon
from ccproxy.proxy.tls import TlsAddon
from ccproxy.proxy.user_certificates import read_certificates

# Effectively unlimited, so that the client's own idle timeout applies.
_IDLE_TIMEOUT_SECONDS = 7 * 24 * 3600
_CALL_STARTED_DELAY_SECONDS = 0.02


class _StartupListener:
    def __init__(self) -> None:
        self.event = asyncio.Event()

    def running(self) -> None:
        self.event.set()


async def _serve(start: StartRequest, event_writer: ProxyEventWriter) -> None:
    config = start.config
    directory, certificate = load_or_create_ca(
        Path(start.ca_parent_directory), [api.host for api in config.apis]
    )
    extra_certificates = read_certificates(config.extra_ca_path)
    ca_bundle_path = str(write_ca_bundle(directory, [certificate, *extra_certificates]))
    proxy_options = options.Options(
        listen_host="127.0.0.1",
        listen_port=start.port,
        confdir=str(directory),
        upstream_cert=False,
        # With an upstream, raw TCP would pass unrecognized traffic through to the real API.
        rawtcp=not config.upstream,
        tcp_timeout=_IDLE_TIMEOUT_SECONDS,
    )
    mitmproxy_patches.install_http_stream()
    fast_path.install_connection_handler()
    mitmproxy_master = master.Master(proxy_options)
    server = proxyserver.Proxyserver()  # type: ignore[no-untyped-call]
    entry = registry.ProxyRegistryEntry(Path(start.data_directory), start.name)
    reporter = DiagnosticReporter(event_writer.emit)
    fast_path.logger.addHandler(AddonErrorHandler(reporter))

    def notify(event: CallEvent) -> None:
        if isinstance(event, CallStarted):
            # Waking a thread and another process now would delay the request.
            asyncio.get_running_loop().call_later(_CALL_STARTED_DELAY_SECONDS, event_writer.emit, event)
        else:
            event_writer.emit(event)

    def is_recording() -> bool:
        is_enabled = entry.is_recording
        if not is_enabled:
            reporter.report(DiagnosticCode.STOPPED)
        return is_enabled

    proxy_auth = ProxyAuthAddon(
        start.password,
        PeerFinder(start.start_uptime, start.owner_pid),
        admits_descendants=not config.includes_password,
    )
    startup_listener = _StartupListener()
    capture = CaptureAddon(Path(start.data_directory), notify, is_recording)
    intercept_policy = InterceptPolicy(
        ca_bundle_path, is_inherited=start.lingers, is_recording=is_recording, reporter=reporter
    )
    mitmproxy_master.addons.add(  # type: ignore[no-untyped-call]
        core.Core(),
        server,
        proxy_auth,
        capture,
        BackpressureAddon(capture),
        RoutingAddon(config, proxy_auth, intercept_policy, reporter),
        mitmproxy_patches.ClientHelloNextLayer(),
        TlsAddon(config, extra_certificates),
        startup_listener,
    )
    proxy_options.update(connection_strategy="lazy")  # type: ignore[no-untyped-call]
    master_task = asyncio.create_task(mitmproxy_master.run())
    await asyncio.wait(
        [master_task, asyncio.create_task(startup_listener.event.wait())], return_when="FIRST_COMPLETED"
    )
    # mitmproxy says that it is running even when it could not bind.
    addresses = server.listen_addrs()
    if not addresses:
        raise CcproxyError(f"Cannot listen on port {start.port}. Choose another with --port.")
    start.port = addresses[0][1]
    settings_path = settings_file.get_settings_path(
        build_client_variables(config, start.port, start.password, ca_bundle_path)
    )
    lifecycle = ProxyLifecycle(start, settings_path, capture, proxy_auth, event_writer)
    event_writer.emit(ProxyReady(start.port, ca_bundle_path))
    gc.freeze()
    lifecycle_task = asyncio.create_task(lifecycle.run())
    with contextlib.suppress(NotImplementedError):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lifecycle_task.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await lifecycle_task
    await capture.finish()
    lifecycle.shut_down()
    event_writer.emit(ProxyExiting())
    mitmproxy_master.shutdown()  # type: ignore[no-untyped-call]
    await master_task


def main() -> None:
    # mitmproxy's log lines hold URLs, and formatting them is work on the forwarding path.
    logging.getLogger().setLevel(logging.CRITICAL + 1)
    fast_path.logger.setLevel(logging.ERROR)
    fast_path.logger.propagate = False
    # The recorder thread must release the GIL to the event loop promptly.
    sys.setswitchinterval(0.0002)
    start = msgspec.json.decode(read_owner_line(), type=StartRequest)
    with contextlib.closing(ProxyEventWriter()) as event_writer:
        try:
            asyncio.run(_serve(start, event_writer))
        except CcproxyError as error:
            event_writer.emit(ProxyFailed(str(error)))
        except OSError as error:
            event_writer.emit(
                ProxyFailed(f"Cannot start the proxy: {error}. Check free space and permissions.")
            )
