"""Map a call's time to its day, week and month."""

from datetime import date, datetime, timedelta, tzinfo

# Every time zone's days start on a quarter hour.
QUARTER_HOUR_SECONDS = 900
PERIODS = ("day", "week", "month")


def get_local_date(timestamp: float, timezone: tzinfo | None) -> str | None:
    """Return the ISO date of `timestamp` in `timezone` (None: local), or None if the time is unknown."""
    return (
        datetime.fromtimestamp(timestamp, timezone).date().isoformat()
        if timestamp >= QUARTER_HOUR_SECONDS
        else None
    )


def get_period_name(day: str | None, period: str) -> str | None:
    """Return the name of the period that contains `day`: a week's Monday, or a month such as 2026-12."""
    if day is None or period == "day":
        return day
    if period == "month":
        return day[:7]
    parsed_day = date.fromisoformat(day)
    return (parsed_day - timedelta(days=parsed_day.weekday())).isoformat()
