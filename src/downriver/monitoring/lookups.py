"""What detectors look up, from the store."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import cached_property

from sqlalchemy import Connection, bindparam, func, select

from downriver.lineage.edges import Access
from downriver.lineage.registry import leaf_of
from downriver.lineage.schemas import decode_columns
from downriver.model.facets import Program, Scalar, Sql
from downriver.model.lineage import Column
from downriver.model.names import id_of
from downriver.monitoring.behaviour import bounded
from downriver.monitoring.code import code_diff, code_of, parts_of
from downriver.monitoring.detector import Evidence, Touched
from downriver.sql import SqlBehaviour, split_statements, sql_behaviour
from downriver.store.durable import releases
from downriver.store.graph_tables import accesses, datasets, jobs, schemas, signatures
from downriver.store.queries import select_in, upsert
from downriver.store.runs import runs

# MERGED anomalies.releases
# SQL that a deployment accepted ahead of its first run, kept as digests.

DESTINATION = "destination"
"""The place at which the names that a release writes to are kept."""


def record_release(connection: Connection, scripts: Mapping[str, Sql], until: datetime) -> None:
    """By the dataset that each writes. A script may be reported whole, or a statement at a time."""
    marks = {
        mark
        for target, script in scripts.items()
        for text in (script.query, *_statements(script))
        for mark in _marks(sql_behaviour(text, script.dialect), target)
    }
    upsert(connection, releases, [{"mark": mark, "until": until} for mark in sorted(marks)])


def is_released(
    connection: Connection, sql: Sql, time: datetime, place: str, value: Scalar
) -> bool:
    """Whether this value at this place of this logic was accepted. No place means the logic."""
    marks = [id_of(logic, place, value) for logic in _logic(sql_behaviour(sql.query, sql.dialect))]
    query = select(releases.c.mark).where(releases.c.mark.in_(marks), releases.c.until >= time)
    return connection.scalar(query.limit(1)) is not None


def _statements(script: Sql) -> list[str]:
    return [statement.text for statement in split_statements(script.query, script.dialect)]


def _logic(did: SqlBehaviour) -> list[str]:
    """dbt wraps a model's query in a statement of its own, so the query alone counts too."""
    is_all_query = did.kind in ("select", "view", "create", "insert")
    return list(filter(None, [did.fingerprint, did.read_fingerprint if is_all_query else None]))


def _marks(did: SqlBehaviour, target: str) -> Iterator[str]:
    for logic in _logic(did):
        yield id_of(logic, "", None)
        yield id_of(logic, DESTINATION, leaf_of(target))
        for place, values in bounded(did.parameters).items():
            yield from (id_of(logic, place, value) for value in values)


# MERGED anomalies.records

RUNS_TO_KNOW_A_QUERY = 3

# So that a writer's word on a schema comes last, and stands.
ACCESSES = (
    select(*accesses.c["dataset_id", "access", "schema_id", "schema_is_stated"])
    .where(accesses.c.signature_id == bindparam("signature"))
    .order_by(*accesses.c["access", "name_id"])
)


class StoredRecords:
    """Valid for one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._touched: dict[str | None, Touched] = {None: Touched([], [], {})}

    def touched(self, signature_id: str | None) -> Touched:
        if signature_id not in self._touched:
            rows = self._connection.execute(ACCESSES, {"signature": signature_id}).all()
            self._touched[signature_id] = Touched(
                reads=sorted({row.dataset_id for row in rows if row.access == Access.READ}),
                writes=sorted({row.dataset_id for row in rows if row.access == Access.WRITE}),
                schemas={
                    r.dataset_id: r.schema_id for r in rows if r.schema_is_stated and r.schema_id
                },
            )
        return self._touched[signature_id]

    def dataset_names(self, dataset_ids: Collection[str]) -> dict[str, str]:
        query = select(datasets.c.id, datasets.c.name)
        return {
            row.id: row.name
            for row in select_in(self._connection, query, datasets.c.id, dataset_ids)
        }

    def other_names_of(self, dataset_ids: Collection[str]) -> set[str]:
        other = datasets.alias()
        query = select(other.c.id).join(datasets, datasets.c.node_id == other.c.node_id)
        return {key for (key,) in select_in(self._connection, query, datasets.c.id, dataset_ids)}

    def columns(self, schema_id: str) -> tuple[Column, ...]:
        query = select(schemas.c["columns"]).where(schemas.c.id == schema_id)
        return decode_columns(self._connection.scalar(query) or "[]")

    def code_diff(self, earlier_run: str | None, later_run: str) -> str | None:
        return code_diff(self._connection, earlier_run, later_run)

    def query_known_from(self, run: Evidence) -> str | None:
        reading = (
            select(signatures.c.reading)
            .where(signatures.c.id == run.signature_id)
            .scalar_subquery()
        )
        query = (
            select(jobs.c.name)
            .select_from(signatures.join(runs, runs.c.signature_id == signatures.c.id))
            .join(jobs, jobs.c.id == signatures.c.job_id)
            .where(signatures.c.reading == reading, signatures.c.job_id != run.job_id)
            .where(runs.c.last_seen < run.began)
            .group_by(jobs.c.name)
            # By their times, since two formats of one log report the same runs.
            .having(func.count(runs.c.last_seen.distinct()) >= RUNS_TO_KNOW_A_QUERY)
        )
        return min(self._connection.scalars(query), default=None)

    def is_released(self, run: Evidence, fingerprints: Collection[str]) -> bool:
        statements = self._releasable(run)
        return all(
            (sql := statements.get(fingerprint))
            and is_released(self._connection, sql, run.began, "", None)
            for fingerprint in fingerprints
        )

    def is_released_to_write(self, run: Evidence, dataset_ids: Collection[str]) -> bool:
        leaves = [leaf_of(name) for name in self.dataset_names(dataset_ids).values()]
        return self.are_released(run, DESTINATION, leaves)

    def are_released(self, run: Evidence, place: str, values: Collection[Scalar]) -> bool:
        statements = list(filter(None, self._releasable(run).values()))
        return bool(statements) and all(
            any(is_released(self._connection, sql, run.began, place, value) for sql in statements)
            for value in values
        )

    def _releasable(self, run: Evidence) -> Mapping[str, Sql | None]:
        """The run's SQL, by fingerprint."""
        code = code_of(self._connection, run.key) if self._has_releases else None
        if isinstance(code, Program):
            return parts_of(code)
        return {run.behaviour.fingerprint or "": code} if isinstance(code, Sql) else {}

    @cached_property
    def _has_releases(self) -> bool:
        return self._connection.scalar(select(releases.c.mark).limit(1)) is not None
