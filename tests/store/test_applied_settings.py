import shutil
from pathlib import Path

import pytest

from ccproxy.errors import CcproxyError
from ccproxy.store.applied_settings import (
    FILE_NAME,
    SettingsEdit,
    read_applied_overrides,
    write_applied_overrides,
)


def test_format_1_loads_completely_and_round_trips(tmp_path):
    shutil.copy(Path(__file__).with_name("applied-1.json"), tmp_path / FILE_NAME)
    overrides = read_applied_overrides(tmp_path)
    tool_override, memory_override = overrides
    assert tool_override.id == "tool:Workflow"
    assert tool_override.time == 1799000000.5
    assert tool_override.undone is None
    assert tool_override.project is None
    assert tool_override.edits == [SettingsEdit(("permissions", "deny"), "Workflow", is_item=True, made=2)]
    assert memory_override.undone == 1799090000.0
    assert memory_override.project == "/home/ada/shop"
    assert memory_override.made_file is True
    assert memory_override.edits == [SettingsEdit(("autoMemoryEnabled",), False, before="true")]
    write_applied_overrides(tmp_path, overrides)
    assert read_applied_overrides(tmp_path) == overrides


def test_missing_file_reads_as_empty(tmp_path):
    assert read_applied_overrides(tmp_path / "absent") == []


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [('{"format": 2}', "newer ccproxy"), ('{"format": 1', "corrupt"), ("[]", "corrupt")],
)
def test_corrupt_or_newer_file_raises(tmp_path, text, expected_message):
    (tmp_path / FILE_NAME).write_text(text)
    with pytest.raises(CcproxyError, match=expected_message):
        read_applied_overrides(tmp_path)
