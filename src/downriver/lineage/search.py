"""Describing datasets and jobs, and finding them by name."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from difflib import get_close_matches
from heapq import nlargest
from typing import Any, NamedTuple

import msgspec

from downriver.model.errors import AmbiguousNameError, UnknownNameError
from downriver.model.events import storable
from downriver.model.facets import Survey
from downriver.model.graph import Fact, GraphRecords, Sort, Spelling
from downriver.model.inference import ScannedTable
from downriver.model.lineage import Dataset, DatasetKind, Job, Match, grouped
from downriver.model.names import (
    FILE_SYSTEMS,
    Name,
    dataset_id,
    has_suffix,
    identify,
    leaf_of,
    normal_namespace,
    scheme_of,
)
from downriver.store.graph_reader import StoredRecords
from downriver.store.graph_search import Search
from downriver.store.store import Connection

MAX_WORDS = 20
MAX_LISTED = 10
# Comparing closely takes seconds for a large catalog, so only the names most alike are compared.
MAX_COMPARED = 500
MAX_COMPARED_LENGTH = 200

STATED_KINDS = {
    **dict.fromkeys(("TABLE", "VIEW"), DatasetKind.TABLE),
    "FILE": DatasetKind.FILE,
    **dict.fromkeys(("TOPIC", "STREAM"), DatasetKind.TOPIC),
    **dict.fromkeys(("DASHBOARD", "REPORT", "CHART"), DatasetKind.DASHBOARD),
    **dict.fromkeys(("MODEL", "ML_MODEL"), DatasetKind.ML_MODEL),
    "CHECK": DatasetKind.CHECK,
    "METRIC": DatasetKind.METRIC,
    "FUNCTION": DatasetKind.FUNCTION,
}
KINDS_BY_SCHEME = {
    **dict.fromkeys(FILE_SYSTEMS, DatasetKind.FILE),
    **dict.fromkeys(("kafka", "pubsub", "kinesis", "pulsar"), DatasetKind.TOPIC),
    **dict.fromkeys(("tableau", "looker", "powerbi", "superset"), DatasetKind.DASHBOARD),
    "mlflow": DatasetKind.ML_MODEL,
}


class Found(NamedTuple):
    sort: Sort
    id: str


def latest_facts(
    records: GraphRecords, sort: Sort, ids: Iterable[str], *wanted: Fact
) -> defaultdict[str, dict[str, Any]]:
    """Read the latest facts of these nodes or jobs. Merged datasets pool theirs."""
    found: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for record in records.facts(sort, ids, *wanted):
        found[record.owner_id][record.fact] = record.value
    return found


def describe_datasets(
    records: GraphRecords, nodes: Collection[str], dropped: Collection[str] = ()
) -> dict[str, Dataset]:
    spellings = grouped((spelling.node, spelling) for spelling in records.spellings(nodes))
    facts = latest_facts(records, "dataset", nodes, Fact.OWNERS, Fact.TYPE)
    described = {}
    for node, used in spellings.items():
        name = _name_to_show([spelling for spelling in used if spelling.dataset_id == node])
        usual = KINDS_BY_SCHEME.get(scheme_of(name.namespace), DatasetKind.TABLE)
        kind = STATED_KINDS.get(facts[node].get(Fact.TYPE) or "", usual)
        aliases = tuple(sorted({spelling.name for spelling in used} - {name}))
        owners = tuple(facts[node].get(Fact.OWNERS) or ())
        described[node] = Dataset(
            node, name.namespace, name.name, kind, aliases, owners, node in dropped
        )
    return described


def describe_jobs(records: GraphRecords, job_ids: Iterable[str]) -> dict[str, Job]:
    """Describe these jobs, and the pipelines above them."""
    names: dict[str, Name] = {}
    facts: dict[str, dict[str, Any]] = {}
    wanted = set(job_ids)
    while wanted:
        names |= records.job_names(wanted)
        found = latest_facts(records, "job", wanted, Fact.OWNERS, Fact.PARENT)
        facts |= {key: found[key] for key in wanted}
        wanted = {of_job.get(Fact.PARENT) or key for key, of_job in found.items()} - facts.keys()
    jobs = {}
    for key, name in names.items():
        parent, owners = names.get(facts[key].get(Fact.PARENT, "")), facts[key].get(Fact.OWNERS)
        jobs[key] = Job(key, name.namespace, name.name, parent, tuple(owners or ()))
    return jobs


def search(connection: Connection, text: str, limit: int) -> list[Match]:
    """Find the names that hold every word. Whole names come first, then datasets, jobs, columns."""
    words = storable(text).lower().split()[:MAX_WORDS]
    if not words:
        return []
    records, found = StoredRecords(connection), Search(connection, words, limit)
    nodes = set(records.resolve_ids("dataset", found.ids("dataset") | found.ids("alias")).values())
    columns = found.columns()
    datasets = describe_datasets(records, {*nodes, *(node for node, _ in columns)})
    matches = [
        Match(node, "column" if column else d.kind, d.namespace, d.name, column)
        for node, column in [*((node, None) for node in nodes), *columns]
        for d in [datasets[node]]
    ]
    for key, job in records.job_names(found.ids("job")).items():
        matches.append(Match(key, "job", job.namespace, job.name))
    return sorted(matches, key=lambda match: _rank(match, words[-1]))[:limit]


def find_in(
    records: GraphRecords, text: str, namespace: str | None, sorts: Sequence[Sort]
) -> Found:
    """Look a name up, or raise an error that suggests others, for which it reads every name."""
    if found := look_up(records, text, namespace, sorts):
        return found
    text = storable(text)
    known = {name.name for sort in sorts for _, name in records.named(sort, None)}
    if "dataset" in sorts:
        known |= {table.table for _, survey in read_surveys(records) for table in survey.scanned}
    what = " or ".join(sorts)
    where = f" in the namespace {namespace!r}" if namespace is not None else ""
    raise UnknownNameError(f"no {what} is named {text!r}{where}{suggest(text, known)}")


def look_up(
    records: GraphRecords, text: str, namespace: str | None, sorts: Sequence[Sort]
) -> Found | None:
    """Find by name, by dotted suffix, by that in any letter case, by id, or as `infer` names it."""
    text = storable(text)
    wanted = None if namespace is None else normal_namespace(namespace)
    tests: list[Callable[[str], bool]] = [
        lambda name: name == text,
        lambda name: has_suffix(name, text),
        lambda name: has_suffix(name.lower(), text.lower()),
    ]
    for sort in sorts:
        every = reversed(records.named(sort, leaf_of(text)))
        alike = [(key, n) for key, n in every if wanted in (None, normal_namespace(n.namespace))]
        for test in tests:
            matches = {key: name for key, name in alike if test(name.name)}
            if len(matches) > 1:
                raise AmbiguousNameError(_format_ambiguity(text, sort, matches.values()))
            if matches:
                return Found(sort, next(iter(matches)))
        if by_id := records.resolve_ids(sort, [text]):
            return Found(sort, by_id[text])
    if "dataset" in sorts and namespace is None and (node := node_labelled(records, text)):
        return Found("dataset", node)
    return None


def suggest(text: str, known: Iterable[str]) -> str:
    """Word a suggestion to end an error with, or nothing where no name is near."""
    parts = text.count(".") + 1
    by_suffix = grouped((".".join(n.lower().split(".")[-parts:]), n) for n in sorted(known))
    pieces = {text.lower()[at : at + 3] for at in range(min(len(text), MAX_COMPARED_LENGTH))}
    alike = nlargest(MAX_COMPARED, by_suffix, key=lambda key: sum(map(key.__contains__, pieces)))
    near = [name for key in get_close_matches(text.lower(), alike) for name in by_suffix[key]]
    return f". Did you mean {', '.join(map(repr, near[:5]))}?" if near else ""


def read_surveys(records: GraphRecords) -> Iterator[tuple[datetime, Survey]]:
    """Yield what `infer` last found in each set of databases, latest first."""
    for record in reversed(records.facts("job", None, Fact.SURVEY)):
        if record.value:
            yield record.time, msgspec.convert(record.value, Survey)


def scanned_nodes(records: GraphRecords, scanned: Iterable[ScannedTable]) -> dict[str, str]:
    """Map `infer`'s label for each table, which is `database.table`, to its node."""
    name_ids = {table.table: dataset_id(Name(table.namespace, table.name)) for table in scanned}
    nodes = records.resolve_ids("dataset", name_ids.values())
    return {table: nodes[key] for table, key in name_ids.items() if key in nodes}


def node_labelled(records: GraphRecords, label: str) -> str | None:
    for _, survey in read_surveys(records):
        if tables := [table for table in survey.scanned if table.table == label]:
            return scanned_nodes(records, tables).get(label)
    return None


def _name_to_show(spellings: list[Spelling]) -> Name:
    """Choose a spelling that someone used, unless they are all shards of a pattern."""
    identity, used = spellings[0].identity, {spelling.name for spelling in spellings}
    if len(used) == 1:
        return used.pop()
    whole = [name for name in used if identify(name) == (identity, False)]
    return identity if identity in used else min(whole, default=identity)


def _rank(match: Match, word: str) -> tuple[bool, int, int, str, str]:
    name = (match.column or match.name).lower()
    group = {"job": 1, "column": 2}.get(match.kind, 0)
    return not has_suffix(name, word), group, len(name), match.name, match.namespace


def _format_ambiguity(text: str, sort: Sort, matches: Iterable[Name]) -> str:
    lines = sorted(f"  {match.name!r} in {match.namespace!r}" for match in matches)
    more = [f"  and {len(lines) - MAX_LISTED} more"] if len(lines) > MAX_LISTED else []
    first = f"{text!r} could be any of these {sort}s. Give more of the name, or --namespace:"
    return "\n".join([first, *lines[:MAX_LISTED], *more])
