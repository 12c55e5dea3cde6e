"""Reads a crontab line as cron does."""

from __future__ import annotations

import re
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from farm.errors import UsageError

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")
_SHORTHANDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@weekly": "0 0 * * 0"}


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(f"{name[:80]!r} is not a time zone such as UTC or Europe/Berlin.") from None


def trigger(line: str, timezone: str) -> Any:
    """APScheduler's own reader counts weekdays from Monday, and wants both kinds of day where cron takes either."""
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    try:
        minute, hour, day, month, weekday = _SHORTHANDS.get(line.strip(), line).lower().split()
        times = {"minute": minute, "hour": hour, "month": month, "timezone": zone(timezone)}
        days = {"day": day, "day_of_week": ",".join(map(_weekdays, weekday.split(",")))}
        if day.startswith("*") or weekday.startswith("*"):
            return CronTrigger(**times, **days)
        return OrTrigger([CronTrigger(**times, **{name: value}) for name, value in days.items()])
    except (ValueError, IndexError):
        raise UsageError(
            f"{line[:80]!r} is not a crontab line. Write MINUTE HOUR DAY MONTH WEEKDAY, such as '30 2 * * 1-5'."
        ) from None


def _weekdays(span: str) -> str:
    bounds, _, step = span.replace("*", "0-6").partition("/")
    first, *rest = (int(x) if re.fullmatch("[0-7]", x) else _DAYS.index(x) for x in bounds.split("-"))
    (last,) = rest or [6 if step else first]
    return ",".join(_DAYS[first : (last or 7 * (first > 0)) + 1 : int(step or 1)]) or "none"
