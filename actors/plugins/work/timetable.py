"""When a schedule is due."""

import datetime
import math
import zoneinfo

import cronsim
import tzlocal

from callboard.supervisor.refusal import Refused

FURTHEST_S = 100 * 365 * 86400
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def zone(name: str | None) -> zoneinfo.ZoneInfo:
    """The machine's own, for None."""
    try:
        return zoneinfo.ZoneInfo(name or tzlocal.get_localzone_name() or "UTC")
    except (KeyError, ValueError, OSError, LookupError):
        raise Refused(
            "invalid", f"{name or 'The local time zone'!r} is not known. Name one, like Europe/Berlin."
        ) from None


def following(cron: str, timezone: str, after: float) -> float | None:
    """The first occurrence past this moment."""
    try:
        times = cronsim.CronSim(
            _NICKNAMES.get(cron.lower(), cron), datetime.datetime.fromtimestamp(after, zone(timezone))
        )
    except cronsim.CronSimError as error:
        advice = "Write minute, hour, day of month, month and day of week, as in `30 9 * * 1-5`."
        raise Refused("invalid", f"{cron!r} is not a cron expression: {error}. {advice}") from None
    # In the hour that comes twice, it can give a time from the first.
    return next((it.timestamp() for it in times if it.timestamp() > after), None)


def first(after_s: float | None, at: str | None, cron: str | None, timezone: str, now: float) -> float:
    if [after_s, at, cron].count(None) != 2:
        raise Refused("invalid", "Give just one of after_s, at and cron.")
    if cron is not None:
        due = following(cron, timezone, now) or math.inf
    elif at is None:
        due = now + (after_s or 0)
    else:
        try:
            moment = datetime.datetime.fromisoformat(at.strip())
            due = moment.replace(tzinfo=moment.tzinfo or zone(timezone)).timestamp()
        except (ValueError, OverflowError):
            raise Refused(
                "invalid", f"{at!r} is not a time like 2031-05-04T09:30, with or without an offset."
            ) from None
    if due < now:
        raise Refused("invalid", f"That time has passed. It is now {shown(now, timezone)}.")
    if not due < now + FURTHEST_S:
        raise Refused("invalid", "That would not come in a hundred years.")
    return due


def shown(at: float, timezone: str) -> str:
    return datetime.datetime.fromtimestamp(at, zone(timezone)).isoformat(timespec="seconds")
