"""Rename the tables of a compile for one dbt target to those of a compile for another."""

import re
from dataclasses import replace

from downriver.model.definitions import Compile, Definition, Definitions
from downriver.model.lineage import grouped
from downriver.model.names import Name, leaf_of
from downriver.model.reports import Problem

NAMING = "a macro that names tables is edited, so where they will be built is not known"


def relocated(new: Definitions, old: Definitions, now: Compile, then: Compile) -> Definitions:
    """Name the tables as the old version does, where only the target has moved them."""
    was = {one.key: one for one in old.definitions if one.relation and one.template}
    shared = [(was[one.key], one) for one in new.definitions if one.key in was and one.relation]
    moved = [(o, n) for o, n in shared if o.target != n.target and _placement(o) == _placement(n)]
    is_renaming = now.naming != then.naming
    if not moved or (is_renaming and 2 * len(moved) <= len(shared)):
        return new
    names = {n.target: o.target for o, n in moved}
    relations = {n.relation or "": o.relation or "" for o, n in moved}
    # A table that is new or renamed goes where the others of its schema do, if they stay together.
    homes = grouped((_place(n.target), o) for o, n in moved)
    taken = {one.target for one in old.definitions}
    for one in (one for one in new.definitions if one.relation and one.target not in names):
        beside = homes.get(_place(one.target), [])
        if len({_place(other.target) for other in beside}) == 1:
            home = Name(beside[0].target.namespace, _beside(beside[0].target.name, one.target.name))
            if home not in taken:
                names[one.target] = home
                relations[one.relation or ""] = _beside(beside[0].relation, one.relation)
    places = {(_place(n.target), _place(o.target)) for o, n in moved}
    places |= {(ours.partition(".")[0], theirs.partition(".")[0]) for ours, theirs in places}
    for key in now.sources.keys() & then.sources.keys():
        ours, theirs = now.sources[key], then.sources[key]
        # A DuckDB target may have a file of its own, whose name is then in each source's too.
        follows = any(ours.table.name.replace(a, b, 1) == theirs.table.name for a, b in places)
        is_same = ours.place == theirs.place != "" and _leaves(ours.table, theirs.table)
        if (follows or is_same) and ours.relation and theirs.relation:
            names[ours.table], relations[ours.relation] = theirs.table, theirs.relation
    pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, relations))})(?!\w)")
    namespaces = {n.target.namespace: o.target.namespace for o, n in moved}

    def named(name: Name) -> Name:
        return names.get(name) or Name(namespaces.get(name.namespace, name.namespace), name.name)

    def spelled(sql: str) -> str:
        return pattern.sub(lambda found: relations[found[0]], sql)

    def in_place(one: Definition) -> Definition:
        beside = homes.get(_place(one.target), [one])[0]
        before = was.get(one.key, beside) if one.target in names else one
        needs = tuple(n._replace(table=n.table and named(n.table)) for n in one.build.needs)
        hooks = {name: sql and spelled(sql) for name, sql in one.build.hooks.items()}
        check = one.check and replace(one.check, table=one.check.table and named(one.check.table))
        if check and (test := check.unit_test):
            given = {named(table): rows for table, rows in test.given.items()}
            check = replace(check, unit_test=replace(test, given=given))
        return replace(
            one,
            target=named(one.target),
            inputs=tuple(sorted(map(named, one.inputs))),
            sql=one.sql and spelled(one.sql),
            branches={when: spelled(sql) for when, sql in one.branches.items()},
            default_database=before.default_database,
            default_schema=before.default_schema,
            build=replace(one.build, needs=needs, hooks=hooks),
            check=check,
        )

    problems = [Problem(str(new.manifest or "macros"), NAMING)] if is_renaming else []
    return replace(
        new,
        definitions=tuple(map(in_place, new.definitions)),
        sources=frozenset(map(named, new.sources)),
        schemas={named(table): columns for table, columns in new.schemas.items()},
        problems=(*new.problems, *problems),
    )


def _placement(definition: Definition) -> str | None:
    return definition.template.placement if definition.template else None


def _place(table: Name) -> str:
    return table.name.rpartition(".")[0]


def _beside(other: str | None, name: str | None) -> str:
    """Put a name's last part in another's schema."""
    return f"{(other or '').rpartition('.')[0]}.{(name or '').rpartition('.')[2]}"


def _leaves(one: Name, other: Name) -> bool:
    return leaf_of(one.name) == leaf_of(other.name)
