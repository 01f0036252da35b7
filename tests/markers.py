"""Mark the tests that need an external program, and fail a test that starts one without its marker.

A helper that starts such a program is decorated with `requires_marker`. A test gets the marker if it, or
one of its fixtures, refers to that helper, directly or through other functions and classes of the tests.
"""

import functools
import inspect
import subprocess
from pathlib import Path
from types import CodeType, ModuleType

import pytest

# A test with none of these gets the marker `quick`.
SLOW_MARKERS = ("real_client", "browser", "database_engine", "slow")

# By marker: text that identifies its program in the argument of a new process.
_PROGRAM_PATHS = {"real_client": "/node_modules/@anthropic-ai/", "database_engine": "/export/engines.py"}
BROWSER_NAMES = ("chromium", "chromium-browser", "google-chrome")

_running_test = None


def _assert_marked(marker, program):
    if _running_test and not _running_test.get_closest_marker(marker):
        pytest.fail(f"The test uses {program}, so it needs @pytest.mark.{marker}.")


def requires_marker(marker):
    def decorate(function):
        @functools.wraps(function)
        def check_marker(*arguments, **options):
            _assert_marked(marker, function.__name__)
            return function(*arguments, **options)

        check_marker.required_marker = marker
        return check_marker

    return decorate


@functools.cache
def find_required_markers(function):
    """Return the markers of all decorated helpers that `function` can reach by name."""
    visited = set()
    pending = [function]
    while pending:
        value = pending.pop()
        if value not in visited:
            visited.add(value)
            pending += _find_references(value)
    return {value.required_marker for value in visited if hasattr(value, "required_marker")}


@functools.cache
def _find_references(value):
    if inspect.isclass(value):
        candidates = [*value.__bases__, *vars(value).values()]
    else:
        function = inspect.unwrap(value)
        names = _collect_names(function.__code__)
        candidates = [function.__globals__.get(name) for name in names]
        modules = [candidate for candidate in candidates if isinstance(candidate, ModuleType)]
        candidates += [vars(module).get(name) for module in modules for name in names]
    return [candidate for candidate in candidates if _is_test_code(candidate)]


def _collect_names(code):
    nested_code = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_collect_names, nested_code))


def _is_test_code(value):
    is_definition = inspect.isclass(value) or (callable(value) and inspect.isfunction(inspect.unwrap(value)))
    return is_definition and (value.__module__ or "").startswith("tests.")


@pytest.fixture(scope="session", autouse=True)
def check_started_programs():
    """Catch a test that starts a program without its helper."""
    start_process = subprocess.Popen.__init__

    def check_and_start_process(process, args, *arguments, **options):
        for argument in map(str, args if isinstance(args, list | tuple) else [args]):
            if Path(argument).name in BROWSER_NAMES:
                _assert_marked("browser", argument)
            for marker, path in _PROGRAM_PATHS.items():
                if path in argument:
                    _assert_marked(marker, argument)
        start_process(process, args, *arguments, **options)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(subprocess.Popen, "__init__", check_and_start_process)
        yield


# Before `-m` selects the tests.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        fixtures = [definitions[-1].func for definitions in item._fixtureinfo.name2fixturedefs.values()]
        # Hypothesis replaces the test with a generated function.
        test = item.function.hypothesis.inner_test if hasattr(item.function, "hypothesis") else item.function
        for function in filter(_is_test_code, [test, *fixtures]):
            for marker in find_required_markers(function):
                item.add_marker(marker)
        if not any(item.get_closest_marker(marker) for marker in SLOW_MARKERS):
            item.add_marker("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    global _running_test
    _running_test = item
    try:
        return (yield)
    finally:
        _running_test = None
