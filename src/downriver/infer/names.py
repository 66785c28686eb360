"""Measure how similar two names are. Names only ever add to what the values show."""

from functools import lru_cache

from downriver.sources.tabular.delimited import column_name

KEY_WORDS = frozenset(
    {"id", "key", "code", "no", "nr", "num", "number", "sk", "pk", "fk", "ref", "uuid"}
)
TABLE_PREFIXES = frozenset({"dim", "fact", "fct", "tbl", "stg", "raw", "t"})
SAME_NAME = 0.8
cached = lru_cache(maxsize=1 << 17)


@cached
def words(name: str) -> tuple[str, ...]:
    """Split a name into words, in lower case and the singular.

    >>> words("OrderCategories_ID")
    ('order', 'category', 'id')
    """
    return tuple(map(_singular, column_name(name).split("_")))


def _singular(word: str) -> str:
    if word.endswith("ies"):
        return word[:-3] + "y"
    if word.endswith(("sses", "xes", "ches", "uses")):
        return word[:-2]
    return word[:-1] if len(word) > 3 and word.endswith("s") and word[-2] not in "su" else word


def squashed(name: str) -> str:
    return "".join(words(name))


@cached
def subject(table: str) -> str:
    """Name what a table holds: `customer` for `sales.dim_customers`."""
    own = words(table.rpartition(".")[2])
    return "".join(own[1:] if len(own) > 1 and own[0] in TABLE_PREFIXES else own)


@cached
def stem(column: str) -> str:
    """Name what a key refers to: `customer` for `CustomerID`, and nothing for `id`."""
    own = [word for word in words(column) if word not in KEY_WORDS]
    if len(own) < len(words(column)):
        return "".join(own)
    return "".join(own).removesuffix("id").removesuffix("key")


def is_like_a_key(column: str) -> bool:
    return stem(column) != squashed(column)


@cached
def _trigrams(text: str) -> frozenset[str]:
    padded = f"^{text}$"
    return frozenset(padded[start : start + 3] for start in range(len(text)))


def similarity(one: str, other: str) -> float:
    """Compute Dice's coefficient over the trigrams of two squashed names."""
    ours, theirs = _trigrams(one), _trigrams(other)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs) or 1)


@cached
def column_similarity(target: str, table: str, source: str) -> float:
    """Compare two columns' names. A copy may add its source's table, as in `customer_name`."""
    own, theirs, holder = squashed(target), squashed(source), subject(table)
    qualified = max(similarity(own, holder + theirs), 0.9 * similarity(own, holder))
    return max(similarity(own, theirs), qualified)
