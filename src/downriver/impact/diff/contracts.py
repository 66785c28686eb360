"""Hold a query's result to its table's contract, and a contract to its earlier version."""

from collections.abc import Iterable

from downriver.impact.checking.binder import duckdb_type
from downriver.impact.checking.results import Kind, TableSchema
from downriver.impact.checking.types import kind_of, parsed_type
from downriver.impact.diff.canonical import CanonicalQuery
from downriver.model.changes import Edit, EditKind
from downriver.model.definitions import Definition
from downriver.model.formatting import format_list


def breaches(
    old: Definition | None,
    new: Definition,
    before: CanonicalQuery | None,
    after: CanonicalQuery,
    schema: TableSchema,
    edits: Iterable[Edit],
) -> tuple[list[str], list[str]]:
    """List how a result breaks its contract, and the columns whose types are in doubt."""
    promised = new.build.contract.types if new.build.contract else {}
    # The old version was built, so it kept the contract that it had.
    kept = old.build.contract.types if old and old.build.contract else {}
    changed = {e.column for e in edits if e.kind in (EditKind.EXPRESSION, EditKind.RETYPED)}
    top = {column.partition(".")[0] for column in promised}
    missing = [c for c in sorted(top) if lacks(after, c)]
    missing = [c for c in missing if not (c in kept and before and lacks(before, c))]
    extra = [c for c in after.columns if c not in top and c.isidentifier()]
    extra = [c for c in extra if not (kept and before and c in before.columns and c not in kept)]
    faults = [f"its contract has {format_list(missing)}, which its query lacks"] if missing else []
    faults += [f"its query has {format_list(extra)}, which its contract lacks"] if extra else []
    is_followed = bool(new.sql and not new.gaps) or (old and old.checksum == new.checksum)
    doubts = []
    for column, declared in promised.items():
        is_as_before = column in kept and column not in changed and is_followed
        if not declared or column in missing or (is_as_before and kept[column] == declared):
            continue
        actual = kept[column] if is_as_before else type_of(schema, column)
        match is_same_type(actual, declared, new.dialect):
            case False:
                faults.append(f"{column} is {actual}, and its contract says {declared}")
            case None:
                doubts.append(column)
    return faults, doubts


def lost_its_cast(column: str, before: CanonicalQuery | None, after: CanonicalQuery) -> bool:
    was, now = before and before.columns.get(column), after.columns.get(column)
    return bool(was and was.uncast and now and not now.uncast)


def breaking_changes(old: Definition, new: Definition) -> list[str]:
    """List what a contract no longer promises."""
    if not (was := old.build.contract):
        return []
    if not (now := new.build.contract):
        return ["is no longer enforced"]
    changes = [f"loses {column}" for column in was.types if column not in now.types]
    changes += [
        f"changes the type of {column}"
        for column, type_ in now.types.items()
        if is_same_type(was.types.get(column), type_, new.dialect) is False
    ]
    lost = {kind for kind, _ in was.constraints - now.constraints}
    return changes + [f"loses a {kind} constraint" for kind in sorted(lost)]


def type_of(schema: TableSchema, column: str) -> str | None:
    return next((type_ for name, type_ in schema.types.items() if name.lower() == column), None)


def is_same_type(one: str | None, other: str | None, dialect: str | None) -> bool | None:
    """Tell whether dbt takes two types, or families of types, for the same. None if not known."""
    if not (one and other):
        return None
    kinds = {kind_of(name, dialect or "") for name in (one, other)}
    if len(kinds) > 1 and None not in kinds:
        return False
    if isinstance(one, Kind) or isinstance(other, Kind):
        return None
    if dialect == "duckdb" and all(exact := [duckdb_type(name) for name in (one, other)]):
        return exact[0] == exact[1]
    first, second = (parsed_type(name, dialect or "") for name in (one, other))
    if one.lower() == other.lower() or (first and second and first.this == second.this):
        return True
    # Other adapters compare types as their drivers report them, which may be by family alone.
    is_plain = first and second and kinds in ({Kind.NUMBER}, {Kind.DATE})
    return False if dialect == "postgres" and is_plain else None


def lacks(table: CanonicalQuery, column: str) -> bool:
    """Tell whether a table certainly has no such column."""
    if column in table.columns or table.is_partial:
        return False
    is_excluded = all(column in star.excluded for star in table.stars)
    return bool(table.columns or table.stars) and is_excluded
