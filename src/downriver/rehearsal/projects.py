"""Rehearse changes to a dbt project or a folder of SQL: those given, or some drawn at random."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from random import Random

import msgspec
import sqlglot
from sqlglot import exp

from downriver.lineage.search import suggest
from downriver.model.changes import Change, ChangeKind, Rehearsal, RehearsedChange
from downriver.model.definitions import Definition
from downriver.model.errors import AmbiguousNameError, InputError, UnknownNameError
from downriver.model.lineage import DatasetKind
from downriver.model.names import has_suffix
from downriver.model.reports import Problem, Progress
from downriver.plugins.sources import ReadOptions
from downriver.rehearsal.pipeline import Pipeline, date_column_of
from downriver.rehearsal.scratch import catalog_of, database_in, folder_of, scratch_copy
from downriver.sources.dbt.formats import is_dbt_project
from downriver.sources.versions import read_definitions

MAX_DRAWS = 25
FRACTIONS = (0.05, 0.3, 0.6)
FACTORS = (0.01, 100, 1000)
NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
# Edits of logic are the commonest changes, and the most varied.
KINDS = (*ChangeKind, ChangeKind.LOGIC)
REWORKINGS = ("round(:x)", "abs(:x)", "coalesce(:x, 0)", "(:x) * 1.1", "upper(:x)", "trim(:x)")
SWAPS: dict[type[exp.Expr], type[exp.Expr]] = {
    exp.Sum: exp.Avg,
    exp.Avg: exp.Median,
    exp.Max: exp.Min,
    exp.Min: exp.Max,
    exp.GT: exp.GTE,
    exp.GTE: exp.GT,
    exp.LT: exp.LTE,
    exp.LTE: exp.LT,
    exp.Add: exp.Sub,
    exp.Sub: exp.Add,
    exp.Upper: exp.Lower,
    exp.Lower: exp.Upper,
}


def rehearse(
    project: str,
    database: Path | None,
    changes: Sequence[Change] | int,
    seed: int,
    progress: Progress | None,
) -> Rehearsal:
    """Rehearse these changes, or this many drawn at random."""
    read = read_definitions(project, ReadOptions(dialect="duckdb"))
    definitions = _runnable(project, read.definitions)
    folder = folder_of(project)
    database = database or database_in(folder, catalog_of(definitions))
    with scratch_copy(database, definitions, folder) as scratch:
        pipeline = Pipeline(scratch, definitions)
        if not any(map(pipeline.can_run, pipeline.definitions)):
            why = "".join(f". {table} {why}" for table, why in list(pipeline.set_aside.items())[:1])
            advice = "" if database else ". Name the database that it reads with --database"
            raise InputError(f"{project}: nothing in it runs{why}{advice}")
        if isinstance(changes, int):
            done = rehearse_random(pipeline, changes, seed, progress)
        else:
            exact = [_with_exact_names(change, pipeline) for change in changes]
            done = pipeline.without_unstable([pipeline.rehearse(change, seed) for change in exact])
    set_aside = [Problem(*item) for item in sorted(pipeline.set_aside.items())]
    return Rehearsal(tuple(done), (*read.problems, *set_aside))


def _runnable(project: str, definitions: Sequence[Definition]) -> list[Definition]:
    """Choose what to run. Seeds and snapshots stay as the database has them."""
    snapshots = [d for d in definitions if (d.key or "").startswith("snapshot.")]
    tables = [d for d in definitions if d.kind is DatasetKind.TABLE]
    tables = [d for d in tables if not d.key or d.key.startswith("model.")]
    is_compiled = not is_dbt_project(project) or any(d.key for d in tables)
    if not is_compiled or not any(d.sql for d in tables):
        advice = ": run `dbt compile` first" if not is_compiled or tables else ""
        raise InputError(f"{project} holds no SQL that can be run{advice}")
    if others := {d.dialect for d in tables if d.sql} - {"duckdb"}:
        raise InputError(f"{project} is compiled for {others.pop()}: only DuckDB is rehearsed")
    return [replace(d, sql=None) if d.branches or d in snapshots else d for d in tables + snapshots]


def _with_exact_names(change: Change, pipeline: Pipeline) -> Change:
    name, column, known = change.dataset, change.column, pipeline.tables
    table, dot, last = name.rpartition(".")
    if column is None and dot and not _named(name, known) and _named(table, known):
        name, column = table, last
    if len(tables := _named(name, known)) > 1:
        raise AmbiguousNameError(f"{name!r} could be any of {', '.join(tables)}")
    if not tables:
        raise UnknownNameError(f"no table that runs is named {name!r}{suggest(name, known)}")
    columns = {exact.lower(): exact for exact in pipeline.tables[tables[0]].columns}
    if column and column.lower() not in columns:
        raise UnknownNameError(f"{tables[0]} has no column {column!r}{suggest(column, columns)}")
    taken = columns.keys() - {column.lower()} if column else set()
    if change.kind is ChangeKind.RENAME and (change.to or "").lower() in taken:
        raise InputError(f"{tables[0]} has a column {change.to!r} already")
    if change.kind is ChangeKind.LOGIC and not change.sql:
        raise InputError("to rehearse a change of logic, give the new SQL with --sql FILE")
    column = column and columns[column.lower()]
    return msgspec.structs.replace(change, dataset=tables[0], column=column)


def _named(name: str, known: Iterable[str]) -> list[str]:
    tables = [table for table in sorted(known) if has_suffix(table.lower(), name.lower())]
    return [table for table in tables if table.lower() == name.lower()] or tables


def rehearse_random(
    pipeline: Pipeline, count: int, seed: int, progress: Progress | None = None
) -> list[RehearsedChange]:
    """Rehearse `count` changes, each kind in turn. A small pipeline may offer fewer."""
    done = []
    for rehearsed in islice(_distinct_changes(pipeline, Random(seed)), max(count, 1)):
        done.append(rehearsed)
        if progress:
            progress("Rehearsing changes", len(done), count)
    return pipeline.without_unstable(done)


def _distinct_changes(pipeline: Pipeline, random: Random) -> Iterator[RehearsedChange]:
    filled = sorted(name for name, contents in pipeline.tables.items() if contents.rows)
    tables = [name for name in filled if any(map(pipeline.can_run, pipeline.descendants(name)))]
    drawn: set[Change] = set()
    idle_turns = 0
    for kind in cycle(KINDS if tables else ()):
        idle_turns += 1
        for _ in range(MAX_DRAWS):
            change = _draw(kind, random.choice(tables), pipeline, random)
            if change and change not in drawn:
                drawn.add(change)
                with suppress(InputError):
                    yield pipeline.rehearse(change, random.randrange(2**31))
                    idle_turns = 0
                    break
        if idle_turns >= len(KINDS):
            return


def _draw(kind: ChangeKind, table: str, pipeline: Pipeline, random: Random) -> Change | None:
    contents = pipeline.tables[table]
    column, type_ = random.choice(list(contents.columns.items()))
    is_number = NUMBER.fullmatch(type_)
    match kind:
        case ChangeKind.DROP:
            return Change(kind, table, column)
        case ChangeKind.RENAME:
            return Change(kind, table, column, to=f"{column}_renamed")
        case ChangeKind.RETYPE if type_ != "VARCHAR":
            others = ["DOUBLE", "BIGINT"] if is_number else ["TIMESTAMP"] * (type_ == "DATE")
            types = [other for other in ("VARCHAR", "VARCHAR", *others) if other != type_]
            return Change(kind, table, column, to=random.choice(types))
        case ChangeKind.NULLS:
            return Change(kind, table, column, fraction=random.choice(FRACTIONS))
        case ChangeKind.RESCALE if is_number:
            return Change(kind, table, column, factor=random.choice(FACTORS))
        case ChangeKind.DUPLICATE_ROWS | ChangeKind.LOSE_ROWS:
            return Change(kind, table, fraction=random.choice(FRACTIONS))
        case ChangeKind.LATE if date_column_of(contents):
            return Change(kind, table)
        case ChangeKind.LOGIC if pipeline.can_run(table):
            sql = _rewritten(pipeline.definitions[table].sql or "", random)
            return Change(kind, table, sql=sql) if sql else None
    return None


def _rewritten(sql: str, random: Random) -> str | None:
    """Make one random edit of SQL, which may well not run. None if it does not apply."""
    try:
        trees = [tree for tree in sqlglot.parse(sql, "duckdb") if tree]
        queries = [tree for tree in trees if tree.find(exp.Select)]
        random.choice(REWRITES)(random.choice(queries), random)
    except (sqlglot.errors.SqlglotError, IndexError, RecursionError):
        return None
    return ";\n".join(tree.sql("duckdb", pretty=True, comments=False) for tree in trees)


def _outputs(tree: exp.Expr) -> Sequence[exp.Expr]:
    return [o for select in tree.find_all(exp.Select) for o in select.expressions if not o.is_star]


def _tune_a_number(tree: exp.Expr, random: Random) -> None:
    numbers = [n for n in tree.find_all(exp.Literal) if n.is_number]
    old = random.choice([n for n in numbers if not isinstance(n.parent, exp.Group | exp.Ordered)])
    tuned = int(old.name) * 2 + 1 if old.is_int else round(float(old.name) * 1.25 + 0.01, 4)
    old.replace(exp.Literal.number(tuned))


def _swap_an_operation(tree: exp.Expr, random: Random) -> None:
    node = random.choice(list(tree.find_all(*SWAPS)))
    operands = {key: node.args[key] for key in ("this", "expression") if key in node.args}
    node.replace(SWAPS[type(node)](**operands))


def _rework_an_output(tree: exp.Expr, random: Random) -> None:
    output = random.choice(_outputs(tree))
    form = random.choice(REWORKINGS)
    value = exp.replace_placeholders(sqlglot.parse_one(form, "duckdb"), x=output.unalias().copy())
    output.replace(exp.alias_(value, output.output_name or "reworked"))


def _add_a_filter(tree: exp.Expr, random: Random) -> None:
    column = random.choice([c for output in _outputs(tree) for c in output.find_all(exp.Column)])
    form = random.choice([":x IS NOT NULL", ":x > 0", ":x > 100", "hash(:x) % 10 <> 0"])
    condition = exp.replace_placeholders(sqlglot.parse_one(form, "duckdb"), x=column.copy())
    if select := column.parent_select:
        select.where(condition, copy=False)


def _remove_a_filter(tree: exp.Expr, random: Random) -> None:
    clauses = tree.find_all(exp.Where, exp.Having, exp.Qualify)
    # A subquery's filter may be its join, without which it could grow enormous.
    simple = [c for c in clauses if len({column.table for column in c.find_all(exp.Column)}) < 2]
    random.choice(simple).pop()


def _change_a_join(tree: exp.Expr, random: Random) -> None:
    join = random.choice(list(tree.find_all(exp.Join)))
    join.set("side", None if join.side else "LEFT")
    join.set("kind", None)


def _add_an_output(tree: exp.Expr, random: Random) -> None:
    output = random.choice(_outputs(tree))
    if select := output.parent_select:
        select.select(exp.alias_(output.unalias().copy().is_(exp.null()), "is_missing"), copy=False)


def _remove_an_output(tree: exp.Expr, random: Random) -> None:
    random.choice(_outputs(tree)).pop()


def _rename_an_output(tree: exp.Expr, random: Random) -> None:
    output = random.choice(_outputs(tree))
    output.replace(exp.alias_(output.unalias().copy(), f"new_{output.output_name}"))


def _wrap_in_a_subquery(tree: exp.Expr, random: Random) -> None:
    select = random.choice(list(tree.find_all(exp.Select)))
    select.replace(exp.select("*").from_(select.copy().subquery("tidied")))


REWRITES: tuple[Callable[[exp.Expr, Random], None], ...] = (
    _tune_a_number,
    _swap_an_operation,
    _rework_an_output,
    _add_a_filter,
    _remove_a_filter,
    _change_a_join,
    _add_an_output,
    _remove_an_output,
    _rename_an_output,
    _wrap_in_a_subquery,
)
