"""Parses and formats times, which are always in UTC."""

from datetime import UTC, datetime, timedelta

from downriver.model.errors import InputError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BEFORE_ANY_EVENT = EPOCH.replace(year=1969)
MAX_CLOCK_LEAD = timedelta(days=1)
"""How far ahead a sound clock may seem. A local time that is taken for UTC is up to 14 hours."""


def parse_time(text: str) -> datetime:
    """Read an ISO 8601 date or time. One without a zone is in UTC."""
    # Java's ZonedDateTime adds the region after the offset: 10:00+01:00[Europe/Paris].
    iso = text.partition("[")[0].strip().upper().removesuffix(" UTC")
    try:
        moment = datetime.fromisoformat(iso)
        return in_utc(moment)
    except (ValueError, OverflowError):
        raise InputError(
            f"{text[:60]!r} is not an ISO 8601 time, such as 2026-01-31T02:00:00Z"
        ) from None


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def is_future(moment: datetime) -> bool:
    """Whether a time is further ahead than skew or a mistaken zone can explain."""
    return moment > datetime.now(UTC) + MAX_CLOCK_LEAD


def explain_future_events(count: int, latest: datetime) -> str:
    what = "an event was dated" if count == 1 else f"{count:,} events were dated up to"
    return (
        f"{what} {format_time(latest)}, more than a day in the future: check the clock. "
        "Such events stay in the log, but only their failures count"
    )


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    if seconds < 7_200:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3_600:.1f} h" if seconds < 259_200 else f"{seconds / 86_400:.1f} days"


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"


def from_seconds(seconds: float) -> datetime:
    return EPOCH + timedelta(seconds=seconds)


# In seconds, as baselines count time.
HOUR = 3_600
DAY = 24 * HOUR
WEEK = 7 * DAY
