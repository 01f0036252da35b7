"""Parse captured exchanges into calls. Each distinct message is parsed once, however often it was sent."""

import re
import sys
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from ccproxy.client.constants import SPAWNING_TOOLS
from ccproxy.formats.capture_triggers import CaptureTriggerDetector
from ccproxy.formats.content import (
    parse_cache_ttl,
    parse_options,
    parse_settings,
    parse_system,
    parse_tools,
    parse_turn,
)
from ccproxy.formats.json_utils import as_object, as_objects, as_text, parse_object_or_empty
from ccproxy.formats.prefix_cache import count_common_prefix
from ccproxy.formats.quota_headers import parse_quota_headers
from ccproxy.formats.reply_size import measure_reply
from ccproxy.formats.responses import ParsedResponse, parse_response
from ccproxy.formats.transcript_schema import parse_delegation
from ccproxy.models import (
    Baseline,
    Call,
    Envelope,
    Exchange,
    Json,
    RequestBody,
    Tool,
    Turn,
    TurnList,
    Usage,
    append_turn,
)
from ccproxy.models.wire_details import Breakpoint, WireDetails

_USER_AGENT = re.compile(r"claude-cli/(\d[\d.]*)(?:\S* \(\w+, ([\w-]+))?")
_BILLING_HEADER = re.compile(r"cc_version=(\d+\.\d+\.\d+)[^;]*(?:; cc_entrypoint=([\w-]+))?")
_MODEL_IN_PATH = re.compile(r"/models?/(.+?)(?:/invoke|:\w+Predict)")
# Vertex names its location in the path. Bedrock's model is regional unless its profile is the global one.
_REGIONAL_PATH = re.compile(r"/locations/(?!global/)|/model/(?!.*global\.).*anthropic\.claude")
_CONVERSATION_CLASSES = (None, "main", "subagent")
# The API rejects a request with more than four.
_MAX_BREAKPOINTS = 16


class _Message(Struct, frozen=True):
    turn: Turn
    # The negative index and the TTL of each block that has a `cache_control`.
    cache_ttls: tuple[tuple[int, str], ...] = ()


class _Prefix(Struct, frozen=True):
    """The first messages of a request. A history is shared by requests whose breakpoints differ."""

    history: TurnList | None = None
    breakpoints: tuple[Breakpoint, ...] = ()


class CaptureParser:
    """Parses one session's exchanges. They must be in order: a thread's request extends an earlier reply."""

    def __init__(self) -> None:
        self._messages: dict[bytes, _Message] = {}
        self._histories: dict[tuple[TurnList | None, Turn], TurnList] = {}
        # By first message: the messages last seen with it, and the prefix that each ends.
        self._latest_requests: dict[bytes, tuple[Sequence[bytes], list[_Prefix]]] = {}
        self._tools: dict[bytes, tuple[Tool, ...]] = {}
        self._baselines: dict[Baseline, Baseline] = {}
        self._calls_by_message_id: dict[str, Call] = {}
        self._trigger_detector = CaptureTriggerDetector()

    def parse(self, exchange: Exchange) -> Call:
        envelope = exchange.envelope
        headers = envelope.request_headers
        request, tools = self._parse_non_message_fields(exchange.request)
        response = parse_response(exchange.response)
        previous_id = as_text(as_object(request.get("thread")).get("previous_message_id"))
        previous_call = self._calls_by_message_id.get(previous_id)
        system = parse_system(request.get("system"))
        if previous_call and previous_call.baseline:
            system = system or previous_call.baseline.system
            tools = tools or previous_call.baseline.tools
        baseline = Baseline(system, tools, parse_options(request))
        client_match = _USER_AGENT.search(headers.get("user-agent", "")) or _BILLING_HEADER.search(
            _get_first_system_text(request)
        )
        model_match = _MODEL_IN_PATH.search(envelope.endpoint)
        request_class = headers.get("x-claude-code-request-class")
        quota, quota_status = parse_quota_headers(envelope, request)
        body = exchange.request
        prefix = self._build_prefix(body, request, previous_call)
        wire_details = WireDetails(
            body.head + body.tail,
            prefix.breakpoints,
            len(body.messages) + len(as_objects(request.get("messages"))),
            sys.intern(headers.get("anthropic-beta", "")),
        )
        call = Call(
            source="wire",
            started=envelope.started,
            first_byte=envelope.first_byte,
            ended=envelope.ended,
            request_id=envelope.response_headers.get("request-id")
            or envelope.response_headers.get("x-amzn-requestid"),
            message_id=response.message_id,
            model=response.model
            or as_text(request.get("model"))
            or (model_match[1] if model_match else None),
            status=envelope.status,
            error=format_call_error(envelope, response) or (None if request else "the request is not JSON"),
            usage=_mark_regional_usage(response.usage, envelope.endpoint),
            miss_reason=response.miss_reason,
            baseline=self._baselines.setdefault(baseline, baseline) if request else None,
            settings=parse_settings(request),
            history=prefix.history,
            partial=previous_call.partial if previous_call else bool(previous_id),
            wire_details=wire_details,
            reply=response.blocks,
            delegations=tuple(
                parse_delegation(block.tool_id, parse_object_or_empty(block.text.encode()))
                for block in response.blocks
                if block.name in SPAWNING_TOOLS
            ),
            stop_reason=response.stop_reason,
            reply_size=None if response.stop_reason else measure_reply(response.blocks),
            agent_id=headers.get("x-claude-code-agent-id"),
            agent_type=headers.get("x-claude-code-agent-type"),
            side=None if request_class in _CONVERSATION_CLASSES else request_class,
            client_version=client_match[1] if client_match else None,
            entrypoint=client_match[2] if client_match else None,
            long_context="context-1m" in wire_details.betas,
            quota=quota,
            quota_status=quota_status,
        )
        call.trigger = self._trigger_detector.detect_trigger(call, _get_first_system_text(request))
        if call.message_id:
            self._calls_by_message_id[call.message_id] = call
        return call

    def _parse_non_message_fields(self, body: RequestBody) -> tuple[Json, tuple[Tool, ...]]:
        """Return the request's other fields, and its tools, which are cached: they are large and stable."""
        chunks = [*body.head, *body.tail]
        for index in range(1, len(chunks)):
            if chunks[index - 1].rstrip().endswith(b'"tools":'):
                tools_json = chunks[index]
                chunks[index] = b"[]"
                if tools_json not in self._tools:
                    self._tools[tools_json] = parse_tools(
                        parse_object_or_empty(b'{"tools":%b}' % tools_json).get("tools")
                    )
                return parse_object_or_empty(b"".join(chunks)), self._tools[tools_json]
        request = parse_object_or_empty(b"".join(chunks))
        return request, parse_tools(request.get("tools"))

    def _build_prefix(self, body: RequestBody, request: Json, previous_call: Call | None) -> _Prefix:
        if body.messages and not previous_call:
            return self._build_full_prefix(body.messages)
        prefix = _Prefix()
        if previous_call:
            reply = _Message(Turn("assistant", previous_call.reply))
            prefix = self._append_message(_Prefix(previous_call.history), reply)
        # A body that could not be split still has its messages in `request`.
        for message in (
            *map(self._parse_message_cached, body.messages),
            *map(_parse_message, as_objects(request.get("messages"))),
        ):
            prefix = self._append_message(prefix, message)
        return prefix

    def _build_full_prefix(self, messages: Sequence[bytes]) -> _Prefix:
        previous_messages, prefixes = self._latest_requests.get(messages[0], ((), []))
        shared_count = count_common_prefix(previous_messages, messages)
        del prefixes[shared_count:]
        for message in messages[shared_count:]:
            prefix = prefixes[-1] if prefixes else _Prefix()
            prefixes.append(self._append_message(prefix, self._parse_message_cached(message)))
        self._latest_requests[messages[0]] = (messages, prefixes)
        return prefixes[-1]

    def _parse_message_cached(self, message: bytes) -> _Message:
        if message not in self._messages:
            self._messages[message] = _parse_message(parse_object_or_empty(message.lstrip(b", \t\r\n")))
        return self._messages[message]

    def _append_message(self, prefix: _Prefix, message: _Message) -> _Prefix:
        key = (prefix.history, message.turn)
        if key not in self._histories:
            self._histories[key] = _append_and_apply_compaction(*key)
        history = self._histories[key]
        added_breakpoints = tuple(Breakpoint(history, index, ttl) for index, ttl in message.cache_ttls)
        return _Prefix(history, (prefix.breakpoints + added_breakpoints)[-_MAX_BREAKPOINTS:])


def _parse_message(message: Json) -> _Message:
    ttls = list(map(parse_cache_ttl, as_objects(message.get("content"))))
    cache_ttls = tuple((index, ttl) for index, ttl in enumerate(ttls, -len(ttls)) if ttl)
    return _Message(parse_turn(message), cache_ttls)


def _append_and_apply_compaction(history: TurnList | None, turn: Turn) -> TurnList:
    """Append `turn`. The API drops everything before a compaction's summary, which a failed one lacks."""
    for index in reversed(range(len(turn.blocks))):
        if turn.blocks[index].type == "compaction" and turn.blocks[index].text:
            return append_turn(None, replace(turn, blocks=turn.blocks[index:]))
    return append_turn(history, turn)


def _mark_regional_usage(usage: Usage | None, endpoint: str) -> Usage | None:
    if not usage or not _REGIONAL_PATH.search(endpoint):
        return usage
    extra = tuple((model, replace(pass_usage, regional=True)) for model, pass_usage in usage.extra)
    return replace(usage, regional=True, extra=extra)


def format_call_error(envelope: Envelope, response: ParsedResponse) -> str | None:
    if envelope.status and envelope.status >= 400:
        return f"{envelope.status} {response.error or envelope.error or 'error'}"
    return envelope.error or response.error


def _get_first_system_text(request: Json) -> str:
    blocks = as_objects(request.get("system"))
    return as_text(blocks[0].get("text")) if blocks else ""
