"""What a signature means: the datasets that it touches, and what flows between them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, func, select

from downriver.model.events import Facets
from downriver.model.facets import (
    ColumnLineage,
    DatasetLineage,
    Gaps,
    InferredFlow,
    JobLineage,
    Lifecycle,
    Schema,
    Sql,
    SqlContext,
    Statement,
    Symlinks,
    is_deleted,
    read_facet,
)
from downriver.model.graph import Access as Access
from downriver.model.graph import Direction as Direction
from downriver.model.lineage import Column, Evidence
from downriver.model.names import Name, id_of
from downriver.model.roles import Role
from downriver.model.runs import Run, RunState, priority_of
from downriver.sql import analysis_of
from downriver.store.graph_tables import IS_INFERRED, datasets, edges, signatures

# MERGED graph.flows

# Up to 32 inputs by 32 outputs, or any number by 16, each pair is stored as an edge of its own.
MAX_PAIRS_PER_DATASET = 16


class Link(NamedTuple):
    """A column edge within a flow."""

    source_column: str
    target_column: str | None
    role: Role
    evidence: Evidence
    via_star: bool = False
    operations: tuple[str, ...] = ()


@dataclass
class Flow:
    evidence: Evidence
    links: set[Link] = field(default_factory=set)
    columns_known: bool = False


@dataclass
class Flows:
    accesses: set[tuple[Name, Access]] = field(default_factory=set)
    between: dict[tuple[Name, Name], Flow] = field(default_factory=dict)
    bundles: list[tuple[Collection[Name], Collection[Name], Evidence]] = field(default_factory=list)
    inferred: dict[tuple[Name, Name], InferredFlow] = field(default_factory=dict)
    stated_schemas: dict[tuple[Name, Access], tuple[Column, ...]] = field(default_factory=dict)
    derived_schemas: dict[Name, tuple[Column, ...]] = field(default_factory=dict)
    unresolved: list[str] = field(default_factory=list)
    sought: set[Name] = field(default_factory=set)
    """Where a search path says that its tables may be."""

    def connect(self, source: Name, target: Name, evidence: Evidence) -> Flow:
        self.accesses |= {(source, Access.READ), (target, Access.WRITE)}
        return self.between.setdefault((source, target), Flow(evidence))

    def connect_all(
        self, sources: Collection[Name], targets: Collection[Name], evidence: Evidence
    ) -> None:
        """Connect each source to each target, at a cost that grows with their sum."""
        if len(sources) * len(targets) > MAX_PAIRS_PER_DATASET * (len(sources) + len(targets)):
            self.bundles.append((sources, targets, evidence))
            return
        for source, target in product(sources, targets):
            self.connect(source, target, evidence)


# MERGED graph.edge_rows
# The stored edges, between nodes, with when their signatures were seen.

EdgeRow = Row[*tuple[Any, ...]]

SOURCE, TARGET = datasets.alias("source"), datasets.alias("target")
_ROWS = (
    select(
        SOURCE.c.node_id.label("source"),
        TARGET.c.node_id.label("target"),
        func.coalesce(signatures.c.credited_job_id, signatures.c.job_id).label("job_id"),
        edges.c.signature_id,
        edges.c.evidence,
        edges.c.columns_known,
        edges.c["columns"].label("links"),
        signatures.c.first_seen,
        signatures.c.last_seen,
        signatures.c.sightings,
        signatures.c.declared,
    )
    .select_from(edges)
    .join(SOURCE, SOURCE.c.id == edges.c.source_id)
    .join(TARGET, TARGET.c.id == edges.c.target_id)
    .join(signatures, signatures.c.id == edges.c.signature_id)
)
KNOWN_ROWS = _ROWS.where(edges.c.evidence != Evidence.INFERRED)
INFERRED_ROWS = _ROWS.add_columns(edges.c.source_id, edges.c.target_id).where(
    edges.c.evidence == Evidence.INFERRED
)
ANY_INFERRED = select(edges.c.signature_id).where(IS_INFERRED).limit(1)


# MERGED graph.signatures
# A signature: the part of a run that decides its lineage.
#
# A nightly job repeats its signature, so a thousand runs cost one set of edges.

READ_FACETS = (Schema.key, Symlinks.key)
# A run that failed did not give its output the schema that it states.
ATTEMPT_FACETS = (Symlinks.key, ColumnLineage.key, DatasetLineage.key, Lifecycle.key)
WRITE_FACETS = (*ATTEMPT_FACETS, Schema.key, InferredFlow.key)
NO_DATASETS = "its events have SQL but state no datasets, so its tables' namespace is unknown"
UNDONE = (RunState.FAILED, RunState.ABORTED)


class Script(msgspec.Struct):
    text: str
    dialect: str | None
    context: SqlContext | None


class Signature(msgspec.Struct):
    declared: bool
    has_job: bool
    inputs: list[tuple[Name, Facets]]
    outputs: list[tuple[Name, Facets]]
    failed: bool
    gaps: list[str]
    witness: str
    script: Script | None = None
    reading: str | None = None
    """For a logged statement: the fingerprint of its query, whatever it writes to."""


def signature_of(run: Run, job_id: str | None, sql: Sql | None) -> tuple[str, Signature] | None:
    """The run's signature and its id, or None where the run says nothing about lineage."""
    if run.state in UNDONE and Statement.key in run.run_facets:
        # It moved no data, and often failed because a table that it names does not exist.
        return None
    gaps = [gap.reason for gap in (read_facet(run.job_facets, Gaps) or Gaps()).all]
    context = read_facet(run.job_facets, SqlContext) if sql else None
    outputs = _with_stated_targets(run)
    declared = run.state is RunState.DECLARED
    withdrawn = declared and is_deleted(run.job_facets.get(Sql.key))
    if not (run.inputs or outputs or context or gaps or withdrawn):
        if sql is None or analysis_of(sql.query, sql.dialect).read_fingerprint is None:
            return None
        gaps = [NO_DATASETS]
    may_change_lifecycle = context or any(Lifecycle.key in facets for facets in outputs.values())
    signature = Signature(
        declared=declared,
        has_job=job_id is not None,
        inputs=_keeping(run.inputs, READ_FACETS),
        outputs=_keeping(outputs, ATTEMPT_FACETS if run.state in UNDONE else WRITE_FACETS),
        failed=run.state in UNDONE and bool(may_change_lifecycle),
        gaps=gaps,
        witness=priority_of(run),
    )
    if sql is None:
        return id_of(job_id, signature), signature
    texts = [*(context.temporary_tables if context else ()), sql.query]
    where = context and msgspec.structs.replace(context, temporary_tables=[])
    analysed = [analysis_of(text, sql.dialect) for text in texts]
    if Statement.key in run.run_facets:
        signature.reading = analysed[-1].read_fingerprint
    keys = [statement.lineage_key for statement in analysed]
    signature_id = id_of(job_id, signature, sql.dialect, where, keys)
    signature.script = Script("\n;\n".join(texts), sql.dialect, where)
    return signature_id, signature


def _keeping(datasets: dict[Name, Facets], keys: tuple[str, ...]) -> list[tuple[Name, Facets]]:
    return [
        (name, {key: facets[key] for key in keys if key in facets})
        for name, facets in sorted(datasets.items(), key=lambda item: item[0])
    ]


def _with_stated_targets(run: Run) -> dict[Name, Facets]:
    """A job's `lineage` facet says of several datasets what each one's own facet would."""
    stated = read_facet(run.job_facets, JobLineage)
    if stated is None:
        return run.outputs
    outputs = dict(run.outputs)
    for entry in filter(_names_a_dataset, stated.entries):
        name = Name(entry["namespace"], entry["name"])
        outputs[name] = {**outputs.get(name, {}), DatasetLineage.key: entry}
    return outputs


def _names_a_dataset(entry: dict[str, Any]) -> bool:
    is_named = all(isinstance(entry.get(key), str) for key in ("namespace", "name"))
    return is_named and entry.get("type") == "DATASET"
