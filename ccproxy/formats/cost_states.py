"""Position the client's `cost-state` totals in time. Their lines have no timestamp."""

from ccproxy.formats.json_utils import as_count
from ccproxy.formats.transcript_schema import TranscriptLine
from ccproxy.models import CostState


class CostStateTracker:
    """Bounds each total of one transcript by the timestamps of the lines around it."""

    def __init__(self) -> None:
        # The total that has no later timestamp yet.
        self.open_state: CostState | None = None
        # The latest total, while later replies may still be part of it.
        self.latest_state: CostState | None = None
        self._earliest_write_time = 0.0

    def add_line(
        self,
        line: TranscriptLine,
        cost_states: list[CostState],
        time: float | None,
        compaction_time: float,
        starts_with_history: bool,
    ) -> None:
        """Add the total in `line` to `cost_states`. `time` is the latest timestamp before it."""
        # At the start of a file, it is unknown which later lines it covers. A later total includes it.
        if not time:
            return
        # If no timestamped line separates two totals, the later one replaces the earlier.
        earlier_states = cost_states[:-1] if self.open_state else cost_states
        cost_state = self.open_state or CostState(None, {}, time)
        cost_state.by_model = line.parse_totals_by_model()
        cost_state.counted_since = line.startTime if isinstance(line.startTime, int | float) else None
        cost_state.is_inherited = starts_with_history and not earlier_states
        previous_state_time = (earlier_states[-1].next_time or 0) if earlier_states else 0
        if compaction_time >= previous_state_time:
            cost_state.compaction_time = compaction_time
        if not self.open_state:
            cost_states.append(cost_state)
        self.open_state = cost_state
        self.latest_state = cost_state
        # The duration excludes the time between runs, so after a resume the sum is too early.
        end_milliseconds = (cost_state.counted_since or 0) + (as_count(line.totalDuration) or 0)
        self._earliest_write_time = end_milliseconds / 1000

    def close_state(self, time: float | None) -> None:
        """Bound the open total by `time`, the timestamp of a later line, if that line has one."""
        if self.open_state and time:
            self.open_state.next_time = time
            self.open_state = None

    def move_state_after(self, reply_time: float) -> None:
        """Move the latest total after the reply at `reply_time`, if it includes that reply.

        The client writes a total immediately but queues other lines, so a total can precede its calls.
        """
        cost_state = self.latest_state
        if not cost_state or reply_time > self._earliest_write_time:
            self.latest_state = None
            return
        cost_state.previous_time = max(cost_state.previous_time, reply_time)
        cost_state.next_time = None
        self.open_state = cost_state
