"""Recording jobs, datasets and their names, and merging datasets that symlinks join."""

from collections.abc import Iterable, Sequence
from functools import cache

import msgspec
from sqlalchemy import Connection, bindparam, exists, select

from downriver.lineage.facts import TELLING, Fact, FactWriter
from downriver.model.events import Event, Facets
from downriver.model.facets import LegacyParent, Parent, Reference, Symlinks, read_facet
from downriver.model.names import FILE_SYSTEMS, Identities, Name, dataset_id, job_id, scheme_of
from downriver.model.names import leaf_of as leaf_of
from downriver.model.times import EPOCH
from downriver.store.graph_tables import accesses, datasets, jobs, names, symlinks
from downriver.store.queries import chunks, execute_many, insert_new, select_in, upsert

LINKS = select(symlinks)
DATASETS = select(datasets)
MOVE = datasets.update().where(datasets.c.id == bindparam("member"))


class Registry:
    """Lives for one transaction."""

    def __init__(self, connection: Connection, identities: Identities) -> None:
        self._connection = connection
        self.identities = identities
        self.dataset_id = cache(lambda name: dataset_id(identities.of(name).name))
        self.job_id = cache(lambda name: job_id(identities.mapped(name)))

    def record(self, events: Sequence[Event]) -> set[str]:
        """Note what the events say of jobs and datasets. Gives the datasets that were merged."""
        facts = FactWriter()
        job_names: set[Name] = set()
        dataset_names: set[Name] = set()
        stated_links: dict[tuple[Name, bytes], Facets] = {}
        for event in reversed(events):
            if event.job:
                job_names.update(self._note_job(event, event.job, facts))
            for dataset in event.datasets:
                name, facets = Name(dataset.namespace, dataset.name), dataset.all_facets
                dataset_names.add(name)
                if not TELLING.isdisjoint(facets):
                    facts.note(self.dataset_id(name), facets, event.time)
                if Symlinks.key in facets:
                    stated_links[name, msgspec.json.encode(facets[Symlinks.key])] = facets
        links = {
            (name, _name(link), (link.type or "").upper() == "TABLE")
            for (name, _), facets in stated_links.items()
            for link in (read_facet(facets, Symlinks) or Symlinks()).identifiers or ()
            if link.name
        }
        for table in {target for _, target, names_a_table in links if names_a_table}:
            facts.state(self.dataset_id(table), Fact.TYPE, "TABLE", EPOCH)
        facts.write(self._connection)
        # A run's signature keeps only its latest partitions, but all stay among the aliases.
        self.add_names((n for n in dataset_names if self.identities.of(n).is_part), pinned=True)
        rows = [{"id": self.job_id(n), **_spelled(self.identities.mapped(n))} for n in job_names]
        insert_new(self._connection, jobs, rows)
        return self._link(links)

    def _note_job(self, event: Event, job: Name, facts: FactWriter) -> list[Name]:
        if not TELLING.isdisjoint(event.job_facets):
            facts.note(self.job_id(job), event.job_facets, event.time)
        parent = read_facet(event.run_facets, Parent) or read_facet(event.run_facets, LegacyParent)
        if parent is None or _name(parent.job) == job:
            return [job]
        pipeline = _name(parent.job)
        facts.state(self.job_id(job), Fact.PARENT, self.job_id(pipeline), event.time)
        if parent.root is None or (root := _name(parent.root.job)) in (job, pipeline):
            return [job, pipeline]
        # The root may be further up, so the pipeline's own word on its parent beats this.
        facts.state(self.job_id(pipeline), Fact.PARENT, self.job_id(root), EPOCH)
        return [job, pipeline, root]

    def add_names(self, spellings: Iterable[Name], *, pinned: bool = False) -> None:
        name_rows, dataset_rows = [], {}
        for name in set(spellings):
            identity, key = self.identities.of(name).name, self.dataset_id(name)
            name_rows.append(
                {"id": dataset_id(name), "dataset_id": key, "pinned": pinned, **_spelled(name)}
            )
            dataset_rows[key] = {"id": key, "node_id": key, **_spelled(identity)}
        (upsert if pinned else insert_new)(self._connection, names, name_rows)
        insert_new(self._connection, datasets, list(dataset_rows.values()))

    def remove_unused(self, name_ids: Iterable[str], dataset_ids: Iterable[str]) -> None:
        """A name that only a superseded view of a run held must not depend on arrival order."""
        in_use = names.c.pinned | exists().where(accesses.c.name_id == names.c.id)
        for chunk in chunks(name_ids):
            self._connection.execute(names.delete().where(names.c.id.in_(chunk), ~in_use))
        is_named = exists().where(names.c.dataset_id == datasets.c.id)
        for chunk in chunks(dataset_ids):
            self._connection.execute(datasets.delete().where(datasets.c.id.in_(chunk), ~is_named))

    def _link(self, links: set[tuple[Name, Name, bool]]) -> set[str]:
        rows = {
            (dataset_id(source), dataset_id(target), names_a_table): {
                "source_name_id": dataset_id(source),
                "target_name_id": dataset_id(target),
                "source_id": self.dataset_id(source),
                "target_id": self.dataset_id(target),
                "names_a_table": names_a_table,
            }
            for source, target, names_a_table in links
        }
        sources = {key[0] for key in rows}
        for known in select_in(self._connection, LINKS, symlinks.c.source_name_id, sources):
            rows.pop((known.source_name_id, known.target_name_id, known.names_a_table), None)
        if not rows:
            return set()
        self.add_names((name for link in links for name in link[:2]), pinned=True)
        insert_new(self._connection, symlinks, list(rows.values()))
        merged: set[str] = set()
        for row in rows.values():
            if row["source_id"] not in merged:
                merged |= self._merge(str(row["source_id"]))
        return merged

    def _merge(self, start: str) -> set[str]:
        """Make one node of all that symlinks join to `start`, under the name people would use."""
        members, tables, frontier = {start}, set(), {start}
        while frontier:
            found = [
                row
                for end in (symlinks.c.source_id, symlinks.c.target_id)
                for row in select_in(self._connection, LINKS, end, frontier)
            ]
            tables |= {row.target_id for row in found if row.names_a_table}
            frontier = {end for row in found for end in (row.source_id, row.target_id)} - members
            members |= frontier
        best = min(
            select_in(self._connection, DATASETS, datasets.c.id, members),
            key=lambda row: (
                row.id not in tables,
                scheme_of(row.namespace) in FILE_SYSTEMS,
                row.namespace,
                row.name,
            ),
        )
        execute_many(self._connection, MOVE, [{"member": m, "node_id": best.id} for m in members])
        return members


def _name(reference: Reference) -> Name:
    return Name(reference.namespace, reference.name)


def _spelled(name: Name) -> dict[str, str]:
    return {
        "namespace": name.namespace,
        "name": name.name,
        "leaf": leaf_of(name.name),
        "lowered": name.name.lower(),
    }
