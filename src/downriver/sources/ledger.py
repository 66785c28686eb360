"""Declare what exists now, and withdraw what is gone, for sources that describe a current state.

A dbt manifest, a folder of SQL and a database's catalog each say only what there is. To notice a
removal, the source keeps what it declared last time in a bookmark.
"""

from collections.abc import Iterable, Set
from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from downriver.model.definitions import Definition
from downriver.model.events import Document, Facets
from downriver.model.facets import Gaps, Sql, SqlContext
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name
from downriver.plugins.sources import Bookmark, ReadOptions, SourceEvent
from downriver.sources.events import EventBuilder, stated

State = TypeVar("State")


class Ledger(Generic[State]):
    """What one project, namespace or database has declared.

    Each event is about a topic, and is logged only if it differs from that topic's last one.
    The key, the topics and the JSON of `state` are durable.
    """

    def __init__(
        self, key: str, form: type[State], options: ReadOptions, subject_prefix: str | None = None
    ) -> None:
        self.state = msgspec.json.decode(options.bookmarks(key).get(key, "{}"), type=form)
        self._key = key
        self._prefix = f"{key} " if subject_prefix is None else subject_prefix

    def declare(self, where: str, topic: str, event: Document) -> SourceEvent:
        return SourceEvent(where, event, self._prefix + topic)

    def withdraw(self, topic: str, job: Name, time: datetime, builder: EventBuilder) -> SourceEvent:
        """Say that a job is gone, so that its edges stop being current."""
        return self.declare(job.name, topic, builder.withdrawal(time, job))

    def bookmark(self) -> Bookmark:
        return Bookmark(self._key, msgspec.json.encode(self.state).decode())


def is_later_version(earlier: Set[object], later: Set[object]) -> bool:
    """Tell whether `later` replaces `earlier`: it must keep at least half of it.

    Otherwise it is a fragment, another deployment or a namesake, and withdraws nothing.
    """
    return bool(earlier) and 2 * len(earlier & later) >= len(earlier)


def code_facets(definition: Definition, namespace: str) -> Facets:
    """Give the job facets that hold a definition's SQL, in all its branches, and its gaps."""
    gaps = Gaps(gaps=list(definition.gaps)) if definition.gaps else None
    if not definition.sql:
        return stated(gaps)
    sql = "\n;\n".join(filter(None, [*definition.branches.values(), definition.sql]))
    context = SqlContext(namespace, definition.default_database, definition.default_schema)
    return stated(Sql(sql, definition.dialect), context, gaps)


def ownership(owners: Iterable[str]) -> Document:
    return {"owners": [{"name": name} for name in owners]}


def kind_facets(definition: Definition) -> Facets:
    """Give the dataset facet that marks a dashboard or another such asset. A table needs none."""
    if definition.kind is DatasetKind.TABLE:
        return {}
    kind = "MODEL" if definition.kind is DatasetKind.ML_MODEL else definition.kind.upper()
    return {"datasetType": {"datasetType": kind}}
