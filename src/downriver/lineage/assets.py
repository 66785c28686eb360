"""Describing datasets and jobs, given their ids."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import Connection, select

from downriver.lineage.facts import Fact, read_facts
from downriver.model.lineage import Dataset, DatasetKind, Job
from downriver.model.names import FILE_SYSTEMS, Name, identify, scheme_of
from downriver.store.graph_tables import datasets, jobs, names
from downriver.store.queries import select_in

STATED_KINDS = {
    **dict.fromkeys(("TABLE", "VIEW"), DatasetKind.TABLE),
    "FILE": DatasetKind.FILE,
    **dict.fromkeys(("TOPIC", "STREAM"), DatasetKind.TOPIC),
    **dict.fromkeys(("DASHBOARD", "REPORT", "CHART"), DatasetKind.DASHBOARD),
    **dict.fromkeys(("MODEL", "ML_MODEL"), DatasetKind.ML_MODEL),
}
KINDS_BY_SCHEME = {
    **dict.fromkeys(FILE_SYSTEMS, DatasetKind.FILE),
    **dict.fromkeys(("kafka", "pubsub", "kinesis", "pulsar"), DatasetKind.TOPIC),
    **dict.fromkeys(("tableau", "looker", "powerbi", "superset"), DatasetKind.DASHBOARD),
    "mlflow": DatasetKind.ML_MODEL,
}

SPELLED = select(
    *datasets.c["id", "node_id", "namespace", "name"], *names.c["namespace", "name"]
).join(names, names.c.dataset_id == datasets.c.id)
JOBS = select(*jobs.c["id", "namespace", "name"])


def describe_datasets(
    connection: Connection, nodes: Iterable[str], is_dropped: Callable[[str], bool]
) -> dict[str, Dataset]:
    identities: dict[str, Name] = {}
    node_of: dict[str, str] = {}
    spellings: defaultdict[str, set[Name]] = defaultdict(set)
    all_spellings: defaultdict[str, set[Name]] = defaultdict(set)
    for key, node, *identity, namespace, name in select_in(
        connection, SPELLED, datasets.c.node_id, nodes
    ):
        identities[key], node_of[key] = Name(*identity), node
        spellings[key].add(Name(namespace, name))
        all_spellings[node].add(Name(namespace, name))
    facts = read_facts(connection, node_of, (Fact.OWNERS, Fact.TYPE))
    described = {}
    for node, known_as in all_spellings.items():
        name = _name_to_show(identities[node], spellings[node])
        described[node] = Dataset(
            id=node,
            namespace=name.namespace,
            name=name.name,
            kind=STATED_KINDS.get(facts[node].get(Fact.TYPE) or "")
            or KINDS_BY_SCHEME.get(scheme_of(name.namespace), DatasetKind.TABLE),
            aliases=tuple(sorted(known_as - {name})),
            owners=tuple(facts[node].get(Fact.OWNERS) or ()),
            dropped=is_dropped(node),
        )
    return described


def _name_to_show(identity: Name, spellings: set[Name]) -> Name:
    """A spelling that someone used, unless they are all shards of a pattern."""
    if len(spellings) == 1:
        return next(iter(spellings))
    whole = [name for name in spellings if identify(name) == (identity, False)]
    return identity if identity in spellings else min(whole, default=identity)


def describe_jobs(connection: Connection, job_ids: Iterable[str]) -> dict[str, Job]:
    """These jobs, and the pipelines above them."""
    rows: dict[str | None, Any] = {}
    facts: dict[str, dict[str, Any]] = {}
    wanted = set(job_ids)
    while wanted:
        rows |= {row.id: row for row in select_in(connection, JOBS, jobs.c.id, wanted)}
        found = read_facts(connection, {key: key for key in wanted}, (Fact.OWNERS, Fact.PARENT))
        facts |= {key: found[key] for key in wanted}
        wanted = {of_job.get(Fact.PARENT) or key for key, of_job in found.items()} - facts.keys()
    described = {}
    for row in rows.values():
        parent = rows.get(facts[row.id].get(Fact.PARENT))
        described[row.id] = Job(
            id=row.id,
            namespace=row.namespace,
            name=row.name,
            parent=Name(parent.namespace, parent.name) if parent else None,
            owners=tuple(facts[row.id].get(Fact.OWNERS) or ()),
        )
    return described
