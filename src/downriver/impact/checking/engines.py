"""What each engine refuses. A rule is listed only where the engine is known to apply it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from sqlglot import exp

from downriver.impact.checking.results import Certainty, Kind
from downriver.sql.text.tokens import words

TEXT, NUMBER, BOOLEAN, DATE = Kind


class Use(Enum):
    """A place where a value must go with another, or be of some kind. Each has its message."""

    EQUALITY = "matches {} with {}"
    ORDERING = "compares {} with {}"
    BRANCHES = "chooses between {} and {}"
    UNION = "puts {} and {} in one column"
    INSERT = "inserts {} into {}"
    ARITHMETIC = "computes with {}"
    MATHS = "gives {} to a function of numbers"
    SUM = "sums or averages {}"
    DATES = "gives {} to a function of dates"
    STRINGS = "gives {} to a function of text"
    CONDITION = "takes {} for a condition"


class Literals(Enum):
    """What an engine makes of a string literal where it needs a number or a date."""

    TEXT = auto()
    """It is text like any other."""
    DATES = auto()
    """It may be a date, and nothing else but text."""
    READ_AT_ONCE = auto()
    """It is read as the statement is compiled."""
    READ_LATE = auto()
    """It is read when a row needs it."""


Pairs = frozenset[tuple[Kind, Kind]]
"""What is given, and what it meets or what is needed."""


def _between(*pairs: tuple[Kind, Kind]) -> Pairs:
    return frozenset([*pairs, *((second, first) for first, second in pairs)])


def _given(*kinds: Kind) -> Pairs:
    return frozenset((kind, other) for kind in kinds for other in Kind if other is not kind)


_ALL = _given(*Kind)
_STRICT = dict.fromkeys(Use, _ALL)
_MIXING = (Use.EQUALITY, Use.ORDERING, Use.BRANCHES, Use.UNION)
_DATES_APART = _between((DATE, NUMBER), (DATE, BOOLEAN))
_EVERY_CLAUSE = words("expressions joins where group having qualify order")
_AFTER_WHERE = words("group having qualify order")


@dataclass(frozen=True)
class Engine:
    """The defaults are for an engine of which nothing is known, and so accept nearly all."""

    refuses: Mapping[Use, Pairs] = field(default_factory=dict)
    """Where it is not refused, text is converted, which fails on some values."""
    literals: Literals = Literals.TEXT
    adds_text: bool = False
    """`+` joins strings."""
    aliases_in: frozenset[str] = _EVERY_CLAUSE
    """The clauses that can use the select list's aliases, by sqlglot's names for them."""
    ungrouped: Certainty | None = None
    groups_by_key: bool = False
    """Grouping by a table's primary key makes all its columns grouped."""
    has_fields: bool = True
    """`a.b` may be a field of the column `a`."""
    binds_views: bool = False
    """A view holds on to what it uses: it follows a rename, and stops a drop or a new type."""
    repeats_names: bool = True
    """A table or a subquery may be made of two columns with one name."""
    fills_columns: bool = True
    """An INSERT with no column list may give fewer values than the table has columns."""
    lacks_syntax: tuple[type[exp.Expr], ...] = ()
    lacks_functions: frozenset[str] = frozenset()
    """Those that people bring from other engines."""


_STANDARD = Engine(
    aliases_in=_AFTER_WHERE, ungrouped=Certainty.CERTAIN, repeats_names=False, fills_columns=False
)
_POSTGRES = replace(
    _STANDARD,
    refuses=_STRICT | {Use.INSERT: _ALL - {(kind, TEXT) for kind in Kind}},
    literals=Literals.READ_AT_ONCE,
    aliases_in=words("group order"),
    groups_by_key=True,
    binds_views=True,
    has_fields=False,
    fills_columns=True,
    lacks_syntax=(exp.Qualify,),
    lacks_functions=words(
        """approx_count_distinct arg_max charindex count_if countif curdate date_diff date_format
        dateadd datediff datefromparts datename datepart day dayofweek eomonth from_unixtime getdate
        getutcdate group_concat if ifnull iff iif instr isdate isnull isnumeric len listagg max_by
        month newid nvl nvl2 patindex rand safe_cast safe_divide str_to_date strftime stuff
        sysdatetime timestampdiff try_cast try_convert unix_timestamp year zeroifnull"""
    ),
)
_SPARK = replace(
    _STANDARD,
    refuses={
        **dict.fromkeys(_MIXING, _DATES_APART | _between((BOOLEAN, NUMBER))),
        Use.EQUALITY: _DATES_APART,
        **dict.fromkeys((Use.MATHS, Use.SUM), _given(BOOLEAN)),
        Use.ARITHMETIC: _given(BOOLEAN, DATE),
        Use.DATES: _given(BOOLEAN, NUMBER),
        Use.CONDITION: _given(NUMBER, DATE),
    },
    aliases_in=_AFTER_WHERE | {"expressions"},
)
_TRINO = replace(
    _STANDARD, refuses=_STRICT, aliases_in=words("order"), lacks_syntax=(exp.Qualify, exp.ILike)
)
_TSQL = replace(
    _STANDARD,
    refuses={Use.SUM: _given(TEXT, DATE)},
    adds_text=True,
    aliases_in=words("order"),
    lacks_syntax=(exp.ILike,),
    lacks_functions=words("date_trunc ifnull length now nvl to_char to_date"),
)
_ENGINES = {
    "": Engine(ungrouped=Certainty.SUSPECT),
    "athena": _TRINO,
    "bigquery": replace(
        _STANDARD,
        refuses=_STRICT,
        literals=Literals.DATES,
        lacks_syntax=(exp.ILike,),
        lacks_functions=words("date_part dateadd datediff getdate iff isnull len now nvl to_char"),
    ),
    "databricks": _SPARK,
    "duckdb": replace(
        _STANDARD,
        refuses={
            Use.ORDERING: _ALL - _between((BOOLEAN, NUMBER)),
            Use.BRANCHES: _ALL - _between((BOOLEAN, NUMBER)),
            **dict.fromkeys((Use.ARITHMETIC, Use.MATHS, Use.DATES, Use.STRINGS), _ALL),
            Use.SUM: _given(TEXT),
        },
        literals=Literals.READ_LATE,
        aliases_in=_EVERY_CLAUSE,
        repeats_names=True,
    ),
    "fabric": _TSQL,
    # MariaDB, and MySQL without ONLY_FULL_GROUP_BY, take any row's value.
    "mysql": replace(
        _STANDARD,
        ungrouped=Certainty.POSSIBLE,
        has_fields=False,
        lacks_syntax=(exp.ILike,),
        lacks_functions=words("date_part date_trunc dateadd getdate iff len split_part string_agg"),
    ),
    "postgres": _POSTGRES,
    "presto": _TRINO,
    "redshift": replace(
        _STANDARD,
        refuses={
            **dict.fromkeys((Use.BRANCHES, Use.UNION), _DATES_APART),
            Use.SUM: _given(BOOLEAN, DATE),
        },
        literals=Literals.READ_LATE,
        adds_text=True,
        aliases_in=_EVERY_CLAUSE,
        fills_columns=True,
    ),
    "snowflake": replace(
        _STANDARD,
        refuses={
            **dict.fromkeys(_MIXING, _between((DATE, BOOLEAN))),
            Use.SUM: _given(BOOLEAN, DATE),
        },
        literals=Literals.READ_LATE,
        aliases_in=_EVERY_CLAUSE,
        has_fields=False,
    ),
    "spark": _SPARK,
    "sqlite": Engine(
        aliases_in=_EVERY_CLAUSE - {"expressions"},
        has_fields=False,
        fills_columns=False,
        lacks_syntax=(exp.Qualify, exp.ILike),
        lacks_functions=words("date_part date_trunc datediff extract greatest least now nvl year"),
    ),
    "trino": _TRINO,
    "tsql": _TSQL,
}


def engine_of(dialect: str) -> Engine:
    return _ENGINES.get(dialect) or Engine()
