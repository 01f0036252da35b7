import pytest

from ccproxy.analysis.injections.listings import split_listing
from ccproxy.analysis.injections.splitter import InjectionFragment
from tests.builders import wrap_in_reminder


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("skill_listing", "Skills:\n\n- init: A.\n- kit:lint: B.\n- ship", ["client", "plugin:kit", None]),
        ("agent_listing", "Agent types:\n- Plan: A.\n- kit:judge: B.", ["client", "plugin:kit"]),
        ("deferred_tools", "These wait:\nCronList\nmcp__big_db__find", ["client", "mcp:big_db"]),
        ("mcp_instructions", "# Servers\n\n## big db\nAsk.\n\n## web\nDo.", ["mcp:big_db", "mcp:web"]),
    ],
)
def test_a_listing_is_split_by_source_and_loses_no_text(kind, text, expected):
    fragments = split_listing(InjectionFragment(kind, None, wrap_in_reminder(text)))
    assert [fragment.added_by for fragment in fragments if fragment.subject] == expected
    assert {fragment.added_by for fragment in fragments if not fragment.subject} == {"client"}
    assert "".join(fragment.text for fragment in fragments) == wrap_in_reminder(text)
