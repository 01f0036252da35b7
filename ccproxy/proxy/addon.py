"""The mitmproxy addon that copies each model call while it is streamed."""

import asyncio
import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from mitmproxy import ctx, http

from ccproxy.formats.compression import MAX_BODY_BYTES
from ccproxy.formats.http_sanitizer import RawExchange, parse_endpoint
from ccproxy.paths import get_data_directory
from ccproxy.proxy.protocol import CallDropped, CallEvent, CallSkipped, CallStarted
from ccproxy.proxy.recorder import CallRecorder, describe_error_without_secrets

_MAX_BACKPRESSURE_SECONDS = 0.1


def _log_dropped_call(event: CallEvent) -> None:
    if isinstance(event, CallDropped):
        logging.getLogger("ccproxy").warning("ccproxy did not record a call: %s", event.reason)


async def _rebind_servers() -> None:
    server = ctx.master.addons.get("proxyserver")  # type: ignore[no-untyped-call]
    await server.servers.update([])
    await server.setup_servers()


class _StreamTee:
    """A stream callable. mitmproxy drops the chunk if one raises, so it only appends."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.size = 0

    def __call__(self, chunk: bytes) -> bytes:
        if self.size <= MAX_BODY_BYTES:
            self._chunks.append(chunk)
            self.size += len(chunk)
        return chunk

    def drain(self) -> bytes:
        # The flow, and so this object, can outlive the call.
        chunks = self._chunks
        self._chunks = []
        return b"".join(chunks)


class _OpenCall:
    def __init__(self, flow: http.HTTPFlow) -> None:
        self.flow = flow
        self.request_tee = _StreamTee()
        self.response_tee = _StreamTee()
        self.error: str | None = None

    def build_exchange(self) -> RawExchange:
        request = self.flow.request
        response = self.flow.response
        error = self.flow.error
        ended = None
        if error:
            ended = error.timestamp
        elif response:
            ended = response.timestamp_end
        return RawExchange(
            url=request.path,
            started=request.timestamp_start,
            request_headers=list(request.headers.items(multi=True)),  # type: ignore[no-untyped-call]
            # If no server accepted the connection, the request was buffered instead of streamed.
            request_body=self.request_tee.drain() or request.raw_content or b"",
            first_byte=response.timestamp_start if response else None,
            ended=ended,
            status=response.status_code if response else None,
            response_headers=list(response.headers.items(multi=True)) if response else [],  # type: ignore[no-untyped-call]
            response_body=self.response_tee.drain(),
            error=self.error,
        )


class CaptureAddon:
    def __init__(
        self,
        data_directory: Path | None = None,
        notify: Callable[[CallEvent], None] = _log_dropped_call,
        is_recording: Callable[[], bool] = lambda: True,
    ) -> None:
        self._notify = notify
        self._is_recording = is_recording
        self._recorder = CallRecorder(data_directory or get_data_directory(), notify)
        self._open_calls: dict[str, _OpenCall] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._open_calls) or self._recorder.is_busy

    @property
    def has_backlog(self) -> bool:
        return self._recorder.has_backlog

    def load(self, _: object) -> None:
        # mitmproxy's default is every interface, and it binds before it loads a script.
        if not ctx.options.listen_host:
            ctx.options.listen_host = "127.0.0.1"
            self._rebind_task = asyncio.create_task(_rebind_servers())

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response and flow.response.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            return
        try:
            if flow.request.method == "POST" and parse_endpoint(flow.request.path):
                self._notify(CallStarted())
                call = _OpenCall(flow)
                self._open_calls[flow.id] = call
                flow.request.stream = call.request_tee
        except Exception as error:
            self._notify(CallStarted())
            self._notify(CallDropped(describe_error_without_secrets(error)))

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if flow.response and (call := self._open_calls.get(flow.id)):
            flow.response.stream = call.response_tee

    def response(self, flow: http.HTTPFlow) -> None:
        self._finish_call(flow.id, None)

    def error(self, flow: http.HTTPFlow) -> None:
        self._finish_call(flow.id, flow.error.msg if flow.error else "the connection failed")

    def done(self) -> None:
        self._abort_open_calls()
        self._recorder.close()

    async def finish(self) -> None:
        """Shut down like `done`, without blocking the event loop."""
        self._abort_open_calls()
        await asyncio.to_thread(self._recorder.close)

    def _abort_open_calls(self) -> None:
        for flow_id in list(self._open_calls):
            self._finish_call(flow_id, "the proxy stopped during the call")

    def _finish_call(self, flow_id: str, error: str | None) -> None:
        call = self._open_calls.pop(flow_id, None)
        if call and not self._is_recording():
            self._notify(CallSkipped())
        elif call:
            call.error = error
            request_size = call.request_tee.size or len(call.flow.request.raw_content or b"")
            self._recorder.submit(call.build_exchange, request_size + call.response_tee.size)


class BackpressureAddon:
    """Delays the end of a stream briefly while calls arrive faster than they can be stored.

    Every event has been forwarded by then. Without the delay, a burst of large calls accumulates in memory.
    """

    def __init__(self, capture: CaptureAddon) -> None:
        self._capture = capture

    async def response(self, _: http.HTTPFlow) -> None:
        deadline = time.monotonic() + _MAX_BACKPRESSURE_SECONDS
        while self._capture.has_backlog and time.monotonic() < deadline:
            await asyncio.sleep(0.002)
