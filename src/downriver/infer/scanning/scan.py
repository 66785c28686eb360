"""Reading the tables that were asked for."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from downriver.infer.scanning.encoding import encode
from downriver.infer.scanning.opening import Engine, Opener
from downriver.infer.scanning.source import Listed
from downriver.infer.tables import Table
from downriver.model.errors import InputError
from downriver.model.identity import FILE_SYSTEMS, scheme_of
from downriver.model.names import Name
from downriver.model.reports import Problem, Progress

FIRST_ROWS = "it has no key to sample by, so only its first rows were read"


class Selection(NamedTuple):
    include: Sequence[str]
    exclude: Sequence[str]
    sample_rows: int

    def wants(self, database: str, listed: Listed) -> bool:
        """A view stores nothing and may be costly to read, so only its very name includes it."""
        names = _names(database, listed)
        if listed.is_view and not any(pattern.lower() in names for pattern in self.include):
            return False
        is_included = not self.include or any(_matches(p, names) for p in self.include)
        return is_included and not any(_matches(pattern, names) for pattern in self.exclude)

    def idle_patterns(self, tables: Sequence[tuple[str, Listed]]) -> list[str]:
        names = [name for table in tables for name in _names(*table)]
        return [p for p in (*self.include, *self.exclude) if not _matches(p, names)]


def _names(database: str, listed: Listed) -> tuple[str, str]:
    return listed.name.lower(), f"{database}.{listed.name}".lower()


def _matches(pattern: str, names: Sequence[str]) -> bool:
    return any(name == pattern.lower() or fnmatchcase(name, pattern.lower()) for name in names)


@dataclass
class Scan:
    tables: list[Table] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notices: list[Problem] = field(default_factory=list)


def scan(
    sources: Mapping[str, str | Path],
    selection: Selection,
    progress: Progress,
    engine: Engine = Engine.DUCKDB,
) -> Scan:
    """A source that cannot be opened stops the scan before it starts. A table does not."""
    found = Scan()
    with ExitStack() as stack:
        opener = Opener(engine, stack, found.notices)
        tables = [(d, t) for d, source in sources.items() for t in opener.tables(d, str(source))]
        wanted = [table for table in tables if selection.wants(*table)]
        chosen = {database for database, _ in wanted}
        found.notices += [Problem(d, "it has no table to read") for d in sources if d not in chosen]
        found.notices += [Problem(p, "no table matches") for p in selection.idle_patterns(tables)]
        wanted = list(_once_each(wanted, sources, found.notices))
        if not wanted:
            raise InputError(
                "no table to read: give databases, or folders of Parquet or CSV files, "
                "and check --include and --exclude"
            )
        for done, (database, listed) in enumerate(wanted):
            progress("Reading tables", done, len(wanted))
            _read(database, listed, selection.sample_rows, found)
        progress("Reading tables", len(wanted), len(wanted))
    return found


def _once_each(
    wanted: Sequence[tuple[str, Listed]], sources: Mapping[str, str | Path], notices: list[Problem]
) -> Iterator[tuple[str, Listed]]:
    """A table that two sources share would be its own copy, and a candidate for removal."""
    seen: dict[tuple[Name, str], str] = {}
    for database, listed in wanted:
        # Only a path is sure to name one thing: a backup may have its database's names.
        is_file = scheme_of(listed.identity.namespace) in FILE_SYSTEMS
        key = listed.identity, "" if is_file else str(sources[database])
        if (first := seen.setdefault(key, database)) == database:
            yield database, listed
        else:
            notices.append(Problem(f"{database}.{listed.name}", f"it is read as a part of {first}"))


def _read(database: str, listed: Listed, limit: int, found: Scan) -> None:
    label = f"{database}.{listed.name}"
    try:
        rows = listed.read(limit)
    except InputError as error:
        found.problems.append(Problem(label, str(error)))
        return
    columns = tuple(map(encode, rows.columns))
    found.tables.append(
        Table(
            database,
            listed.name,
            listed.identity,
            columns,
            rows.total,
            rows.declared,
            rows.sampled_by,
            rows.full_scan,
        )
    )
    found.problems += rows.problems
    found.notices += rows.notices
    if not rows.total:
        found.notices.append(Problem(label, "it is empty"))
    elif rows.total > limit and not rows.sampled_by:
        found.notices.append(Problem(label, FIRST_ROWS))
