"""The example sessions in this directory, as a temporary history. `tests/make_example.py` records them."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ccproxy.client.session_variable import SESSION_ID_VARIABLE
from ccproxy.errors import CcproxyError
from ccproxy.export.importer import import_paths


@contextmanager
def use_example_history() -> Iterator[None]:
    """Point this process at a temporary data directory with the example, and an empty config directory."""
    original_environment = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="ccproxy-example-", ignore_cleanup_errors=True) as directory:
        data_directory = Path(directory, "data")
        export_paths = sorted(Path(__file__).parent.glob("*.ccproxy"))
        problems = [result.problem for result in import_paths(export_paths, data_directory) if result.problem]
        if problems:
            raise CcproxyError(f"Cannot load the example. {problems[0]}")
        os.environ["CCPROXY_HOME"] = str(data_directory)
        os.environ["CLAUDE_CONFIG_DIR"] = str(Path(directory, "claude"))
        os.environ.pop(SESSION_ID_VARIABLE, None)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(original_environment)
