"""The rules: what an effect on a dataset does to one of its readers.

Where they give no consequence, the reader is called unaffected. So whatever is not known must give
one, however unlikely.
"""

from collections.abc import Iterator
from typing import NamedTuple

from downriver.impact.checking.results import Certainty
from downriver.impact.effects import FAILURE, NAME_LOST, OF_SCHEMA, ROWS, Effect, Harm
from downriver.impact.reader import Reader
from downriver.impact.rechecks import Recheck
from downriver.impact.tables import NUMBERS, Family, family_of
from downriver.model.lineage import ColumnEdge, column_key
from downriver.model.roles import Role

# The rules' own rough odds, which the models start from.
CERTAIN = 1.0
LIKELY = 0.95
PLAUSIBLE = 0.75
EVEN = 0.6
UNLIKELY = 0.2
REMOTE = 0.03

OF_FAILING = {Certainty.CERTAIN: CERTAIN, Certainty.SUSPECT: EVEN}
INDIRECT = (Role.CONDITIONAL, Role.WINDOW)
ROW_VERBS = {Role.FILTER: "filters on", Role.JOIN: "joins on", Role.GROUP_BY: "groups by"}
COPIED = {
    Harm.COLUMN_GONE: "takes {} through *, and loses it",
    Harm.COLUMN_RENAMED: "takes {} through *, under its new name",
    Harm.RETYPED: "copies {}, whose type changes",
}


class Consequence(NamedTuple):
    effect: Effect
    odds: float
    why: str
    link: ColumnEdge | None = None


def consequences(effect: Effect, reader: Reader, recheck: Recheck | None) -> Iterator[Consequence]:
    """List what an effect on the reader's source does to its target."""
    source = reader.source.dataset.name
    if effect.harm is Harm.COLUMN_ADDED:
        yield from _of_new_column(effect, reader)
    elif effect.column is not None:
        used = reader.links_from(effect.column)
        yield from filter(None, (_of_column(effect, link, reader, recheck) for link in used))
        if not reader.knows_use_of(effect.column):
            yield from _without_lineage(effect, effect.column, reader)
        elif effect.harm in OF_SCHEMA and reader.sql and reader.sql.lines_up_stars:
            why = f"lines columns up by position, and may take {source}.{effect.column} through *"
            yield Consequence(ROWS, REMOTE, why)
    elif effect.harm in (Harm.GONE, Harm.FAILED):
        state = "is gone" if effect.harm is Harm.GONE else "fails"
        yield Consequence(FAILURE, CERTAIN, f"reads {source}, which {state}")
    elif effect.harm is Harm.LATE:
        yield Consequence(effect, CERTAIN, f"waits for {source}, which is late")
    else:
        yield from _of_rows(effect, reader)
    for mistake in recheck.mistakes if recheck else ():
        yield Consequence(FAILURE, OF_FAILING.get(mistake.certainty, UNLIKELY), str(mistake))


def _of_new_column(effect: Effect, reader: Reader) -> Iterator[Consequence]:
    column, sql = f"{reader.source.dataset.name}.{effect.column}", reader.sql
    starred = [link for link in reader.links if link.via_star]
    if any(link.target_column for link in starred) or (sql and sql.has_star and not reader.links):
        if reader.inserts_by_position:
            yield Consequence(FAILURE, CERTAIN, f"inserts * by position, and {column} is new")
        else:
            yield Consequence(effect, CERTAIN, f"gains {column} through *")
    elif starred or not reader.is_described or (sql and sql.has_star):
        # A column that is named is not marked as passing through `*`, though it may do that too.
        yield Consequence(effect, UNLIKELY, f"may gain {column} through *")
    if any(link.role in ROW_VERBS for link in starred):
        yield Consequence(ROWS, EVEN, f"compares whole rows, and {column} is new")


def _of_rows(effect: Effect, reader: Reader) -> Iterator[Consequence]:
    """Propagate changed rows. A lookup or a sum mostly changes only the columns made from it."""
    source, repeats = reader.source.dataset.name, effect.harm is Harm.REPEATS
    how = f"{source}, whose rows {'repeat' if repeats else 'change'}"
    if reader.is_passed_over:
        yield Consequence(effect, UNLIKELY, f"reads {how}, but states no use of its columns")
    elif repeats and reader.summarises:
        yield Consequence(ROWS, UNLIKELY, f"groups {how}")
    elif repeats or reader.leads or reader.filters_by_match or "outer" not in reader.operations:
        yield Consequence(effect, LIKELY, f"reads {how}")
    else:
        odds = EVEN if "inner" in reader.operations else UNLIKELY
        yield Consequence(effect, odds, f"reads {how}")
    if reader.leads and not (repeats and reader.summarises):
        return
    for link in reader.links:
        if link.target_column and (not repeats or link.role is Role.AGGREGATION):
            odds = UNLIKELY if repeats and _only_picks(link, reader) else LIKELY
            made = Effect(Harm.VALUES, column_key(link.target_column))
            yield Consequence(made, odds, f"makes {link.target_column} from {how}", link)
    for output in reader.made_from_rows:
        yield Consequence(Effect(Harm.VALUES, output), LIKELY, f"makes {output} from {how}")


def _without_lineage(effect: Effect, column: str, reader: Reader) -> Iterator[Consequence]:
    """Guess without column lineage: an output column of the same name is the only clue."""
    source = reader.source.dataset.name
    why = f"reads {source}, and no column lineage says whether it uses {column}"
    if (sql := reader.sql) and not sql.may_name(column):
        if sql.has_star:
            yield Consequence(effect, LIKELY, f"may take {source}.{column} through *")
        yield Consequence(ROWS, UNLIKELY, why)
    elif reader.is_passed_over or any(link.confidence is None for link in reader.links):
        yield Consequence(ROWS, UNLIKELY, why)
    elif column in reader.target.types:
        why = f"reads {source} and also has {column}, though no column lineage links them"
        if effect.harm in NAME_LOST:
            yield Consequence(FAILURE, EVEN, why)
        yield Consequence(effect, LIKELY, why)
        yield Consequence(ROWS, UNLIKELY, why)
    else:
        yield Consequence(ROWS, EVEN if reader.target.types else PLAUSIBLE, why)


def _of_column(
    effect: Effect, link: ColumnEdge, reader: Reader, recheck: Recheck | None
) -> Consequence | None:
    column = f"{reader.source.dataset.name}.{link.source_column}"
    output = column_key(link.target_column) if link.target_column else None
    if field := (effect.column or "")[len(column_key(link.source_column)) :]:
        return _of_field(effect, field, link, reader)
    # The engine's own rules replace the guess at what fails on text.
    is_checked = bool(recheck and recheck.after.types and reader.sql and reader.sql.dialect)
    if not is_checked and effect.becomes is Family.TEXT and _breaks_as_text(link, reader):
        return Consequence(FAILURE, LIKELY, f"computes with {column}, which becomes text", link)
    if failure := _failure(effect, column, link, reader):
        return failure
    if effect.harm is Harm.COLUMN_RENAMED and output and reader.inserts_by_position:
        why = f"inserts * by position, so the new name of {column} should not matter"
        return Consequence(Effect(Harm.VALUES, output), REMOTE, why, link)
    if link.role is Role.IDENTITY:
        why = COPIED.get(effect.harm, "copies {}, which changes").format(column)
        return Consequence(effect._replace(column=output), CERTAIN, why, link)
    if output:
        why = f"makes {link.target_column} from {column}, which changes"
        return Consequence(*_computed(effect, link, reader, recheck), why, link)
    if link.role in ROW_VERBS:
        why = f"{ROW_VERBS[link.role]} {column}, so any of its rows may change"
        is_harmless = effect.harm is Harm.RETYPED or reader.joins_in_vain
        return Consequence(ROWS, UNLIKELY if is_harmless else LIKELY, why, link)
    if link.role is Role.SORT:
        why = f"sorts by {column}, which matters only if it then keeps some of the rows"
        return Consequence(ROWS, UNLIKELY, why, link)
    # What is computed and then left unused must still have the right types.
    may_compute = link.operations or (reader.sql and not link.via_star)
    if effect.harm is Harm.RETYPED and may_compute and not is_checked:
        return Consequence(FAILURE, REMOTE, f"names {column}, whose type changes", link)
    return None


def _of_field(effect: Effect, field: str, link: ColumnEdge, reader: Reader) -> Consequence | None:
    """Propagate an effect on one field of a struct, where lineage names only the struct."""
    column = f"{reader.source.dataset.name}.{link.source_column}{field}"
    if link.role is Role.IDENTITY and link.target_column:
        copied = effect._replace(column=column_key(link.target_column) + field)
        return Consequence(copied, CERTAIN, f"copies {column}, which changes", link)
    if effect.harm in NAME_LOST and reader.sql and reader.sql.may_name(field):
        return Consequence(FAILURE, LIKELY, f"names {column}, which is gone", link)
    whole = Effect(Harm.VALUES, column_key(link.source_column))
    return _of_column(whole, link, reader, None)


def _computed(
    effect: Effect, link: ColumnEdge, reader: Reader, recheck: Recheck | None
) -> tuple[Effect, float]:
    """Propagate into an expression. A new type passes through, unless cast or compared."""
    output = column_key(link.target_column or "")
    values = Effect(Harm.VALUES, output)
    is_indirect = link.role in INDIRECT
    if effect.harm is not Harm.RETYPED:
        return values, EVEN if is_indirect else LIKELY
    before, after = recheck.types_of(output) if recheck else (None, None)
    if before and after and before != after:
        return Effect(Harm.RETYPED, output, family_of(after)), CERTAIN
    was = reader.source.values(column_key(link.source_column)).family
    made = reader.target.values(output).family
    if is_indirect or "count" in link.operations:
        return values, UNLIKELY
    if made is Family.TEXT and was is not made:
        # As text, 1.0 is not 1.
        return values, UNLIKELY if effect.becomes in (Family.TEXT, was) else LIKELY
    keeps_type = was is made or {was, made} <= {*NUMBERS} or Family.UNKNOWN in (was, made)
    if keeps_type and "cast" not in link.operations and not (before and after):
        return effect._replace(column=output), LIKELY
    return values, UNLIKELY


def _failure(effect: Effect, column: str, link: ColumnEdge, reader: Reader) -> Consequence | None:
    if effect.harm in NAME_LOST and not link.via_star:
        return Consequence(FAILURE, CERTAIN, f"names {column}, which is gone", link)
    if effect.harm is Harm.COLUMN_GONE and link.target_column and reader.inserts_by_position:
        return Consequence(FAILURE, CERTAIN, f"inserts * by position, and {column} is gone", link)
    return None


def _breaks_as_text(link: ColumnEdge, reader: Reader) -> bool:
    was = reader.source.values(column_key(link.source_column)).family
    if was is Family.TEXT or link.role in INDIRECT or {"cast", "count"} & {*link.operations}:
        return False
    if "arithmetic" in link.operations:
        return True
    is_number = was in NUMBERS or (was is Family.UNKNOWN and reader.sql is not None)
    return is_number and "aggregate" in link.operations and not _only_picks(link, reader)


def _only_picks(link: ColumnEdge, reader: Reader) -> bool:
    """Check whether an aggregate picks among the values, as `max` does, or adds them up."""
    if "count" in link.operations:
        return False
    if reader.sql is None:
        return "min or max" in link.operations
    name, demands = column_key(link.source_column), reader.sql.demands
    return name not in demands.summed and (name in demands.picked or not demands.summed)
