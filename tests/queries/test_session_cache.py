import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ccproxy import api
from ccproxy.analysis.attribution.prompt_tree import PromptNode
from ccproxy.paths import get_data_directory
from ccproxy.queries import cached_session
from ccproxy.queries.session_cache import SessionCache, UnknownSessionError
from ccproxy.views.messages.reports import add_messages
from tests.builders import make_reply, make_usage, run_cli
from tests.views.sample_sessions import EXAMPLE_CAPTURE, build_numbered_session, build_transcript_session


@pytest.fixture
def cache():
    return SessionCache(get_data_directory())


def load_report(cache, session_ref):
    with cache.open(session_ref) as session:
        session.load_report_with_tool_groups()
        return add_messages(session.load_report_with_findings().report)


def get_analysis(cache, session_ref):
    with cache.open(session_ref) as session:
        return session.analysis


def append_message(session):
    session.log_user("again")
    session.log_reply(make_reply(tokens=make_usage(read=4000, write=100)))


def test_a_new_call_updates_the_open_analysis(cache):
    session = build_transcript_session()
    analysis = get_analysis(cache, session.id)
    assert load_report(cache, session.id).totals.calls == 1
    append_message(session)
    assert load_report(cache, session.id[:8]) == api.report(session.id)
    assert get_analysis(cache, session.id) is analysis


@pytest.mark.parametrize("is_redacted", [False, True])
def test_an_imported_session_has_the_report_of_the_api(cache, capsys, tmp_path, is_redacted):
    path = tmp_path / "shared.json" if is_redacted else EXAMPLE_CAPTURE
    if is_redacted:
        run_cli(capsys, "export", EXAMPLE_CAPTURE, "-o", path)
    run_cli(capsys, "import", path)
    session_id = api.sessions()[0].session_id
    for _ in range(2):
        assert load_report(cache, session_id) == api.report(session_id)


def test_an_archived_session_opens(cache):
    session = build_transcript_session()
    cost = load_report(cache, session.id).totals.cost_usd
    session.path.unlink()
    for current_cache in (cache, SessionCache(get_data_directory())):
        report = load_report(current_cache, session.id)
        assert report.totals.cost_usd == cost
        assert report.messages[0].prompt == ""


def test_a_fork_counts_only_its_own_calls(cache):
    original = build_transcript_session()
    fork = build_numbered_session(2)
    shutil.copy(original.path, fork.path)
    append_message(fork)
    assert load_report(cache, fork.id).totals.calls == 1
    assert load_report(cache, original.id).totals.calls == 1


def test_an_id_is_never_a_path(cache):
    session = build_transcript_session()
    for session_ref in (str(session.path), EXAMPLE_CAPTURE, f"../-shop/{session.id}", "*"):
        with pytest.raises(UnknownSessionError):
            load_report(cache, session_ref)


def test_the_least_recently_used_session_is_evicted():
    cache = SessionCache(get_data_directory(), max_bytes=10 << 20)
    first, second, third = (build_transcript_session(number).id for number in (1, 2, 3))
    first_analysis = get_analysis(cache, first)
    second_analysis = get_analysis(cache, second)
    get_analysis(cache, first)
    get_analysis(cache, third)
    assert get_analysis(cache, first) is first_analysis
    assert get_analysis(cache, second) is not second_analysis


def test_findings_of_a_large_session_are_reused_and_say_so(cache, monkeypatch):
    monkeypatch.setattr(cached_session, "MIN_CALLS_FOR_STALE_FINDINGS", 2)
    session = build_transcript_session()
    load_report(cache, session.id)
    append_message(session)
    with cache.open(session.id) as cached:
        assert cached.load_report_with_findings().report.totals.calls == 2
        assert cached.findings_call_count == 1


def test_concurrent_requests_share_one_analysis(cache):
    session = build_transcript_session()
    with ThreadPoolExecutor(4) as pool:
        analyses = list(pool.map(lambda _: get_analysis(cache, session.id), range(8)))
    assert len(set(map(id, analyses))) == 1


def test_loading_one_session_does_not_block_another(cache, monkeypatch):
    slow_id = build_transcript_session(1).id
    other_id = build_transcript_session(2).id
    load_started = threading.Event()
    load_may_finish = threading.Event()
    read_sources = cached_session.CachedSession.read_sources

    def read_sources_after_event(session):
        if session.session_id == slow_id:
            load_started.set()
            load_may_finish.wait()
        read_sources(session)

    monkeypatch.setattr(cached_session.CachedSession, "read_sources", read_sources_after_event)
    with ThreadPoolExecutor(2) as pool:
        slow_result = pool.submit(load_report, cache, slow_id)
        try:
            assert load_started.wait(timeout=30)
            assert pool.submit(load_report, cache, other_id).result(timeout=30).session_id == other_id
        finally:
            load_may_finish.set()
        assert slow_result.result().session_id == slow_id


def test_a_session_in_use_is_not_evicted():
    cache = SessionCache(get_data_directory(), max_bytes=1)
    first_id = build_transcript_session(1).id
    with cache.open(first_id) as session:
        get_analysis(cache, build_transcript_session(2).id)
    assert get_analysis(cache, first_id) is session.analysis


def test_eviction_frees_the_prompt_tree(capsys):
    """A reference cycle through a struct with `gc=False` would never be collected."""

    def count_nodes():
        gc.collect()
        return sum(type(value) is PromptNode for value in gc.get_objects())

    run_cli(capsys, "import", EXAMPLE_CAPTURE)
    example_id = api.sessions()[0].session_id
    small_id = build_transcript_session().id
    cache = SessionCache(get_data_directory(), max_bytes=1)
    load_report(cache, small_id)
    initial_count = count_nodes()
    load_report(cache, example_id)
    assert count_nodes() > initial_count
    load_report(cache, small_id)
    assert count_nodes() == initial_count
