"""The roles that a source column can play in a result, and the rule for composing them."""

from enum import StrEnum


class Role(StrEnum):
    IDENTITY = "identity"
    TRANSFORMATION = "transformation"
    AGGREGATION = "aggregation"
    CONDITIONAL = "conditional"
    WINDOW = "window"
    FILTER = "filter"
    JOIN = "join"
    GROUP_BY = "group_by"
    SORT = "sort"
    UNUSED = "unused"


VALUE_ROLES = frozenset({Role.IDENTITY, Role.TRANSFORMATION, Role.AGGREGATION})
"""The column's values flow into one output column."""

WHOLE_RESULT_ROLES = frozenset({Role.FILTER, Role.JOIN, Role.GROUP_BY, Role.SORT, Role.UNUSED})
"""The column bears on the whole result, so its edge has no output column."""

_RANKS = {
    Role.IDENTITY: 0,
    Role.TRANSFORMATION: 1,
    Role.AGGREGATION: 2,
    Role.CONDITIONAL: 3,
    Role.WINDOW: 3,
    **dict.fromkeys(WHOLE_RESULT_ROLES, 4),
}


def compose(inner: Role, outer: Role) -> Role:
    """Give the role of a column that plays `inner` in a value, which then plays `outer`.

    A role that bears on the whole result outranks an indirect one of a column, which outranks one
    whose values flow. Within a rank the later step wins, but an aggregate stays an aggregate.

    >>> compose(Role.AGGREGATION, Role.TRANSFORMATION), compose(Role.FILTER, Role.WINDOW)
    (<Role.AGGREGATION: 'aggregation'>, <Role.FILTER: 'filter'>)
    """
    return inner if _RANKS[inner] > _RANKS[outer] else outer
