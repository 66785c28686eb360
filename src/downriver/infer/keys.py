"""Find the primary and foreign keys of one database."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations, islice, product, takewhile
from typing import NamedTuple

import numpy as np
import pandas as pd

from downriver.infer import names
from downriver.infer.candidates import SKETCH_SIZE, WEIGHTS, Features, Labels, ValueIndex
from downriver.infer.tables import NULL, Column, Field, Ints, Keys, Kind, Table, combined

Key = tuple[Column, ...]

# Primary keys.
MAX_COLUMNS = 5
COLUMNS_TO_COMBINE = 7
FIRST_ROWS = 2_000
MAX_CODE_LENGTH = 12
MAX_KEY_LENGTH = 64
COST_OF_A_COLUMN = 0.8
MAX_COST = 9.0
# Foreign keys of several columns.
MIN_COMPOSITE_CONTAINMENT = 0.98
MIN_COVERAGE = 0.1
MIN_BITS = 20
MAX_COMPOSITE_PARENTS = 6
MAX_TRIES = 24
ROWS_TO_TRY = 500
# Foreign keys of one column.
MIN_CONTAINMENT = 0.85
MAX_PARENTS = 40
MIN_PROBABILITY = 0.05
LIKELY = 0.5
WELL_NAMED = 0.7


class Reference(NamedTuple):
    """A foreign key, declared or inferred."""

    child: Table
    columns: Key
    parent: Table
    key: Key
    confidence: float
    is_likely: bool = True
    """One that is not goes unreported, but is still tried as a join: rows may prove it."""
    declared: bool = False


def find_keys(tables: Sequence[Table]) -> tuple[dict[Table, Key], list[Reference]]:
    narrow = {table: primary_key(table) for table in tables}
    references = _foreign_keys(tables, narrow)
    keys = _widened(narrow, references)
    is_outdated = any(keys[r.parent] != narrow[r.parent] for r in references)
    return keys, _foreign_keys(tables, keys) if is_outdated else references


def primary_key(table: Table) -> Key:
    """Choose, of the smallest unique sets of columns, the one most like a key.

    Many sets are unique by accident. A key comes first in its table, and is made of ids and codes
    rather than of amounts and prose.
    """
    if declared := table.named(table.declared.primary_key):
        return declared
    costs = {
        column: _cost(table, column, place)
        for place, column in enumerate(table.columns)
        if 0 < column.filled == table.rows - column.blanks and column.width <= MAX_KEY_LENGTH
    }
    repeating = sorted((c for c in costs if not c.is_unique), key=costs.__getitem__)
    parts = [column for column in costs if column in repeating[:COLUMNS_TO_COMBINE]]
    keys: list[Key] = [(column,) for column in costs if column.is_unique]
    for size in range(2, MAX_COLUMNS + 1):
        keys += combinations(parts, size)

    def cost(key: Key) -> float:
        # In a key of several columns, only the gaps between them count against their places.
        saved = sum(_cost_of_place(place) for place in range(len(key)))
        return sum(costs[column] for column in key) - saved + COST_OF_A_COLUMN * (len(key) - 1)

    ranked = (key for key in sorted(keys, key=cost) if cost(key) <= MAX_COST)
    return next((key for key in ranked if is_unique(key)), ())


def _cost(table: Table, column: Column, place: int) -> float:
    if column.kind is Kind.NUMBER:
        cost = 0.0 if column.is_whole else 6.0
    elif column.kind is Kind.TIME:
        cost = 0.0
    else:
        cost = 0.3 if column.width <= MAX_CODE_LENGTH else 1.0
    if not names.is_like_a_key(column.name):
        cost += 1.2
    elif column.is_unique and names.stem(column.name) in ("", names.subject(table.name)):
        cost -= 1.0
    return cost + _cost_of_place(place)


def _cost_of_place(place: int) -> float:
    return float(min(place, 12) ** 0.6 * 1.3)


def is_unique(key: Key) -> bool:
    if len(key) == 1:
        return key[0].is_unique
    if math.prod(column.distinct for column in key) < key[0].rows:
        return False
    stages = (slice(min(FIRST_ROWS, key[0].rows)), slice(-1))
    return all(pd.Index(combined([c.keys_at(rows) for c in key])).is_unique for rows in stages)


def _composite_references(tables: Sequence[Table], keys: Mapping[Table, Key]) -> list[Reference]:
    """Find keys of several columns, by the most varied column of the parent's key."""
    leads = {max(key, key=lambda column: column.distinct) for key in keys.values() if len(key) > 1}
    fields = [Field(t, c) for t in tables for c in t.columns if c.distinct]
    holders = np.flatnonzero([field.column in leads for field in fields])
    best: dict[frozenset[Column], list[Reference]] = defaultdict(list)
    for own, lead, held in _containments(fields, holders, MAX_COMPOSITE_PARENTS, _labels, _labels):
        is_wide = own.column.distinct >= MIN_COVERAGE * lead.column.distinct
        is_held = held >= MIN_COMPOSITE_CONTAINMENT
        if is_held and is_wide and _may_be_child(own.table, lead.table, keys):
            for reference in islice(_references(own, lead, keys), 1):
                best[frozenset(reference.columns)].append(reference)
    return [max(rivals, key=lambda r: (r.confidence, -r.parent.rows)) for rivals in best.values()]


def _containments(
    fields: Sequence[Field], holders: Ints, most: int, asks_for: Labels, filed_under: Labels
) -> Iterator[tuple[Field, Field, float]]:
    """Pair each field with its likely holders, and give the share of its values in each."""
    if len(holders):
        index = ValueIndex(fields)
        near = index.sharing(holders, most) | index.neighbours(holders, asks_for, filed_under)
        child, parent = np.array([p for p in sorted(near) if p[0] != p[1]], int).reshape(-1, 2).T
        for c, p, held in zip(child, parent, index.overlaps(child, parent)[0], strict=True):
            yield fields[c], fields[p], held


def _labels(field: Field) -> list[str]:
    return [names.squashed(field.column.name), field.column.kind.value]


def _may_be_child(child: Table, parent: Table, keys: Mapping[Table, Key]) -> bool:
    """Check a direction: of two tables with the same key, the wider is the parent."""
    is_twin = child.rows == parent.rows and len(keys[child]) == len(keys[parent])
    return child is not parent and (len(parent.columns) > len(child.columns) or not is_twin)


def _references(child: Field, lead: Field, keys: Mapping[Table, Key]) -> Iterator[Reference]:
    key, rows = keys[lead.table], child.table.shuffled[:ROWS_TO_TRY]
    options = [[child.column] if k is lead.column else _fitting(child.table, k) for k in key]
    for columns in islice(product(*options), MAX_TRIES):
        if len(set(columns)) < len(key) or any(column.is_unique for column in columns):
            continue
        theirs = pd.Index(combined([part.keys_at() for part in key])).unique()
        ours = [column.keys_at(rows) for column in columns]
        if (held := _held(ours, theirs)) < MIN_COMPOSITE_CONTAINMENT:
            continue
        # With its parts shuffled, a row is still held if the parent has every combination.
        chance = _held([np.roll(part, place) for place, part in enumerate(ours)], theirs)
        covered = len(pd.unique(combined([column.keys_at() for column in columns]))) / len(theirs)
        bits = len(np.unique(combined(ours))) * math.log2(held / max(chance, 0.01))
        named = min(
            names.column_similarity(c.name, lead.table.name, k.name)
            for c, k in zip(columns, key, strict=True)
        )
        is_beyond_chance = bits >= MIN_BITS and (chance < 0.3 or covered >= 0.3)
        if is_beyond_chance or (named == 1 and len(key) < len(keys[child.table])):
            yield Reference(child.table, columns, lead.table, key, 0.8 + 0.15 * named)


def _fitting(table: Table, part: Column) -> list[Column]:
    fitting = [
        column
        for column in table.columns
        if MIN_COVERAGE * part.distinct <= column.distinct <= part.distinct
        and np.isin(column.keys[: min(column.distinct, 20)], part.keys).mean() > 0.9
    ]
    return sorted(fitting, key=lambda column: -names.column_similarity(column.name, "", part.name))


def _held(parts: list[Keys], keys: "pd.Index[int]") -> float:
    is_whole = np.all([part != NULL for part in parts], axis=0)
    found = keys.get_indexer(pd.Index(combined(parts)[is_whole]))
    return float((found >= 0).mean()) if len(found) else 0


def _foreign_keys(tables: Sequence[Table], keys: Mapping[Table, Key]) -> list[Reference]:
    """List the declared keys, and those inferred for the other columns.

    Small integers fit into nearly every key, so containment only proposes. A ranker weighs how
    fully and evenly the column covers the key (Zhang and others, "On multi-column foreign key
    discovery", 2010), how unlikely the containment is by chance, and the names.
    """
    declared = list(_declared(tables))
    taken = {column for reference in declared for column in reference.columns}
    composite = [r for r in _composite_references(tables, keys) if taken.isdisjoint(r.columns)]
    return declared + composite + _single_references(tables, keys, taken)


def _single_references(
    tables: Sequence[Table], keys: Mapping[Table, Key], taken: set[Column]
) -> list[Reference]:
    """Choose parents. Those with one key, as a table and its subtypes have, pool their odds."""

    def kin(child: Field, parent: Field) -> Hashable:
        return child.column, names.stem(parent.column.name) or parent.table

    pairs, features = inclusion_dependencies(tables, keys)
    probabilities = features.probabilities(WEIGHTS["references"]).tolist() if pairs else []
    scored, found = list(zip(pairs, probabilities, strict=True)), []
    refers: dict[Hashable, float] = defaultdict(float)
    for pair, odds in scored:
        refers[kin(*pair)] += odds
    parents: dict[Column, Column] = {}
    for (child, parent), odds in sorted(scored, key=lambda item: -item[1]):
        own, key = child.column, parent.column
        # Of two keys with the same values, only one refers to the other.
        if odds >= MIN_PROBABILITY and own not in taken and parents.get(key) is not own:
            is_likely = own not in parents and refers[kin(child, parent)] >= LIKELY
            found.append(Reference(child.table, (own,), parent.table, (key,), odds, is_likely))
            if is_likely:
                parents[own] = key
    return found


def _declared(tables: Sequence[Table]) -> Iterator[Reference]:
    by_identity = {table.identity: table for table in tables}
    for table in tables:
        for own, parent_name, theirs in table.declared.references:
            if parent := by_identity.get(parent_name):
                columns, key = table.named(own), parent.named(theirs or parent.declared.primary_key)
                if columns and len(columns) == len(key):
                    yield Reference(table, columns, parent, key, 1.0, declared=True)


def inclusion_dependencies(
    tables: Sequence[Table], keys: Mapping[Table, Key]
) -> tuple[list[tuple[Field, Field]], Features]:
    """List pairs of a column and a primary key that holds its values, with their features."""
    fields = [Field(t, c) for t in tables for c in t.columns if _may_refer(c, keys[t])]
    parents = np.flatnonzero([keys[field.table] == (field.column,) for field in fields])
    pairs, rows = [], []
    for child, parent, held in _containments(fields, parents, MAX_PARENTS, _asks_for, _filed_under):
        containment = _before_sampling(held, child, parent)
        is_second_key = child.table is parent.table and child.column.is_unique
        if containment < MIN_CONTAINMENT or is_second_key:
            continue
        naming = _name_features(child, parent)
        if not _is_a_measure(child.column, naming):
            pairs.append((child, parent))
            rows.append(_value_features(child, parent, containment, keys[child.table]) | naming)
    if not pairs:
        return [], Features({}, np.arange(0))
    rivals = pd.factorize(np.array([id(child.column) for child, _ in pairs]))[0]
    features = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    # Where keys are named after their parents, a name that says nothing speaks against.
    is_named = np.maximum(features["named_as_key"], features["named_for_table"]) > WELL_NAMED
    habit = min(len(set(rivals[is_named])) / len(tables) * 2, 1)
    features["unnamed_against_habit"] = np.where(is_named, 0, habit)
    features["unlike_key_against_habit"] = habit * (1 - features["like_a_key"]) * ~is_named
    return pairs, Features(features, rivals)


def _may_refer(column: Column, key: Key) -> bool:
    is_fractional = column.kind is Kind.NUMBER and not column.is_whole
    return column.distinct > 0 and (not is_fractional or key == (column,))


def _is_a_measure(column: Column, naming: Mapping[str, float]) -> bool:
    """Recognise, say, a score from 300 to 850, which the ids of a thousand rows contain."""
    sign = max(naming["named_as_key"], naming["named_for_table"], naming["like_a_key"])
    return sign <= WELL_NAMED and column.tapers


def _asks_for(field: Field) -> list[Hashable]:
    own = [word for word in names.words(field.column.name) if word not in names.KEY_WORDS]
    endings = ["".join(own[start:]) for start in range(len(own))]
    return [field.column.kind, names.stem(field.column.name), *endings]


def _filed_under(field: Field) -> set[Hashable]:
    return {field.column.kind, names.subject(field.table.name), names.stem(field.column.name) or 0}


def _before_sampling(held: float, child: Field, parent: Field) -> float:
    """Correct a containment: a sampled parent holds only its share of the values."""
    expected = parent.table.fraction
    if expected == 1 or not held:
        return held
    asked = min(child.column.distinct, SKETCH_SIZE)
    return min((held + 2.5 * math.sqrt(expected * (1 - expected) / asked)) / expected, 1)


def _value_features(child: Field, parent: Field, held: float, own_key: Key) -> dict[str, float]:
    own, key = child.column, parent.column
    size = parent.table.total_rows
    coverage = min(own.distinct / size, 1)
    expected = 1 - math.exp(-own.filled / size)
    is_own_key = own_key == (own,)
    reach, start, counts_up = 1.0, 0.0, False
    if Kind.TEXT not in (own.kind, key.kind):
        (low, high), (first, last) = own.span, key.span
        reach, start = (min(max((end - first) / (last - first or 1), 0), 1) for end in (high, low))
        counts_up = own.is_unique and high - low + 1 == own.distinct and low <= 1
    sparseness = max(key.specificity + math.log2(parent.table.fraction), 0)
    surprise = min(math.log2(1 + sparseness * own.distinct) / 6, 1)
    return {
        "bias": 1,
        "orphans": held < 1,
        "log_coverage": math.log(coverage) / 5,
        "covers_all": (coverage == 1) * min(math.log2(size) / 5, 1),
        "below_expected_coverage": max(math.log(expected / coverage), 0) / 3,
        "reach": reach,
        "late_start": start,
        "surprise": surprise,
        "distinct": min(math.log2(own.distinct) / 8, 1),
        "one_value": own.distinct == 1,
        "own_key": is_own_key,
        "own_key_counts_up": is_own_key and counts_up,
        "counts_up": counts_up,
        "in_own_key": len(own_key) > 1 and own in own_key and not _numbers_lines(own, own_key),
        "numbers_lines": _numbers_lines(own, own_key),
        "own_key_wider_parent": is_own_key
        * np.sign(len(parent.table.columns) - len(child.table.columns)),
        "parent_width": math.log(len(parent.table.columns)) / 3,
        "same_table": child.table is parent.table,
        "same_table_with_root": child.table is parent.table and own.filled < own.rows,
        "place": min(child.table.columns.index(own), 10) / 10,
    }


def _numbers_lines(column: Column, key: Key) -> bool:
    """Recognise a line number: it ends a key, and each of 1, 2, 3 is rarer than the last."""
    if len(key) < 2 or column is not key[-1] or not column.is_whole or column.span[0] > 1:
        return False
    counts = column.counts()[np.argsort(column.values)]
    return bool((np.diff(counts) <= 0).all()) and column.specificity == 0


def _name_features(child: Field, parent: Field) -> dict[str, float]:
    own, theirs = names.stem(child.column.name), names.stem(parent.column.name)
    subject, own_subject = names.subject(parent.table.name), names.subject(child.table.name)
    is_same = names.squashed(child.column.name) == names.squashed(parent.column.name)
    return {
        "same_name": bool(own) and is_same,
        "named_as_key": _names(own, theirs),
        "named_for_table": _names(own, subject),
        "named_for_own_table": child.table is not parent.table and own in ("", own_subject),
        "table_extends_parent": own_subject != subject and own_subject.startswith(subject),
        "parent_owns_key": theirs in ("", subject) or subject.startswith(theirs),
        "like_a_key": names.is_like_a_key(child.column.name),
    }


def _names(stem: str, thing: str) -> float:
    """Score how well a column's stem names a thing, perhaps after a role, or cut short."""
    if not stem or not thing:
        return 0
    if stem == thing:
        return 1
    if min(len(stem), len(thing)) > 2 and (stem.endswith(thing) or thing.startswith(stem)):
        return 0.8
    return 0.75 if len(thing) > 3 and thing in stem else 0.7 * names.similarity(stem, thing)


def _widened(keys: Mapping[Table, Key], references: Sequence[Reference]) -> dict[Table, Key]:
    """Widen the keys of link and dependent tables, as their designers would."""
    likely = [reference for reference in references if reference.is_likely]
    referring = {c for r in likely for c in r.columns if r.child is not r.parent}
    referred_to = {reference.parent for reference in likely}
    widened = dict(keys)
    for table, key in keys.items():
        if key and not table.declared.primary_key:
            dependent = () if table in referred_to else _of_dependent(table, key, referring)
            widened[table] = _of_link(table, key, referring) or dependent or key
    return widened


def _of_link(table: Table, key: Key, referring: set[Column]) -> Key:
    """Give the key of a link table, which holds references and otherwise only times and flags."""
    leading = tuple(takewhile(lambda c: c in referring and c.filled == c.rows, table.columns))
    rest = table.columns[len(leading) :]
    is_bare = all(column.kind is Kind.TIME or column.distinct <= 2 for column in rest)
    if not (is_bare and len(leading) > 1 and set(key) <= set(leading)):
        return ()
    # With a start and an open end, it is a history, in which a link may recur.
    has_period = len(rest) > 1 and rest[0].kind is rest[1].kind is Kind.TIME
    is_history = has_period and rest[1].filled < table.rows
    return leading + rest[:1] * (is_history and rest[0].filled == table.rows)


def _of_dependent(table: Table, key: Key, referring: set[Column]) -> Key:
    """Give the key of a table whose own id comes after its owner's."""
    first = table.columns[0]
    is_owned = first in referring and first.filled == first.rows
    return (first, *key) if is_owned and key == table.columns[1:2] else ()
