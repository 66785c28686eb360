"""One step of a change's spread, as numbers."""

from math import log1p

from downriver.impact.rules.effects import NAME_LOST, Harm
from downriver.impact.rules.spread import Step
from downriver.model.roles import Role

CAUSES = (Harm.RETYPED, Harm.NULLS, Harm.VALUES, Harm.ROWS, Harm.REPEATS, Harm.LATE)
ROLES = tuple(role for role in Role if role is not Role.UNUSED)
OPERATIONS = ("cast", "coalesce", "case", "arithmetic", "count", "comparison", "inner", "outer")

# A path is as weak as the least of the first group, and gathers the second.
BOTTLENECKS = (
    "odds",
    "support",
    "variety",
    "rows_kept",
    "filled",
    "carried_least",
    "carried",
    "share_of_inputs",
)
HURDLES = (
    "looks_up",
    "summarises",
    "no_lineage",
    "passed_over",
    *(f"role_{role}" for role in ROLES),
    *OPERATIONS,
)
STEP_FEATURES = (
    *BOTTLENECKS,
    *HURDLES,
    "to_column",
    "same_type",
    "same_rows",
    "complexity",
    "columns_shared",
    "from_name_lost",
    *(f"from_{harm.name.lower()}" for harm in CAUSES),
)


def step_features(step: Step) -> list[float]:
    reader, link, output = step.reader, step.link, step.effect.column
    source, target = reader.source, reader.target
    column = link.source_column.lower() if link else step.cause.column
    was = source.values(column) if column else None
    made = target.values(output) if output else None
    roles = (link.role,) if link else reader.roles
    operations = link.operations if link else reader.operations
    rows_read = source.rows + reader.others.rows
    return [
        step.odds,
        log1p(step.support),
        log1p(min([step.support, *(values.distinct for values in (was, made) if values)])),
        _share(target.rows, source.rows),
        _share(made.filled if made else reader.matched, target.rows),
        *reader.carried,
        _share(target.rows, rows_read),
        not reader.leads,
        reader.summarises,
        not reader.arc.columns_known,
        reader.is_passed_over,
        *[role in roles for role in ROLES],
        *[word in operations for word in OPERATIONS],
        made is not None,
        bool(was and made and was.family is made.family),
        source.rows == target.rows,
        log1p(len(reader.links)),
        reader.columns_shared,
        step.cause.harm in NAME_LOST,
        *[step.cause.harm is harm for harm in CAUSES],
    ]


def _share(part: float, whole: float) -> float:
    return min(part / whole, 1.0) if whole else 0.0
