"""Placing gaps on the graph, and finding those that bear on a question."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from downriver.lineage.validity import Validity, total
from downriver.model.gaps import ANY, Gap, GapGroup
from downriver.model.graph import GraphRecords, Sightings
from downriver.model.names import Name, has_suffix, leaf_of
from downriver.sql import SqlLineage

_PART = r"""(?:[^\W\d][\w$]*|"[^"\n]{1,200}"|`[^`\n]{1,200}`|\[[^\]\n]{1,200}\])"""
# A dotted name, after any word that makes it the target of a statement.
NAME_IN_SQL = re.compile(
    rf"(\b(?:into|update|table|view|exists|merge|overwrite)\s+)?(?!(?:into|table)\s)"
    rf"({_PART}(?:\.{_PART})*)",
    re.IGNORECASE,
)
QUOTES = str.maketrans("", "", '"`[]')
OPAQUE = "cannot see"
"""How the reason begins where SQL runs other code, which may touch any table."""
FOR_OPAQUE = "Ingest the code that it runs, or state the job's inputs and outputs in its events."
FOR_UNREAD = (
    "Check the SQL's dialect, and ingest the database so that its tables' columns are known."
)


def gaps_in_sql(text: str, lineage: SqlLineage, namespaces: Sequence[str]) -> list[GapGroup]:
    """Make gaps of what the parser could not read, with the tables that those parts may touch.

    Any name in the text may be a table, unless the parser knew it for a table or a column.
    """
    reasons = list(dict.fromkeys(problem.reason for problem in lineage.unresolved))
    opaque = [Gap("", reason, FOR_OPAQUE) for reason in reasons if reason.startswith(OPAQUE)]
    unread = [Gap("", reason, FOR_UNREAD) for reason in reasons if not reason.startswith(OPAQUE)]
    anything = [Name(namespace, ANY) for namespace in namespaces]
    groups = [GapGroup(opaque, [], [], anything, anything)] if opaque else []
    if not unread:
        return groups
    known = {*lineage.reads, *lineage.writes}
    known |= {name for c in lineage.columns for name in (c.source_column, c.target_column) if name}
    return [*groups, GapGroup(unread, [], [], *tables_in(text, known, namespaces))]


def tables_in(
    text: str, known: Iterable[str], namespaces: Sequence[str]
) -> tuple[list[Name], list[Name]]:
    """List the names that SQL text may read, and those that it may write, but for the `known`."""
    leaves = set(map(leaf_of, known))
    found: tuple[set[Name], set[Name]] = (set(), set())
    for verb, quoted in set(NAME_IN_SQL.findall(text.lower())):
        if leaf_of(name := quoted.translate(QUOTES)) not in leaves:
            found[bool(verb)].update(Name(namespace, name) for namespace in namespaces)
    return sorted(found[False]), sorted(found[True])


def current_gaps(
    records: GraphRecords,
    validity: Validity,
    about: tuple[Iterable[str], Iterable[str], str | None] | None,
) -> tuple[Gap, ...]:
    """List the current gaps: all, or those that may read some nodes, write others, or are a job's.

    A gap lapses as an edge does, when its job is declared without it or runs on without it.
    """
    if not records.has_gaps:
        return ()
    read, written, own_job = about or ((), (), None)
    reads, writes = _Names(records, read), _Names(records, written)
    keys = {*reads.by_leaf, *writes.by_leaf, *filter(None, [own_job])}
    found = records.gaps(keys if about else None)
    job_ids = {record.job_id for record in found if record.job_id}
    validity.prepare((), job_ids)
    jobs = records.job_names(job_ids)
    sightings: defaultdict[tuple[str | None, Gap], list[Sightings]] = defaultdict(list)
    for seen, job_id, groups in found:
        job = jobs.get(job_id or "")
        for group in groups:
            its_reads = tuple(sorted({*group.reads, *reads.matching(group.may_read)}))
            its_writes = tuple(sorted({*group.writes, *writes.matching(group.may_write)}))
            is_own = about is None or (job_id is not None and job_id == own_job)
            if is_own or reads.meets(its_reads) or writes.meets(its_writes):
                place = next((one.name for one in (job, *its_writes, *its_reads) if one), "")
                for gap in group.gaps:
                    placed = replace(gap, job=job, reads=its_reads, writes=its_writes)
                    sightings[job_id, replace(placed, where=gap.where or place)].append(seen)
    merged: dict[tuple[str, str, str], Gap] = {}
    for (job_id, gap), every in sightings.items():
        if validity.job_still_has(job_id, total(every)):
            other = merged.get(key := (gap.where, gap.reason, job_id or ""), gap)
            merged[key] = replace(
                gap,
                reads=tuple(sorted({*gap.reads, *other.reads})),
                writes=tuple(sorted({*gap.writes, *other.writes})),
            )
    return tuple(merged[key] for key in sorted(merged))


class _Names:
    """The names of some nodes, ready to be matched against gaps."""

    def __init__(self, records: GraphRecords, nodes: Iterable[str]) -> None:
        self._names = {spelling.identity for spelling in records.spellings(nodes)}
        self._names |= {Name(name.namespace, ANY) for name in self._names}
        self.by_leaf: defaultdict[str, list[Name]] = defaultdict(list)
        for name in self._names:
            self.by_leaf[leaf_of(name.name)].append(name)

    def meets(self, names: Iterable[Name]) -> bool:
        return not self._names.isdisjoint(names)

    def matching(self, patterns: Iterable[Name]) -> set[Name]:
        """Find the names that these patterns may mean. Either may lack its leading parts."""
        return {
            name
            for pattern in patterns
            for name in self.by_leaf.get(leaf_of(pattern.name), ())
            if pattern.namespace in ("", name.namespace)
            for short, long in [sorted((name.name.lower(), pattern.name), key=len)]
            if has_suffix(long, short)
        }
