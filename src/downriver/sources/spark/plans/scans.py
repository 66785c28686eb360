"""Find which dataset each leaf of a plan reads."""

import re
from dataclasses import replace

from downriver.model.roles import Role
from downriver.redaction import is_secret_name
from downriver.sources.spark.plans.expressions import (
    ID,
    Attribute,
    read_attributes,
    split_outside,
    square_lists,
)
from downriver.sources.spark.plans.operators import Operator, Plan
from downriver.sources.spark.plans.scope import (
    UNKNOWN,
    Column,
    Findings,
    Lineage,
    Place,
    Relation,
    Scope,
    Use,
)

TABLE = r"[\w`][\w`.$-]{0,500}"
NAMED_SCAN = re.compile(rf"(?:(?:Photon|File)?Scan \w+|BatchScan) ({TABLE}\.{TABLE})")
DESCRIBED_SCAN = re.compile(rf"\n({TABLE}\.{TABLE}) (?:\(branch=|\[filters=)")
JDBC_SCAN = re.compile(r"JDBCRelation\((.*)\)", re.DOTALL)
JDBC_TABLE = re.compile(r'[\w"`\[\].$]+')
LOCATION = re.compile(r"\w++ ?(?:\((\d{1,9}) paths\))?\[(.*)", re.DOTALL)
MORE_PATHS = re.compile(r"\.\.\.(?: (\d{1,9}) entries)?")
PARTITION = re.compile(r"/[^/=]+=.*", re.DOTALL)
BOOKKEEPING = re.compile(r"/_(?:delta_log|spark_metadata)\b|Delta Table State")
APPLIED_BY_THE_SOURCE = re.compile(r"(\w+)\(`?([^(),`]+)`?(?:,([^()]*))?\)")
PUSHED_COMPARISONS = {
    "EqualTo": "=",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
}
MAKES_ITS_OWN_ROWS = ("Range", "Scan OneRowRelation", "EmptyRelation", "CommandResult")
HELD_BY_THE_PROGRAM = re.compile(r"LocalTableScan|Scan(?: ExistingRDD.*)?", re.DOTALL)

PATHS_CUT_SHORT = "Spark cut a list of input paths short; raise spark.sql.maxMetadataStringLength"
JDBC_QUERY = "it reads a query over JDBC, whose tables are not traced"
FROM_THE_PROGRAM = "it reads an RDD or rows held by the program, whose origin no plan shows"


def is_scan(operator: Operator) -> bool:
    return operator.kind.endswith("Scan") or operator.title.startswith(MAKES_ITS_OWN_ROWS)


def scan(operator: Operator, scope: Scope) -> Relation:
    attributes = read_attributes(operator.listed("Output"))
    if operator.title.startswith(MAKES_ITS_OWN_ROWS):
        own = [Column(attribute, Lineage()) for attribute in attributes]
        return Relation(own, is_ordered="Output" in operator.fields)
    places = _places(operator, scope.findings)
    types = _types(operator.fields.get("ReadSchema", ""))
    columns = [_column(attribute, places, types.get(attribute.name)) for attribute in attributes]
    for place in places:
        read = scope.findings.reads.setdefault(place, {})
        read |= {found.name: types.get(found.name) for found in attributes if found.name}
    for type_name in types.values() if places else ():
        scope.findings.usage.note_type(type_name)
    scope.add(columns)
    for condition in split_outside(scope.marked(_partition_filters(operator))):
        scope.filter(condition)
    _note_pushed_filters(operator, places, scope.findings)
    return Relation(columns)


def add_locations(plan: Plan, summaries: Plan) -> None:
    """Add each scan's paths from its summary, since the formatted plan gives only the first."""
    locations: dict[tuple[str, str], set[str]] = {}
    for operator in summaries.operators():
        if "Location" in operator.fields:
            locations.setdefault(_identity(operator), set()).add(operator.fields["Location"])
    for operator in plan.operators():
        if "Location" in operator.fields:
            candidates = locations.get(_identity(operator), set())
            if len(candidates) == 1:
                operator.fields["Locations"] = min(candidates)


def _partition_filters(operator: Operator) -> str:
    if operator.title.startswith("Scan hive"):
        return "".join(square_lists(operator.arguments)[2:3])
    return operator.listed("PartitionFilters")


def _identity(operator: Operator) -> tuple[str, str]:
    first = ID.search(operator.listed("Output"))
    return operator.title, first[1] if first else ""


def _column(attribute: Attribute, places: list[Place], type_name: str | None) -> Column:
    if not places or attribute.id is None:
        return Column(attribute, replace(UNKNOWN, type=type_name))
    uses = {Use(place, attribute.name, Role.IDENTITY): frozenset[str]() for place in places}
    return Column(attribute, Lineage(uses, type_name))


def _places(operator: Operator, findings: Findings) -> list[Place]:
    if BOOKKEEPING.search(operator.title + operator.fields.get("Location", "")):
        return []
    if jdbc := JDBC_SCAN.search(operator.title):
        if JDBC_TABLE.fullmatch(jdbc[1]):
            return [Place(table=jdbc[1], is_jdbc=True)]
        findings.gaps.add(JDBC_QUERY)
        return []
    paths, count = _all_paths(operator)
    other_lines = operator.fields.get("Other", "")
    if table := NAMED_SCAN.fullmatch(operator.title) or DESCRIBED_SCAN.search(other_lines):
        roots = {PARTITION.sub("", path) for path in paths}
        is_root = len(roots) == 1 and (count == 1 or roots.isdisjoint(paths))
        return [Place(roots.pop() if is_root else None, table[1])]
    if len(paths) < count:
        findings.gaps.add(PATHS_CUT_SHORT)
    elif HELD_BY_THE_PROGRAM.fullmatch(operator.title):
        findings.gaps.add(FROM_THE_PROGRAM)
    elif "Location" not in operator.fields:
        findings.gaps.add(f"the plan does not say what a {operator.kind} reads")
    return [Place(path) for path in paths]


def _all_paths(operator: Operator) -> tuple[list[str], int]:
    """Give the paths that are printed whole, and how many there are at least."""
    listings = [_paths(operator.fields.get(name, "")) for name in ("Location", "Locations")]
    return max((paths for paths, _ in listings), key=len), max(count for _, count in listings)


def _paths(location: str) -> tuple[list[str], int]:
    found = LOCATION.match(location)
    if found is None:
        return [], 0
    *paths, last = re.split(r", (?=\.\.\.|[\w+.-]+:/|/)", found[2].removesuffix("]"))
    if more := MORE_PATHS.fullmatch(last):
        count = len(paths) + int(more[1] or 1)
    elif last.endswith("..."):
        count = len(paths) + 1
    else:
        paths += [last] if last else []
        count = len(paths)
    return paths, max(count, int(found[1] or 0))


def _types(schema: str) -> dict[str, str]:
    """Read `struct<a:int,b:map<string,int>>`, leaving out a field that was cut short."""
    fields = schema.removeprefix("struct<")
    types, depth, start = {}, 0, 0
    for found in re.finditer(r"[<>(),]", fields):
        depth += (found[0] in "<(") - (found[0] in ">)")
        if depth < 0 or (depth == 0 and found[0] == ","):
            name, _, type_name = fields[start : found.start()].partition(":")
            if type_name and "..." not in type_name:
                types[name.strip("`")] = type_name
            start = found.end()
    return types


def _note_pushed_filters(operator: Operator, places: list[Place], findings: Findings) -> None:
    """Note the filters marked with a star, which the source applies and no operator shows."""
    pushed = "".join(square_lists(operator.fields.get("PushedFilters", ""))[:1])
    for condition in split_outside(pushed):
        if not condition.startswith("*"):
            continue
        for test, column, value in APPLIED_BY_THE_SOURCE.findall(condition):
            uses = findings.null_checks if test == "IsNotNull" else findings.indirect
            uses.update(Use(place, column, Role.FILTER) for place in places)
            if test in PUSHED_COMPARISONS and not is_secret_name(column):
                place_name = f"{column.lower()} {PUSHED_COMPARISONS[test]} ?"
                findings.usage.note_values(place_name, [value])
