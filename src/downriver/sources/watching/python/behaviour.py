"""The watched run's profile: its calls, their arguments, its types and where its time went."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from downriver.model.facets import Behaviour, Scalar
from downriver.redaction import Hasher, is_secret_name
from downriver.sources.watching.python.flows import Flows
from downriver.sources.watching.python.reports import Function, Report, Statement
from downriver.sql import behaviour, redact, redact_binds

MOST_STEPS = 20
MOST_VALUES = 20
STEP_SECONDS = "seconds:"


def behaviour_of(report: Report, flows: Flows, literal_key: str | None) -> Behaviour:
    key = literal_key.encode() if literal_key else None
    functions: Counter[str] = Counter()
    types = Counter(
        kind.lower()
        for use in (*flows.inputs.values(), *flows.outputs.values())
        for kind in use.schema.values()
        if kind
    )
    given = {(each.key, *argument) for each in report.of(Function) for argument in each.types}
    types.update(kind.lower() for *_, kind in given)
    parameters: defaultdict[str, list[Scalar]] = defaultdict(list)
    for function in report.of(Function):
        functions[function.key] += function.count
        for place, values in _arguments(function):
            parameters[place] += [_hashed(value, key) for value in values]
    for statement in flows.statements:
        dialect = statement.database.dialect
        for sample in statement.samples:
            binds = redact_binds(sample.sql, dialect, sample.binds, hash_key=key)
            did = behaviour(redact(sample.sql, dialect, hash_key=key), dialect, binds)
            for place, literals in did.parameters.items():
                parameters[place] += literals
        functions.update({name: n * statement.count for name, n in did.functions.items()})
        types.update(did.types)
    return Behaviour(
        metrics=_steps(report.of(Function), flows.statements),
        functions=dict(functions),
        parameters={p: list(dict.fromkeys(v))[:MOST_VALUES] for p, v in parameters.items() if v},
        types=dict(types),
    )


def capped_counts(report: Report) -> Iterator[str]:
    for function in report.of(Function):
        if function.is_capped:
            yield f"calls of {function.key} were counted only up to {function.count} a process"


def _arguments(function: Function) -> Iterator[tuple[str, list[Scalar]]]:
    for name, argument in function.arguments.items():
        place = f"{function.key}({name})"
        if is_secret_name(name):
            continue
        yield place, argument.values
        if argument.mean is not None:
            yield f"mean of {place}", [argument.mean]
        if argument.mean_length is not None:
            yield f"mean length of {place}", [argument.mean_length]


def _hashed(value: Scalar, key: bytes | None) -> Scalar:
    """Without `literal_key`, which values stay in clear is decided as the run is scrubbed."""
    is_kept = key is None or isinstance(value, bool | None)
    return value if is_kept else Hasher(key, hashes_all=True).text(str(value))


def _steps(functions: list[Function], statements: Iterable[Statement]) -> dict[str, float | None]:
    untimed = {function.key for function in functions if function.seconds is None}
    seconds: defaultdict[str, float] = defaultdict(float)
    for function in functions:
        if function.seconds and function.key not in untimed:
            seconds[function.key] += function.seconds
    for statement in statements:
        seconds["sql"] += statement.seconds
    longest = sorted(seconds, key=seconds.__getitem__, reverse=True)[:MOST_STEPS]
    return {STEP_SECONDS + name: round(seconds[name], 6) for name in longest}
