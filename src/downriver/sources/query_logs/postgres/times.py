"""The log's times, whose zone is only an abbreviation such as CET."""

import re
from datetime import UTC, datetime, timedelta, timezone
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from downriver.model.errors import InputError

TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:\.\d+)? (?:[A-Z][A-Za-z]{1,4}|[+-]\d\d(?:\d\d)?)"
UNIX_TIME = r"(?<![\w.])\d{10}\.\d{3}(?![\w.])"
OFFSET = re.compile(r"([+-])(\d\d)(\d\d)?")
SEASONAL_SHIFT = timedelta(hours=1)


def read_time(text: str, earlier: timedelta | None = None) -> datetime:
    """Gives the moment in its own zone. `earlier` is the offset of the log's earlier entries.

    Raises `InputError` rather than guess a zone, which could be half a day out.
    """
    clock, _, abbreviation = text.rpartition(" ")
    try:
        if not clock:
            return datetime.fromtimestamp(float(text), UTC)
        local = datetime.fromisoformat(clock)
        moment = local.replace(tzinfo=_zone(abbreviation, local.year, earlier))
        # Fails at the calendar's ends.
        moment.astimezone(UTC)
    except (ValueError, OverflowError, OSError):
        raise InputError("the entry's time is not a valid time") from None
    return moment


@lru_cache(maxsize=256)
def _zone(abbreviation: str, year: int, earlier: timedelta | None) -> timezone:
    if abbreviation in ("UTC", "GMT"):
        return UTC
    if numeric := OFFSET.fullmatch(abbreviation):
        offset = timedelta(hours=int(numeric[2]), minutes=int(numeric[3] or 0))
        return timezone(-offset if numeric[1] == "-" else offset)
    if own := _offsets(abbreviation, year, [None]):
        return timezone(own[0])
    meanings = sorted(set(_offsets(abbreviation, year, _all_zones())))
    if not meanings:
        raise InputError(f"unknown time zone {abbreviation[:10]}: set TZ to the server's zone")
    if earlier is not None:
        meanings = [one for one in meanings if abs(one - earlier) <= SEASONAL_SHIFT] or meanings
    if len(meanings) == 1:
        return timezone(meanings[0])
    raise InputError(
        f"{abbreviation} may be {' or '.join(str(timezone(one)) for one in meanings)}: "
        "set TZ to the server's zone, such as TZ=America/Chicago"
    )


def _offsets(abbreviation: str, year: int, zones: list[ZoneInfo | None]) -> list[timedelta]:
    """What the abbreviation means in each zone that uses it. None is this machine's zone."""
    seasons = [datetime(year, month, 15, tzinfo=UTC) for month in (1, 7)]
    moments = (season.astimezone(zone) for zone in zones for season in seasons)
    return [at.utcoffset() or timedelta() for at in moments if at.tzname() == abbreviation]


@cache
def _all_zones() -> list[ZoneInfo | None]:
    return [ZoneInfo(name) for name in available_timezones()]
