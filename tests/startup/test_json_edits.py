import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ccproxy.client import setting_overrides
from ccproxy.startup import json_edits

FRAGMENTS = [
    override.settings
    for override in (
        setting_overrides.deny_tool("Workflow"),
        setting_overrides.hide_skill("größe"),
        setting_overrides.disable_server("a"),
        setting_overrides.DISABLE_MEMORY,
        setting_overrides.deny_agent("b"),
    )
]
json_scalars = st.none() | st.booleans() | st.integers() | st.text('a"\\{}[],: é\n', max_size=6)
json_values = st.recursive(
    json_scalars,
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab}", max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)
settings_objects = st.fixed_dictionaries(
    {},
    optional={
        "first": json_values,
        "permissions": st.fixed_dictionaries(
            {},
            optional={
                "deny": st.lists(st.sampled_from(["Workflow", "Bash"]), unique=True),
                "allow": json_values,
            },
        ),
        "autoMemoryEnabled": st.booleans(),
        "skillOverrides": st.dictionaries(st.sampled_from(["größe", "x"]), st.just("on")),
        "last": json_values,
    },
)


@st.composite
def generate_settings_text(draw):
    indent = draw(st.sampled_from([None, 0, 2, 4, "\t"]))
    separators = draw(st.sampled_from([None, (",", ":"), (" , ", " : ")]))
    text = json.dumps(
        draw(settings_objects), indent=indent, separators=separators, ensure_ascii=draw(st.booleans())
    )
    text = draw(st.sampled_from(["", "\ufeff", "\n "])) + text + draw(st.sampled_from(["", "\n", "\n\n"]))
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


@given(
    generate_settings_text(),
    st.lists(st.sampled_from(FRAGMENTS), max_size=4),
    st.randoms(use_true_random=False),
)
def test_edits_merge_like_a_higher_layer_and_revert_exactly_in_any_order(text, fragments, random):
    edited_text = text
    applied_edits = []
    for edit in json_edits.generate_edits(setting_overrides.merge_settings(*fragments)):
        edited_text, applied_edit = json_edits.apply_edit(edited_text, edit)
        if applied_edit:
            applied_edits.append(applied_edit)
    assert json_edits.parse(edited_text) == setting_overrides.merge_settings(
        json_edits.parse(text), *fragments
    )
    if "\r\n" in text:
        assert "\n" not in edited_text.replace("\r\n", "")
    random.shuffle(applied_edits)
    for edit in applied_edits:
        edited_text = json_edits.revert_edit(edited_text, edit)
    for path in sorted(
        {path for edit in applied_edits for path in json_edits.list_created_paths(edit)},
        key=len,
        reverse=True,
    ):
        edited_text = json_edits.remove_if_empty(edited_text, path)
    assert edited_text == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n\t"permissions": {}\n}', '{\n\t"permissions": {\n\t\t"deny": [\n\t\t\t"W"\n\t\t]\n\t}\n}'),
        ('{"permissions": {"deny": ["A"]}}', '{"permissions": {"deny": ["A", "W"]}}'),
        (
            '{"permissions": 1, "permissions": {"deny": []}}',
            '{"permissions": 1, "permissions": {"deny": ["W"]}}',
        ),
    ],
)
def test_a_new_value_is_formatted_like_its_siblings(before, after):
    (edit,) = json_edits.generate_edits(setting_overrides.deny_tool("W").settings)
    assert json_edits.apply_edit(before, edit)[0] == after
