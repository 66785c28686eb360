"""What detectors look up: names, schemas, a run's code, and SQL that was accepted ahead."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from difflib import unified_diff
from functools import cached_property
from itertools import islice

from downriver.lineage.signatures import sql_of
from downriver.model.facets import Program, Scalar, SourceCode, Sql, read_facet
from downriver.model.lineage import Column
from downriver.model.names import id_of, leaf_of
from downriver.model.times import BEFORE_ANY_EVENT
from downriver.monitoring.behaviour import bounded, parts_of
from downriver.plugins.detectors import Observation
from downriver.sql import SqlBehaviour, behaviour, split_statements
from downriver.sql.parsing import format_sql
from downriver.store import observations
from downriver.store.graph_reader import StoredRecords
from downriver.store.monitoring import subject_names
from downriver.store.observations import Accesses
from downriver.store.store import Connection

MAX_LINES = 200
MAX_LINE_LENGTH = 500
# Laying out and comparing take time that grows faster than the text.
MAX_CODE_LENGTH = 200_000
DESTINATION = "destination"
"""The place at which the names that a release writes to are kept."""

Code = Sql | SourceCode | Program


def code_of(connection: Connection, run_key: str) -> Code | None:
    if (run := StoredRecords(connection).run(run_key)) is None:
        return None
    facets = run.job_facets
    return sql_of(run) or read_facet(facets, SourceCode) or read_facet(facets, Program)


def record_release(connection: Connection, scripts: Mapping[str, Sql], until: datetime) -> None:
    """Accept scripts ahead, given by the dataset that each writes. Only digests are stored."""
    marks: set[str] = set()
    for target, script in scripts.items():
        # A script may be reported whole, or a statement at a time.
        statements = split_statements(script.query, script.dialect)
        for text in (script.query, *(statement.text for statement in statements)):
            marks.update(_marks(behaviour(text, script.dialect), target))
    observations.add_release(connection, marks, until)


class StoredLookups:
    """The `Lookups` of one transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._accesses: dict[str | None, Accesses] = {None: ([], [], {})}

    def accesses(self, signature_id: str | None) -> Accesses:
        if signature_id not in self._accesses:
            self.read_accesses([signature_id])
        return self._accesses[signature_id]

    def read_accesses(self, signature_ids: Iterable[str | None]) -> None:
        unread = {key for key in signature_ids if key and key not in self._accesses}
        self._accesses.update(observations.accesses_of(self._connection, unread).items())

    def names(self, ids: Collection[str]) -> dict[str, str]:
        return subject_names(self._connection, ids)

    def aliases(self, dataset_ids: Collection[str]) -> set[str]:
        return observations.aliases_of(self._connection, dataset_ids)

    def columns(self, schema_id: str) -> tuple[Column, ...]:
        return StoredRecords(self._connection).schemas([schema_id]).get(schema_id, ())

    def code_diff(self, earlier_run: str | None, later_run: str) -> str | None:
        """Diff two runs' code as it was written, unless a standard layout gives a shorter diff."""
        before = code_of(self._connection, earlier_run) if earlier_run else SourceCode("")
        after = code_of(self._connection, later_run)
        if before is None or after is None:
            return None
        old, new = _text(before), _text(after)
        diffs = [_diff(old, new)]
        if isinstance(before, Sql) and isinstance(after, Sql):
            diffs.append(_diff(format_sql(old, before.dialect), format_sql(new, after.dialect)))
        shortest = min(filter(None, diffs), key=_size, default=[])
        shown = [line[:MAX_LINE_LENGTH] for line in shortest[:MAX_LINES]]
        return "\n".join([*shown, *["…"] * (len(shortest) > MAX_LINES)]) or None

    def query_known_from(self, run: Observation) -> str | None:
        return observations.job_with_same_query(self._connection, run)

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
        logic = _logic(behaviour(sql.query, sql.dialect)) if sql else []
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


def _text(code: Code) -> str:
    if isinstance(code, Program):
        statements = [statement.query.strip() for statement in code.statements]
        return "\n\n".join([*statements, *code.modules])[:MAX_CODE_LENGTH]
    return (code.query if isinstance(code, Sql) else code.source_code)[:MAX_CODE_LENGTH]


def _diff(old: str, new: str) -> list[str]:
    return list(islice(unified_diff(old.splitlines(), new.splitlines(), lineterm=""), 2, None))


def _size(diff: list[str]) -> int:
    return sum(len(line) for line in diff if line[0] in "+-")
