"""The maintenance scripts still run. Their output goes to a temporary directory."""

import importlib
import pkgutil

import pytest

import benchmarks
from benchmarks import history_commands
from benchmarks.harness import BenchmarkRunner
from benchmarks.inputs import write_long_session
from benchmarks.replay import TranscriptReplay
from ccproxy import api
from docs.make_images import DOCS_DIRECTORY, render_images
from tests import make_example


def test_every_benchmark_module_imports():
    names = [module.name for module in pkgutil.iter_modules(benchmarks.__path__, "benchmarks.")]
    assert "benchmarks.__main__" in names
    for name in names:
        importlib.import_module(name)


def test_replay_appends_one_call_at_a_time(tmp_path):
    path = write_long_session(tmp_path, seed=1, calls=10, caches=True)
    replay = TranscriptReplay(path, message_count=2)
    call_counts = [api.report(path).totals.calls]
    for _ in range(2):
        replay.append_next_message()
        call_counts.append(api.report(path).totals.calls)
    assert call_counts == [8, 9, 10]


@pytest.mark.slow
def test_benchmark_suite_prints_a_table_row(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(history_commands, "install_ccusage", lambda: "true")
    history_commands.measure_many_sessions(BenchmarkRunner(tmp_path, seed=1, scale=0.0001))
    label, _, peer_time, _, verdict = capsys.readouterr().out.strip("| \n").split(" | ")
    assert label == "Repeated `profile`, 2 sessions"
    assert peer_time.startswith("ccusage, ")
    assert verdict.startswith("1×, ")


@pytest.mark.browser
def test_every_documentation_image_is_rendered(tmp_path):
    render_images(tmp_path)
    expected_names = {path.name for path in (DOCS_DIRECTORY / "images").glob("*.png")}
    assert {path.name for path in tmp_path.glob("*.png")} == expected_names


def test_a_new_recording_has_the_injections_of_the_committed_example(tmp_path):
    def list_injections(path):
        return [(injection.kind, injection.repeat) for injection in api.report(path).injections()]

    export_path = tmp_path / "example.ccproxy"
    make_example.record_diff_session(tmp_path.resolve(), export_path, make_example.EXAMPLE_SESSION_ID)
    assert list_injections(export_path) == list_injections(make_example.EXAMPLE_PATH)
