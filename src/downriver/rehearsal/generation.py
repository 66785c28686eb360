"""Draw changes of every kind at random, including small edits of SQL, and rehearse them."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import cycle
from random import Random
from typing import TypeVar

import sqlglot
from sqlglot import exp

from downriver.model.changes import Change, ChangeKind, RehearsedChange
from downriver.model.errors import InputError
from downriver.model.reports import Progress
from downriver.rehearsal.pipeline import Pipeline, date_column_of

Node = TypeVar("Node", bound=exp.Expr)

MAX_DRAWS = 25
FRACTIONS = (0.05, 0.3, 0.6)
FACTORS = (0.01, 100, 1000)
NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
# Edits of logic are the commonest changes, and the most varied.
KINDS = (*ChangeKind, ChangeKind.LOGIC)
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


def rehearse_random(
    pipeline: Pipeline, count: int, seed: int, progress: Progress | None = None
) -> list[RehearsedChange]:
    """Rehearse `count` changes, each kind in turn. A small pipeline may offer fewer."""
    done = []
    for rehearsed in _distinct_changes(pipeline, Random(seed)):
        done.append(rehearsed)
        if progress:
            progress("Rehearsing changes", len(done), count)
        if len(done) >= count:
            break
    return pipeline.without_unstable(done)


def _distinct_changes(pipeline: Pipeline, random: Random) -> Iterator[RehearsedChange]:
    tables = [
        name
        for name in sorted(pipeline.tables)
        if any(map(pipeline.can_run, pipeline.descendants(name))) and pipeline.tables[name].rows
    ]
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
            to = random.choice(
                [other for other in ("VARCHAR", "VARCHAR", *others) if other != type_]
            )
            return Change(kind, table, column, to=to)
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


def _any(tree: exp.Expr, random: Random, *types: type[Node]) -> Node:
    return random.choice(list(tree.find_all(*types)))


def _outputs(tree: exp.Expr) -> Sequence[exp.Expr]:
    return [o for select in tree.find_all(exp.Select) for o in select.expressions if not o.is_star]


def _tune_a_number(tree: exp.Expr, random: Random) -> None:
    numbers = [n for n in tree.find_all(exp.Literal) if n.is_number]
    number = random.choice(
        [n for n in numbers if not isinstance(n.parent, exp.Group | exp.Ordered)]
    )
    tuned = (
        int(number.name) * 2 + 1 if number.is_int else round(float(number.name) * 1.25 + 0.01, 4)
    )
    number.replace(exp.Literal.number(tuned))


def _swap_an_operation(tree: exp.Expr, random: Random) -> None:
    node = _any(tree, random, *SWAPS)
    node.replace(
        SWAPS[type(node)](
            **{key: node.args[key] for key in ("this", "expression") if key in node.args}
        )
    )


def _rework_an_output(tree: exp.Expr, random: Random) -> None:
    output = random.choice(_outputs(tree))
    form = random.choice(
        ["round(:x)", "abs(:x)", "coalesce(:x, 0)", "(:x) * 1.1", "upper(:x)", "trim(:x)"]
    )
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
    join = _any(tree, random, exp.Join)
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
    select = _any(tree, random, exp.Select)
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
