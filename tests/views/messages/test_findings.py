from typing import get_args

from hypothesis import given
from hypothesis import strategies as st

from ccproxy.schemas import advice
from ccproxy.schemas.advice import Advice, AdviceAction, Caveat, FindingDetails, Recommendation, Subject
from ccproxy.schemas.finding_kinds import FINDING_KINDS
from ccproxy.views.messages.reports import add_advice_messages, format_caveat


def get_literal_values(alias):
    return get_args(alias.__value__)


SUBJECTS = st.lists(
    st.builds(
        Subject,
        st.sampled_from(get_literal_values(advice.SubjectType)),
        st.sampled_from(["", "{0}", "a\x1b[2J\nb"]),
    )
)


@given(SUBJECTS, st.lists(st.sampled_from(get_literal_values(advice.FindingFlag))))
def test_every_kind_and_action_has_messages_for_any_exported_data(subjects, flags):
    actions = [
        AdviceAction(type="habit", code=code, subjects=subjects)
        for code in get_literal_values(advice.ActionCode)
    ]
    details = FindingDetails(subjects=subjects, signs=flags)
    findings = [
        Recommendation(
            kind=kind, tokens=1, cost_usd=1.0, sessions=1, facts=details, actions=[] if index else actions
        )
        for index, kind in enumerate(sorted(FINDING_KINDS))
    ]
    for finding in add_advice_messages(Advice(sessions=1, total_cost_usd=1.0, findings=findings)).findings:
        assert " " in finding.title
        assert finding.kind not in finding.title.split()[:1]
        assert finding.remedy.endswith(".")
        assert (finding.title + finding.remedy).isprintable()
    assert all(action.text.endswith(".") for action in actions)


def test_every_caveat_has_a_note():
    codes = get_literal_values(advice.CaveatCode)
    assert len({format_caveat(Caveat(code, 2)) for code in codes}) == len(codes)
