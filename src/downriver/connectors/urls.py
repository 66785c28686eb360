"""Parses database URLs, and formats them without their passwords."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from downriver.model.errors import InputError
from downriver.redaction import REMOVED, is_secret_name

DEFAULT_POLL_SECONDS = 60.0
SQLITE_HEADER = b"SQLite format 3"
POLL_OPTION = "poll_seconds"
READ_TIMEOUT_OPTION = "read_timeout"


def scheme_in(text: str) -> str:
    return text.partition("://")[0].partition("+")[0].lower()


def parse_url(text: str) -> URL:
    """Parse a URL. An error quotes none of it, since any part may be the password."""
    scheme = scheme_in(text)
    rest = text.partition("://")[2]
    if rest.startswith("/") and scheme in ("sqlite", "duckdb"):
        path, _, query = rest[1:].partition("?")
        return URL.create(scheme, database=path).update_query_string(query)
    if text.count("@") > 1:
        raise InputError(f"a {scheme}:// URL holds more than one @: write the others as %40")
    try:
        url = make_url(f"{scheme}://{rest}")
    except (ArgumentError, ValueError):
        url = None
    if url is None or not 0 <= (url.port or 0) <= 65_535 or "@" in (url.database or ""):
        raise InputError(f"a URL is not of the form {scheme}://user:password@host:port/database")
    return url


def url_of(database: str) -> URL:
    """Parse a URL, or make one for a DuckDB or SQLite file."""
    if "://" in database:
        return parse_url(database)
    try:
        with Path(database).open("rb") as file:
            is_sqlite = file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
    except (OSError, ValueError):
        # It may be a connection string of another form, with a password in it.
        name = "the database" if re.search("[=@]", database) else database
        raise InputError(f"{name}: neither a URL nor a file that can be read") from None
    return URL.create("sqlite" if is_sqlite else "duckdb", database=database)


def label_of(url: URL) -> str:
    place = URL.create(url.drivername, host=url.host, port=url.port)
    return f"{place}/{url.database or ''}"


def options_of(url: URL) -> dict[str, str]:
    """Return the URL's options that are meant for the driver."""
    return {key: values[-1] for key, values in url.normalized_query.items() if key != POLL_OPTION}


def poll_seconds_of(url: URL) -> float:
    try:
        seconds = float(url.normalized_query.get(POLL_OPTION, [DEFAULT_POLL_SECONDS])[-1])
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86_400:
        raise InputError(f"{label_of(url)}: {POLL_OPTION} must be above 0 and at most 86400")
    return seconds


def without_passwords(message: str, url: URL) -> str:
    in_options = [value for key, value in options_of(url).items() if is_secret_name(key)]
    for secret in filter(None, [url.password, *in_options]):
        message = message.replace(secret, REMOVED)
    return message


def server_namespace(scheme: str, host: str | None, port: int) -> str:
    """Format a server's namespace. A Unix socket counts as localhost."""
    host = host if host and not host.startswith(("/", "@")) else "localhost"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def existing_file(url: URL) -> Path:
    """Return the file that a URL names. It must exist, or the engine would create it."""
    scheme, path = url.drivername, url.database
    if url.host or not path:
        raise InputError(f"give a file as {scheme}:///relative/path or {scheme}:////absolute/path")
    if not os.path.isfile(path):  # noqa: PTH113 (never raises)
        raise InputError("no such file")
    return Path(path).resolve()
