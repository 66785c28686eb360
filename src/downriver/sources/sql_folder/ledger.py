"""Which files each job was last declared from, so that it can be replaced or withdrawn."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from downriver.model.events import storable
from downriver.sources.files import InputFile
from downriver.sources.source import Bookmark, ReadOptions

PREFIX = "sql-files "


class Place(msgspec.Struct, frozen=True, order=True, array_like=True):
    root: str
    """The folder that was ingested, or that holds a file given alone. Empty for piped SQL."""
    relative: str

    @classmethod
    def of(cls, file: InputFile) -> "Place":
        if file.path is None:
            return cls("", "standard input")
        root = file.folder or file.path.parent
        return cls(storable(str(root.resolve())), storable(file.path.relative_to(root).as_posix()))

    @property
    def path(self) -> Path:
        return Path(self.root, self.relative)


class Declared(msgspec.Struct, array_like=True):
    table: str
    places: list[Place]


@dataclass
class Survey:
    """What one ingest looked at."""

    writers: dict[str, list[Place]] = field(default_factory=dict)
    """The files that write each table."""
    files: set[Place] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)
    faulty: set[Place] = field(default_factory=set)
    """Files with a part that could not be read, and that may therefore write more."""


@dataclass
class Settlement:
    jobs: dict[str, str]
    """The job to declare for each table."""
    withdrawn: list[str]
    bookmark: Bookmark


def namespaces_declared_from(folder: str, options: ReadOptions) -> list[str]:
    """Those in which a job stands that a file under this folder declared."""
    return [
        key.removeprefix(PREFIX)
        for key, stored in sorted(options.bookmarks(PREFIX).items())
        if any(
            place.root and place.path.is_relative_to(folder)
            for declared in msgspec.json.decode(stored, type=dict[str, Declared]).values()
            for place in declared.places
        )
    ]


def settle(survey: Survey, namespace: str, options: ReadOptions) -> Settlement:
    """A table's job bears its name, unless files outside this ingest have declared that job.

    Declaring it again would then lose their edges, so these files get a job of their own.
    """
    key = PREFIX + namespace
    stored = options.bookmarks(key).get(key, "{}")
    ledger = msgspec.json.decode(stored, type=dict[str, Declared])
    outdated = _outdated(ledger, survey)
    standing = ledger.keys() - outdated
    jobs = {
        table: _free_name(table, places[0], standing) for table, places in survey.writers.items()
    }
    faulty = {place.relative for place in survey.faulty} | {str(p.path) for p in survey.faulty}
    withdrawn = [
        job
        for job in sorted(outdated - set(jobs.values()))
        if not any({place.relative, str(place.path)} & faulty for place in ledger[job].places)
    ]
    for job in withdrawn:
        del ledger[job]
    ledger |= {job: Declared(table, survey.writers[table]) for table, job in jobs.items()}
    return Settlement(jobs, withdrawn, Bookmark(key, msgspec.json.encode(ledger).decode()))


def _outdated(ledger: Mapping[str, Declared], survey: Survey) -> set[str]:
    """The jobs all of whose files were read again, here or in another checkout, or are gone."""
    writes = {(p.relative, table) for table, places in survey.writers.items() for p in places}
    paths = {place.path for place in survey.files}
    roots = {place.root for place in survey.files}
    folders = survey.folders | _other_checkouts(ledger, survey)

    def is_accounted_for(place: Place, table: str) -> bool:
        if (place.relative, table) in writes:
            return True
        return bool(place.root) and (
            place.path in paths
            or any(place.path.is_relative_to(folder) for folder in folders)
            or (place.root in roots and not place.path.exists())
        )

    return {
        job
        for job, declared in ledger.items()
        if all(is_accounted_for(place, declared.table) for place in declared.places)
    }


def _other_checkouts(ledger: Mapping[str, Declared], survey: Survey) -> set[str]:
    """Earlier folders, at least half of whose files are in these ones and write what they did."""
    now = {
        (place.relative, table)
        for table, places in survey.writers.items()
        for place in places
        if place.root in survey.folders
    }
    before: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for declared in ledger.values():
        for place in declared.places:
            before[place.root].add((place.relative, declared.table))
    return {
        root for root, writes in before.items() if root and 2 * len(writes & now) >= len(writes)
    }


def _free_name(table: str, place: Place, taken: Collection[str]) -> str:
    names = (table, f"{table} ({place.relative})")
    return next((name for name in names if name not in taken), f"{table} ({place.path})")
