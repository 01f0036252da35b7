import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from ccproxy.views.formatting import (
    format_labelled_value,
    format_percent,
    format_usd,
    get_unique_path_suffixes,
)
from ccproxy.views.truncation import pack_lines, truncate_names
from tests.builders import make_diff_text, make_reply, make_usage, make_user_turn, run_cli, wrap_in_reminder
from tests.views.sample_sessions import EXAMPLE_CAPTURE, build_numbered_session


@given(st.lists(st.text("ab/ _谁", max_size=60), max_size=8), st.integers(8, 40))
def test_every_label_fits_and_short_names_are_unchanged(names, width):
    for name, label in zip(names, truncate_names(names, width), strict=True):
        if cell_len(name) <= width:
            assert label == name
        else:
            assert cell_len(label) <= width


@pytest.mark.parametrize(
    "template",
    [
        "/home/dev/{}/internal/transport/client_test.go",
        "/home/dev/shop/internal/{}.go",
        "mcp__a_long_server__{}__a_long_ending",
        "can you take a look at the {} service and its tests",
    ],
)
def test_labels_retain_the_distinguishing_word(template):
    words = ["alpha", "beta", "gamma"]
    labels = truncate_names([template.format(word) for word in words], 20)
    assert all(word in label for word, label in zip(words, labels, strict=True))


def test_equal_basenames_are_disambiguated_by_directory():
    assert get_unique_path_suffixes(["/a/x/b.go", "/a/y/b.go", "C:\\c.go", "b.go"]) == {
        "/a/x/b.go": "x/b.go",
        "/a/y/b.go": "y/b.go",
        "C:\\c.go": "c.go",
        "b.go": "b.go",
    }


def test_values_are_delimited_and_unknown_is_not_marked_as_estimate():
    assert [format_labelled_value(name, "300") for name in ("file-2", "skills")] == [
        "file-2: 300",
        "skills 300",
    ]
    assert pack_lines(["aaa", "bbb", "ccc"], 9) == ["aaa · bbb", "ccc"]
    assert format_usd(None, True) == "?"
    assert format_percent(None, 1, True) == "?"
    assert format_usd(2, True) == "~$2.00"


def test_the_report_names_each_diff_in_full(capsys):
    session = build_numbered_session(1)
    paths = [f"/shop/{directory}/transport_client_test.go" for directory in ("http", "ssh")]
    session.call(
        [make_user_turn(*(wrap_in_reminder(make_diff_text(path)) for path in paths), "go")],
        make_reply(tokens=make_usage(900)),
    )
    output = run_cli(capsys, "report")[1]
    assert "http/transport_client_test.go diff" in output
    assert "ssh/transport_client_test.go diff" in output


@pytest.mark.parametrize("command", ["report", "show", "files", "cache", "profile", "stats --injections"])
def test_adjacent_numbers_are_delimited(command, capsys):
    run_cli(capsys, "import", EXAMPLE_CAPTURE)
    output = run_cli(capsys, *command.split())[1]
    assert output
    assert not re.findall(r".*\d,? ~?\d.*", output)
    assert "~?" not in output
