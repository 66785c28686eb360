"""What detectors look up in the store, and releases: SQL that was accepted ahead of its run."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import cached_property

from downriver.model.facets import Program, Scalar, Sql
from downriver.model.graph import Access, decode_columns
from downriver.model.lineage import Column
from downriver.model.names import id_of, leaf_of
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.monitoring.behaviour import bounded
from downriver.monitoring.code import code_diff, code_of, parts_of
from downriver.plugins.detectors import Observation
from downriver.sql import SqlBehaviour, split_statements, sql_behaviour
from downriver.store import observations
from downriver.store.monitoring import subject_names
from downriver.store.store import Connection

RUNS_TO_KNOW_A_QUERY = 3
DESTINATION = "destination"
"""The place at which the names that a release writes to are kept."""

Accesses = tuple[list[str], list[str], dict[str, str]]


def record_release(connection: Connection, scripts: Mapping[str, Sql], until: datetime) -> None:
    """Accept scripts ahead, given by the dataset that each writes. Only digests are stored."""
    marks: set[str] = set()
    for target, script in scripts.items():
        # A script may be reported whole, or a statement at a time.
        statements = split_statements(script.query, script.dialect)
        for text in (script.query, *(statement.text for statement in statements)):
            marks.update(_marks(sql_behaviour(text, script.dialect), target))
    observations.add_release(connection, marks, until)


class StoredLookups:
    """The `Lookups` of one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._accesses: dict[str | None, Accesses] = {None: ([], [], {})}

    def accesses(self, signature_id: str | None) -> Accesses:
        """List the ids of what a signature reads and writes, and the schemas that it states."""
        if signature_id and signature_id not in self._accesses:
            rows = observations.accesses_of(self._connection, signature_id)
            self._accesses[signature_id] = (
                sorted({dataset for dataset, access, _ in rows if access == Access.READ}),
                sorted({dataset for dataset, access, _ in rows if access == Access.WRITE}),
                {dataset: schema for dataset, _, schema in rows if schema},
            )
        return self._accesses[signature_id]

    def names(self, ids: Collection[str]) -> dict[str, str]:
        return subject_names(self._connection, ids)

    def aliases(self, dataset_ids: Collection[str]) -> set[str]:
        return observations.aliases_of(self._connection, dataset_ids)

    def columns(self, schema_id: str) -> tuple[Column, ...]:
        return decode_columns(observations.encoded_schema(self._connection, schema_id))

    def code_diff(self, earlier_run: str | None, later_run: str) -> str | None:
        return code_diff(self._connection, earlier_run, later_run)

    def query_known_from(self, run: Observation) -> str | None:
        others = observations.jobs_with_same_query(
            self._connection, run.signature_id, run.subject_id, run.began, RUNS_TO_KNOW_A_QUERY
        )
        return min(others, default=None)

    def is_released(self, run: Observation, fingerprints: Collection[str]) -> bool:
        statements = self._releasable(run)
        return all(self._is_released(run, statements.get(key), "", None) for key in fingerprints)

    def is_released_to_write(self, run: Observation, dataset_ids: Collection[str]) -> bool:
        leaves = [leaf_of(name) for name in self.names(dataset_ids).values()]
        return self.are_released(run, DESTINATION, leaves)

    def are_released(self, run: Observation, place: str, values: Collection[Scalar]) -> bool:
        statements = list(filter(None, self._releasable(run).values()))
        return bool(statements) and all(
            any(self._is_released(run, sql, place, value) for sql in statements) for value in values
        )

    def _is_released(self, run: Observation, sql: Sql | None, place: str, value: Scalar) -> bool:
        """Say whether this value at this place of the SQL was accepted. No place: its logic."""
        logic = _logic(sql_behaviour(sql.query, sql.dialect)) if sql else []
        marks = [id_of(fingerprint, place, value) for fingerprint in logic]
        return bool(marks) and observations.has_release(self._connection, run.began, marks)

    def _releasable(self, run: Observation) -> Mapping[str, Sql | None]:
        """Read the run's SQL, by fingerprint."""
        code = code_of(self._connection, run.run_key) if self._has_releases else None
        if isinstance(code, Program):
            return parts_of(code)
        return {run.behaviour.fingerprint or "": code} if isinstance(code, Sql) else {}

    @cached_property
    def _has_releases(self) -> bool:
        return observations.has_release(self._connection, BEFORE_ANY_EVENT)


def _logic(did: SqlBehaviour) -> list[str]:
    """List a statement's fingerprints. dbt wraps a model's query, so the query alone counts too."""
    is_all_query = did.kind in ("select", "view", "create", "insert")
    return list(filter(None, [did.fingerprint, did.read_fingerprint if is_all_query else None]))


def _marks(did: SqlBehaviour, target: str) -> Iterator[str]:
    for logic in _logic(did):
        yield id_of(logic, "", None)
        yield id_of(logic, DESTINATION, leaf_of(target))
        for place, values in bounded(did.parameters).items():
            yield from (id_of(logic, place, value) for value in values)
