"""Reads the reports that the agent's processes wrote."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from downriver.model.facets import Scalar

AgentOrigin = tuple[str, str, str]


class Entry(Struct, tag_field="kind", kw_only=True):
    key: str
    count: int
    first: float


class Trace(Struct):
    sources: list[str]
    columns: dict[str, list[AgentOrigin] | None]
    indirect: list[AgentOrigin]


class Argument(Struct):
    values: list[Scalar] = []
    mean: float | None = None
    mean_length: float | None = None


class Function(Entry, tag="function"):
    seconds: float | None
    is_capped: bool
    arguments: dict[str, Argument]
    types: list[tuple[str, str]]


class Transfer(Entry):
    schema: dict[str, str]
    rows: int | None
    last: float


class Read(Transfer, tag="read"):
    pass


class Opened(Transfer, tag="opened"):
    """A file that the job's own code opened for writing."""


class Write(Transfer, tag="write"):
    trace: Trace
    nulls: dict[str, int]
    is_model: bool


class Address(Struct, frozen=True):
    dialect: str
    host: str | None = None
    port: int = 0
    path: str | None = None
    memory: str | None = None
    database: str | None = None
    schema: str | None = None
    user: str | None = None


class Sample(Struct):
    sql: str
    binds: dict[str, str | None]
    rows: int | None
    seconds: float
    ended: float


class Statement(Entry, tag="statement"):
    database: Address
    folder: str | None
    seconds: float
    last: float
    rows: int | None
    followed: int
    samples: list[Sample]
    frames: dict[str, Trace]


class Rename(Entry, tag="rename"):
    target: str


class Escape(Entry, tag="escape"):
    pass


class Module(Entry, tag="module"):
    """A file of the job's own code."""


class Gap(Entry, tag="gap"):
    pass


class Error(Entry, tag="error"):
    pass


class Process(Entry, tag="process"):
    pass


E = TypeVar("E", bound=Entry)

_DECODER = msgspec.json.Decoder(
    Function | Read | Opened | Write | Statement | Rename | Escape | Module | Gap | Error | Process
)


class Report(list[Entry]):
    """The entries of all processes, in the order in which each first happened."""

    def of(self, kind: type[E]) -> list[E]:
        return [entry for entry in self if isinstance(entry, kind)]


def read_report(folder: Path) -> Report:
    """Read each process's journal, in which a later line about a thing replaces the earlier."""
    latest: dict[tuple[Path, type, str], Entry] = {}
    for journal in (path for path in folder.iterdir() if not path.name.startswith(".")):
        with journal.open("rb") as lines:
            for line in lines:
                # A kill or a full disk may have cut a line short.
                with suppress(msgspec.DecodeError):
                    entry = _DECODER.decode(line)
                    latest[journal, type(entry), entry.key] = entry
    return Report(sorted(latest.values(), key=lambda entry: entry.first))
