"""The quota units of a session's calls, in a form that can be stored."""

from typing import TYPE_CHECKING

from msgspec import Struct

from ccproxy.schemas.session import Report

if TYPE_CHECKING:
    from ccproxy.analysis.attribution.attributed_call import AttributedCall
    from ccproxy.analysis.session_analysis import SessionAnalysis


class CallUnits(Struct, array_like=True, gc=False):
    """Each field is a pair of fresh units and read units."""

    total: tuple[float, float]
    # Of the call's injections, new and carried. None for a redacted export.
    injected: tuple[float, float] | None


def extract_call_units(report: Report, analysis: "SessionAnalysis | None") -> dict[int, CallUnits]:
    """Return the units by call number."""
    # It imports the whole analysis, which reading a stored report does not need.
    from ccproxy.index.cost_builder import compute_call_units

    return {
        call.number: CallUnits(
            compute_call_units(call, analysis),
            _compute_injected_units(analysis.attributed_calls[call.number - 1]) if analysis else None,
        )
        for call in report.calls()
    }


def _compute_injected_units(attributed_call: "AttributedCall") -> tuple[float, float]:
    fresh_units = 0.0
    read_units = 0.0
    for boundary in attributed_call.rate_boundaries:
        if boundary.node is not attributed_call.baseline_node and boundary.position:
            tokens = boundary.node.count_injected_before(boundary.position)
            fresh_units += tokens * boundary.fresh_rate
            read_units += tokens * boundary.read_rate
    return max(0.0, fresh_units), max(0.0, read_units)
