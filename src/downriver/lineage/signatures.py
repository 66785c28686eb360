"""Signatures: the part of a run that decides its lineage.

A nightly job repeats its signature, so a thousand runs cost one set of edges and one parse.
"""

from hashlib import sha256

import msgspec

from downriver.model.events import Facets
from downriver.model.facets import (
    ColumnLineage,
    DatasetLineage,
    Gaps,
    InferredFlow,
    JobLineage,
    JobType,
    Lifecycle,
    Schema,
    Sql,
    SqlContext,
    Statement,
    Symlinks,
    is_deleted,
    read_facet,
)
from downriver.model.gaps import Gap
from downriver.model.lineage import Evidence
from downriver.model.names import Name, scheme_of
from downriver.model.runs import Run, RunState, priority_of
from downriver.sql import analysis_of, known_dialect

READ_FACETS = (Schema.key, Symlinks.key)
# A run that failed did not give its output the schema that it states.
ATTEMPT_FACETS = (Symlinks.key, ColumnLineage.key, DatasetLineage.key, Lifecycle.key, Gaps.key)
WRITE_FACETS = (*ATTEMPT_FACETS, Schema.key, InferredFlow.key)
NO_DATASETS = Gap(
    "",
    "its events have SQL but state no datasets, so its tables' namespace is unknown",
    "State the job's inputs and outputs in its events, or add the downriver_sql facet.",
)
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
    gaps: list[Gap]
    priority: str
    script: Script | None = None
    reading: str | None = None
    """For a logged statement: the fingerprint of its query, whatever it writes to."""

    @property
    def datasets(self) -> list[tuple[Name, Facets]]:
        return self.inputs + self.outputs

    @property
    def evidence(self) -> Evidence:
        """That of the edges that it states."""
        return Evidence.DECLARED if self.declared else Evidence.OBSERVED


def sql_of(run: Run) -> Sql | None:
    """Read the run's SQL, in the dialect that it states, or that its engine or tables imply."""
    sql = read_facet(run.job_facets, Sql)
    if sql is None or not sql.query.strip():
        return None
    if dialect := known_dialect(sql.dialect):
        return Sql(sql.query, dialect)
    engine = (read_facet(run.job_facets, JobType) or JobType()).integration
    schemes = (scheme_of(n.namespace) for side in (run.outputs, run.inputs) for n in sorted(side))
    implied = known_dialect(engine) or next(filter(None, map(known_dialect, schemes)), None)
    return Sql(sql.query, implied)


def signature_of(run: Run, job_id: str | None, sql: Sql | None) -> tuple[str, Signature] | None:
    """Make the run's signature and its id, or None where the run says nothing about lineage."""
    if run.state in UNDONE and Statement.key in run.run_facets:
        # It moved no data, and often failed because a table that it names does not exist.
        return None
    gaps = stated.all if (stated := read_facet(run.job_facets, Gaps)) else []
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
        priority=priority_of(run),
    )
    if sql is None:
        return _digest(job_id, signature), signature
    texts = [*(context.temporary_tables if context else ()), sql.query]
    where = context and msgspec.structs.replace(context, temporary_tables=[])
    if Statement.key in run.run_facets:
        signature.reading = analysis_of(sql.query, sql.dialect).read_fingerprint
    # Runs differ in their literals. A declaration does not, so its text spares it a parse.
    keys = texts if declared else [analysis_of(text, sql.dialect).lineage_key for text in texts]
    signature_id = _digest(job_id, signature, sql.dialect, where, keys)
    signature.script = Script("\n;\n".join(texts), sql.dialect, where)
    return signature_id, signature


def _keeping(datasets: dict[Name, Facets], keys: tuple[str, ...]) -> list[tuple[Name, Facets]]:
    return [
        (name, {key: facets[key] for key in keys if key in facets})
        for name, facets in sorted(datasets.items())
    ]


def _digest(*parts: object) -> str:
    """Hash facets as the bytes that the log holds, so that a repeated one is never decoded."""
    return sha256(msgspec.json.encode(parts)).hexdigest()[:20]


def _with_stated_targets(run: Run) -> dict[Name, Facets]:
    """List the outputs, each with its part of the job's `lineage` facet as a facet of its own."""
    stated = read_facet(run.job_facets, JobLineage)
    if stated is None:
        return run.outputs
    outputs = dict(run.outputs)
    for entry in stated.entries:
        namespace, name = entry.get("namespace"), entry.get("name")
        if entry.get("type") == "DATASET" and isinstance(namespace, str) and isinstance(name, str):
            target = Name(namespace, name)
            outputs[target] = {**outputs.get(target, {}), DatasetLineage.key: entry}
    return outputs
