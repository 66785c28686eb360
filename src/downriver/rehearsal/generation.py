"""Drawing changes of every kind at random, and playing them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle
from random import Random

import msgspec

from downriver.model.changes import Change, ChangeKind, Outcome
from downriver.model.errors import InputError
from downriver.model.rehearsals import RehearsedChange
from downriver.model.reports import Progress
from downriver.rehearsal.faults import clock_of
from downriver.rehearsal.rewrites import rewritten
from downriver.rehearsal.stage import Stage

DRAWS_PER_TURN = 25
FRACTIONS = (0.05, 0.3, 0.6)
FACTORS = (0.01, 100, 1000)
NUMBER = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\([\d, ]+\)")
# Edits of logic are the commonest changes, and the most varied.
KINDS = (*ChangeKind, ChangeKind.LOGIC)


def play_many(
    stage: Stage, count: int, seed: int, progress: Progress | None = None
) -> list[RehearsedChange]:
    """The kinds take turns. Fewer than `count` where the pipeline is too small to offer as many."""
    played = []
    for rehearsed in _distinct_changes(stage, Random(seed)):
        played.append(rehearsed)
        if progress:
            progress("Rehearsing changes", len(played), count)
        if len(played) >= count:
            break
    return without_unstable(stage, played)


def without_unstable(stage: Stage, played: list[RehearsedChange]) -> list[RehearsedChange]:
    known = set(stage.set_aside)
    stage.find_unstable()
    late = stage.set_aside.keys() - known
    return [_without(one, late) for one in played]


def _without(one: RehearsedChange, unstable: set[str]) -> RehearsedChange:
    """A failure stands, since it does not rest on comparing contents."""
    doubted = [name for name in one.outcomes if name in unstable]
    doubted = [name for name in doubted if one.outcomes[name] is not Outcome.FAILS]
    return msgspec.structs.replace(
        one,
        outcomes={name: outcome for name, outcome in one.outcomes.items() if name not in doubted},
        details={name: detail for name, detail in one.details.items() if name not in doubted},
        not_compared=(*one.not_compared, *doubted),
    )


def _distinct_changes(stage: Stage, random: Random) -> Iterator[RehearsedChange]:
    tables = [
        name
        for name in sorted(stage.tables)
        if any(map(stage.can_run, stage.descendants(name))) and stage.tables[name].rows
    ]
    drawn: set[Change] = set()
    idle_turns = 0
    for kind in cycle(KINDS if tables else ()):
        idle_turns += 1
        for _ in range(DRAWS_PER_TURN):
            change = _draw(kind, random.choice(tables), stage, random)
            if change and change not in drawn:
                drawn.add(change)
                with suppress(InputError):
                    yield stage.play(change, random.randrange(2**31))
                    idle_turns = 0
                    break
        if idle_turns >= len(KINDS):
            return


def _draw(kind: ChangeKind, table: str, stage: Stage, random: Random) -> Change | None:
    contents = stage.tables[table]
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
        case ChangeKind.LATE if clock_of(contents):
            return Change(kind, table)
        case ChangeKind.LOGIC if stage.can_run(table):
            sql = rewritten(stage.definitions[table].sql or "", random)
            return Change(kind, table, sql=sql) if sql else None
    return None
