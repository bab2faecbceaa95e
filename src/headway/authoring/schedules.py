"""The `schedule` key."""

from __future__ import annotations

from datetime import datetime

from headway.authoring import values
from headway.authoring.json_data import describe
from headway.core.spec import Schedule
from headway.core.suggestions import did_you_mean
from headway.errors import UsageError

_MAX_CRON_CHARS = 1000
_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def _cron(written: str) -> str:
    from cronsim import CronSim, CronSimError

    cron = _SHORTHANDS.get(written.strip().lower()) or " ".join(written.split())
    try:
        if len(cron) > _MAX_CRON_CHARS:
            raise CronSimError("Too long")
        next(CronSim(cron, datetime(2000, 1, 1)))
    except (CronSimError, ValueError) as error:
        raise UsageError(
            f"{describe(written)} is not a cron expression: {str(error).lower()}. "
            'Write minute, hour, day, month and weekday, such as "0 6 * * *".'
        ) from None
    except StopIteration:
        raise UsageError(f"{describe(written)} never comes round. Check its day and weekday.") from None
    return cron


def _check_timezone(name: str) -> None:
    import zoneinfo

    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        advice = did_you_mean(name, zoneinfo.available_timezones()) or " Write one such as Asia/Seoul."
        raise UsageError(f"{describe(name)} is not a time zone.{advice}") from None


_CRON = values.TEXT.then(_cron)
SCHEDULE_KEYS: values.Keys = {
    "cron": (_CRON, 'Minute, hour, day, month and weekday, such as "0 6 * * *".'),
    "timezone": (values.TEXT.checked(_check_timezone), "An IANA time zone, such as Asia/Seoul."),
    "start_within": (values.POSITIVE_DURATION, "A slot not started within this time is missed."),
}
SCHEDULE = values.either(
    mapping=values.table(SCHEDULE_KEYS, "", required=("cron",)).then(lambda options: Schedule(**options)),
    other=_CRON.then(Schedule),
)
