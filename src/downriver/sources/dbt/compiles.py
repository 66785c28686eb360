"""Line up two compiles of a dbt project, so that only what was edited differs between them."""

import re
from dataclasses import replace

from downriver.model.definitions import Definition, Definitions
from downriver.model.names import Name

ANY_RUN = "'1970-01-01 00:00:00'"
RELOCATED = "The two were compiled for different targets, so each model's schema is ignored."


def line_up(old: Definitions, new: Definitions) -> tuple[Definitions, Definitions, list[str]]:
    """Take out what differs only by when and where each was compiled. Also gives notes."""
    run_values = old.run_values | new.run_values
    old, new = _without(run_values, old), _without(run_values, new)
    moved = _relocated(new, old)
    return old, _as_built_before(moved, old), [] if moved is new else [RELOCATED]


def _without(run_values: frozenset[str], version: Definitions) -> Definitions:
    """Put one constant in place of the time and the id of a compile, which are no edits."""

    def steady(definition: Definition) -> Definition:
        sql = definition.sql
        for value in run_values:
            sql = sql and sql.replace(f"'{value}'", ANY_RUN)
        return replace(definition, sql=sql)

    return replace(version, definitions=tuple(map(steady, version.definitions)))


def _relocated(new: Definitions, old: Definitions) -> Definitions:
    """Name the tables as production does, if the new version was compiled for another schema."""
    was = {d.key: d for d in old.definitions if d.key and d.relation}
    shared = [(was[d.key], d) for d in new.definitions if d.key in was and d.relation]
    moved = [(o, n) for o, n in shared if o.target != n.target and _leaf(o) == _leaf(n)]
    if 2 * len(moved) <= len(shared):
        return new
    namespace = moved[0][0].target.namespace
    names = {n.target: o.target for o, n in moved}
    relations = {n.relation or "": o.relation or "" for o, n in moved}
    # A DuckDB target may have a file of its own, whose name is then in each source's too.
    databases = {(n.default_database, o.default_database) for o, n in moved}
    was_read = {table for d in old.definitions for table in d.inputs}
    for table in {table for d in new.definitions for table in d.inputs} - names.keys():
        database, _, rest = table.name.partition(".")
        for ours, theirs in databases:
            if ours == database != theirs and Name(namespace, f"{theirs}.{rest}") in was_read:
                names[table] = Name(namespace, f"{theirs}.{rest}")
                relations[_quoted(table)] = _quoted(names[table])
    pattern = re.compile(rf"(?<![\w.])(?:{'|'.join(map(re.escape, relations))})(?!\w)")

    def named(name: Name) -> Name:
        is_ours = name.namespace == moved[0][1].target.namespace
        return names.get(name) or (Name(namespace, name.name) if is_ours else name)

    definitions = (
        replace(
            d,
            target=named(d.target),
            inputs=tuple(map(named, d.inputs)),
            sql=d.sql and pattern.sub(lambda found: relations[found[0]], d.sql),
            default_database=was.get(d.key or "", d).default_database,
            default_schema=was.get(d.key or "", d).default_schema,
        )
        for d in new.definitions
    )
    schemas = {named(table): columns for table, columns in new.schemas.items()}
    return replace(new, definitions=tuple(definitions), schemas=schemas)


def _as_built_before(new: Definitions, old: Definitions) -> Definitions:
    """Ignore that an incremental model compiles otherwise where its table does not exist yet."""
    was = {d.key: d for d in old.definitions if d.key}

    def steady(now: Definition) -> Definition:
        then = was.get(now.key or "", now)
        is_same_file = then.sql != now.sql and then.checksum == now.checksum
        if is_same_file and _reads_itself(then) != _reads_itself(now):
            return replace(now, sql=then.sql or now.sql)
        return now

    return replace(new, definitions=tuple(map(steady, new.definitions)))


def _reads_itself(definition: Definition) -> bool:
    header = re.match(r"create \w+ (.*) as\n", sql := definition.sql or "")
    return header is not None and len(re.findall(rf"{re.escape(header[1])}(?!\w)", sql)) > 1


def _leaf(definition: Definition) -> str:
    return definition.target.name.rpartition(".")[2]


def _quoted(table: Name) -> str:
    return ".".join(f'"{part}"' for part in table.name.split("."))
