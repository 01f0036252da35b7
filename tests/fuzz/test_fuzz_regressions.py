"""Run the fuzz targets on their seeds, and on inputs with which the fuzzer has found bugs."""

import re

import pytest

from ccproxy.errors import CcproxyError
from ccproxy.sessions.redacted_format import read_redacted
from tests.fuzz import targets


@pytest.fixture(scope="module")
def seeds():
    return targets.build_seeds()


def replace_field_value(seed, field, value):
    data, count = re.subn(rb'(?<="%b": )(\d+|"[^"]*")' % field, lambda _: value, seed)
    assert count
    return data


def test_every_target_accepts_its_seeds(seeds):
    for target, inputs in seeds.items():
        for data in inputs:
            target(data)


@pytest.mark.parametrize(
    ("field", "value"),
    [(b"cache_creation_input_tokens", b"1" + b"0" * 30), (b"timestamp", b'"0001-01-01T00:00:00+23:00"')],
)
def test_transcript_with_out_of_range_value_is_reported_totalled_and_exported(seeds, field, value):
    targets.fuzz_transcript(replace_field_value(seeds[targets.fuzz_transcript][0], field, value))


@pytest.mark.parametrize(("field", "value"), [(b"context_tokens", b"9" * 400), (b"kind", rb'"\u001b[2J"')])
def test_redacted_export_that_would_break_rendering_is_rejected(seeds, field, value, tmp_path):
    (tmp_path / "export").write_bytes(
        replace_field_value(seeds[targets.fuzz_redacted_export][0], field, value)
    )
    with pytest.raises(CcproxyError, match="is corrupt"):
        read_redacted(tmp_path / "export")
