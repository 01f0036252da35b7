"""The fuzz targets and their seed inputs. A target raises only for a bug."""

import io
import json
import math
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec
from rich.console import Console

from ccproxy.analysis.advice.aggregate_savings import SessionSimulation
from ccproxy.analysis.advice.environment import AdviceEnvironment
from ccproxy.analysis.advice.ranking import rank_findings
from ccproxy.analysis.advice.report_findings import set_findings
from ccproxy.analysis.injections import splitter
from ccproxy.analysis.injections.listings import split_listing
from ccproxy.errors import CcproxyError
from ccproxy.export.importer import import_paths
from ccproxy.export.redacted_export import encode_redacted
from ccproxy.export.redaction import redact_report
from ccproxy.export.tabular import RowOptions, write_rows
from ccproxy.formats.capture_parser import CaptureParser
from ccproxy.formats.compression import zstd
from ccproxy.formats.request_splitter import RequestSplitter
from ccproxy.formats.responses import parse_response
from ccproxy.models import Envelope, Exchange
from ccproxy.pricing.prices import Prices
from ccproxy.queries.filters import SessionFilter
from ccproxy.queries.grouping import Query
from ccproxy.queries.history import IndexedHistory
from ccproxy.queries.session_list import list_sessions
from ccproxy.queries.stats import compute_stats
from ccproxy.sessions.redacted_format import read_redacted
from ccproxy.sessions.report_loader import load_report
from ccproxy.sessions.session import OpenSession
from ccproxy.sessions.session_repository import SessionRepository
from ccproxy.sessions.session_sources import SessionSources
from ccproxy.store.full_export import FullExportReader, write_full_export
from ccproxy.store.transcript_discovery import TranscriptFile
from ccproxy.tokens.counting import Tokenizer
from ccproxy.views.messages.reports import add_messages
from ccproxy.views.terminal.cache import print_cache
from ccproxy.views.terminal.files import print_files
from ccproxy.views.terminal.report import print_report
from ccproxy.views.terminal.sessions import print_sessions
from ccproxy.views.terminal.show import print_message
from ccproxy.views.terminal.stats import print_stats
from tests import capture_formats
from tests.builders import (
    SESSION_ID,
    make_assistant_turn,
    make_diff_text,
    make_reply,
    make_tool_result,
    make_tool_use,
    make_turn,
    make_usage,
    make_user_turn,
    wrap_in_reminder,
)

_FULL_EXPORT_HEADER = b"ccproxy full export 1\n"
_get_tokenizer = cache(Tokenizer)
_get_prices = cache(lambda: Prices(None))


@contextmanager
def _create_temporary_file(data, name="input"):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        yield path


def _create_console():
    return Console(file=io.StringIO(), width=80, markup=False, highlight=False)


def _render_report(report):
    console = _create_console()
    print_report(console, add_messages(report), "session")
    print_cache(console, report)
    print_files(console, report, report.files)
    for message in report.messages:
        print_message(console, report, message)
    write_rows(
        console.file,
        [(report, None)],
        RowOptions(row_type="calls", as_csv=True, full=True, label=None, time_range=(-math.inf, math.inf)),
    )
    assert "\x1b" not in console.file.getvalue()
    msgspec.json.encode(report)


def _analyze_session(sources):
    report, rule_results = OpenSession(
        sources, _get_tokenizer(), _get_prices()
    ).build_report_and_rule_results()
    set_findings(report, SessionSimulation(rule_results), AdviceEnvironment())
    _render_report(report)
    decoded_results = msgspec.msgpack.decode(msgspec.msgpack.encode(rule_results), type=type(rule_results))
    rank_findings([SessionSimulation(decoded_results)], report.client_version, AdviceEnvironment())
    with _create_temporary_file(encode_redacted(redact_report(report))) as path:
        assert read_redacted(path).totals.calls == report.totals.calls


def fuzz_response(data):
    parse_response(data)


def fuzz_request(data):
    request_splitter = RequestSplitter()
    parser = CaptureParser()
    # Later bodies exercise the caches that earlier bodies filled.
    for body in (*data.split(b"\0"), data):
        split_body = request_splitter.split_body(body)
        assert bytes(split_body) == body
        parser.parse(Exchange(Envelope(started=1), split_body, b""))


def fuzz_reminder(data):
    text = data.decode(errors="replace")
    assert "".join(fragment.text for fragment in splitter.parse_reminder(text)) == text
    starts = splitter.find_trailing_reminders(text)
    assert all(text.startswith(splitter.OPEN_TAG, start) for start in starts)
    tagged_fragments = [
        fragment
        for reminder_text in splitter.split_reminders(text)
        for fragment in splitter.parse_reminder(reminder_text)
    ]
    for fragment in (*tagged_fragments, *splitter.split_system_message(text, lambda *_: None)):
        assert fragment.text in text
        assert len(fragment.content()) <= len(fragment.text)
        assert "".join(part.text for part in split_listing(fragment)) == fragment.text


def fuzz_capture(data):
    """Analyze `data` as alternating lines of request bodies and response bodies."""
    lines = data.split(b"\n")
    request_splitter = RequestSplitter()
    body_pairs = zip(lines[::2], lines[1::2], strict=False)
    calls = [
        (
            number,
            Exchange(
                Envelope(started=number, status=200), request_splitter.split_body(request_body), response_body
            ),
        )
        for number, (request_body, response_body) in enumerate(body_pairs, 1)
    ]
    _analyze_session(SessionSources(SESSION_ID, lambda _: calls, list))


def fuzz_transcript(data):
    with _create_temporary_file(data, f"projects/shop/{SESSION_ID}.jsonl") as path:
        catalog = SessionRepository(path.parents[2], roots=[path.parents[1]]).catalog
        _analyze_session(catalog.open_sources_at_path(path))
        history = IndexedHistory(catalog)
        print_stats(_create_console(), compute_stats(history, Query(SessionFilter(), "day")))
        if rows := list_sessions(history, SessionFilter()):
            print_sessions(_create_console(), rows, 0)


def fuzz_importer(data):
    with _create_temporary_file(data) as path:
        data_directory = path.with_name("home")
        (outcome,) = import_paths([path], data_directory)
        msgspec.json.encode(outcome)
        assert set(path.parent.iterdir()) <= {path, data_directory}


def fuzz_full_export(data):
    """Read an export whose uncompressed records are `data`. Mutated compressed data fails the checksum."""
    with _create_temporary_file(_FULL_EXPORT_HEADER + zstd.compress(data)) as path, suppress(CcproxyError):
        bundle = FullExportReader(path)
        list(bundle.read_exchanges())
        output_directory = path.with_name("out")
        bundle.extract_transcripts(output_directory)
        assert set(path.parent.iterdir()) <= {path, output_directory}


def fuzz_redacted_export(data):
    with _create_temporary_file(data) as path, suppress(CcproxyError):
        _render_report(load_report(str(path), path.with_name("home")))


def _encode_jsonl(*values):
    return b"".join(json.dumps(value, ensure_ascii=False).encode() + b"\n" for value in values)


def build_seeds():
    """Return the seed inputs of each target."""
    calls = capture_formats.make_sample_calls()
    path = "/shop/cart.py"
    tool_calls = [
        make_tool_use("Read", file_path=path),
        make_tool_use("Edit", file_path=path, old_string="0", new_string="1"),
    ]
    tool_calls += [
        make_tool_use("Bash", command="black cart.py"),
        make_tool_use("Agent", prompt="look", subagent_type="Explore"),
    ]
    skill_listing = "The following skills are available:\n\n- ship: Ships it.\n- test: Tests it."
    reminder_texts = [
        make_diff_text(),
        skill_listing,
        "Contents of /shop/CLAUDE.md (ours, here):\n\nBe kind.",
        "Today's date is 1.",
    ]
    first_messages = [make_user_turn(wrap_in_reminder(skill_listing), "one")]
    results = make_user_turn(
        *(
            make_tool_result(step, f"1\ttotal = 0\n\n{wrap_in_reminder(make_diff_text())}")
            for step in tool_calls
        )
    )
    second_messages = [
        *first_messages,
        make_assistant_turn(*tool_calls),
        results,
        make_assistant_turn(),
        make_user_turn("two"),
        make_turn("system", "\n\n".join(reminder_texts)),
    ]
    replies = [
        make_reply(tool_calls, make_usage(10, write=9000)),
        make_reply(tokens=make_usage(10, write_1h=9900)),
    ]
    base_request = calls[0].body | {"system": [{"type": "text", "text": "Be useful."}]}
    exchange_bodies = [
        base_request | {"messages": first_messages},
        replies[0],
        base_request | {"messages": second_messages},
        replies[1],
    ]
    transcript_lines = [
        {"type": "user", "message": first_messages[0]},
        {"type": "assistant", "message": replies[0], "requestId": "req_1"},
        {"type": "user", "message": results, "toolUseResult": {"agentId": "a1", "stdout": ""}},
        {"type": "user", "message": make_user_turn("look"), "isSidechain": True, "agentId": "a1"},
        {
            "type": "attachment",
            "attachment": {"type": "edited_text_file", "filename": path, "snippet": "1\ta"},
        },
        {"type": "attachment", "attachment": {"type": "hook_success", "hookName": "Stop", "content": "ok"}},
        {"type": "system", "subtype": "compact_boundary"},
        {"type": "user", "message": make_user_turn("two")},
        {"type": "assistant", "message": replies[1], "requestId": "req_2"},
    ]
    common_fields = {
        "cwd": "/shop",
        "sessionId": SESSION_ID,
        "version": "2.1.250",
        "timestamp": "2026-12-01T09:00:00Z",
    }
    transcript_data = b"".join(
        _encode_jsonl({"parentUuid": f"{index - 1}", "uuid": f"{index}"} | common_fields | line)
        for index, line in enumerate(transcript_lines)
    )
    with _create_temporary_file(transcript_data) as file:
        for write in capture_formats.WRITERS:
            write(file.with_name(write.__name__), calls)
        third_party_captures = [
            file.with_name(write.__name__).read_bytes() for write in capture_formats.WRITERS
        ]
        call = Exchange(
            Envelope(started=1),
            RequestSplitter().split_body(_encode_jsonl(exchange_bodies[0])),
            _encode_jsonl(replies[0]),
        )
        export_path = file.with_name("full")
        write_full_export(export_path, SESSION_ID, [call] * 2, [TranscriptFile(str(file), 1, 1, "a1", None)])
        records = zstd.decompress(export_path.read_bytes().removeprefix(_FULL_EXPORT_HEADER))
        redacted_report = json.loads(encode_redacted(redact_report(load_report(str(file), file.parent))))
    return {
        fuzz_response: [
            calls[0].response_bytes,
            calls[1].response_bytes,
            _encode_jsonl(replies[0]),
            b"\0\0\0\x12\0\0\0\0....{}....",
        ],
        fuzz_request: [b"\0".join(map(_encode_jsonl, exchange_bodies[::2]))],
        fuzz_reminder: [
            "\n\n".join(reminder_texts).encode(),
            "\n\n".join(map(wrap_in_reminder, reminder_texts)).encode(),
        ],
        fuzz_capture: [_encode_jsonl(*exchange_bodies)],
        fuzz_transcript: [transcript_data],
        fuzz_importer: [*third_party_captures, _encode_jsonl(redacted_report)],
        fuzz_full_export: [records],
        fuzz_redacted_export: [_encode_jsonl(redacted_report)],
    }
