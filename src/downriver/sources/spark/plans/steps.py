"""Work out each operator's columns: from its children's, or from the dataset that a scan reads."""

import re
from collections.abc import Callable
from itertools import zip_longest

from msgspec.structs import replace

from downriver.model.roles import Role
from downriver.redaction import is_secret_name
from downriver.sources.spark.plans.expressions import (
    LEFT_OUT,
    Attribute,
    read_attributes,
    split_outside,
    square_lists,
    unwrapped,
)
from downriver.sources.spark.plans.operators import (
    AGGREGATES,
    UNFINISHED,
    Operator,
    Plan,
    bottom_up,
)
from downriver.sources.spark.plans.scope import (
    UNKNOWN,
    Column,
    Findings,
    Lineage,
    Place,
    Relation,
    Scope,
    Use,
    merged,
)

Step = Callable[[Operator, list[Relation], Scope], Relation]

KEEPS_ONE_SIDE = re.compile(r"\bLeft(?:Semi|Anti)\b")
EXISTENCE = re.compile(r"ExistenceJoin\((\w+#\d+)\)")
GENERATE = re.compile(r"(.*), (?:true|false), \[(.*)\]", re.DOTALL)
PYTHON_FUNCTION = re.compile(r"(?:^|, )([\w<>]{1,200})\(")
OPAQUE_CODE = "rows pass through the job's own code, where columns cannot be followed"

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


class Tracer:
    def __init__(self, plan: Plan, findings: Findings) -> None:
        self._plan = plan
        self._findings = findings
        self._relations: dict[Operator, Relation] = {}
        self._subqueries: dict[int, Lineage] = {}

    def relation(self, root: Operator) -> Relation:
        for operator in bottom_up(root):
            if operator not in self._relations:
                self._relations[operator] = self._step(operator)
        return self._relations[root]

    def _step(self, operator: Operator) -> Relation:
        scope = Scope(self._findings, self._subquery)
        children = [self._relations[c] for c in operator.children if c in self._relations]
        if not children:
            is_source = is_scan(operator) and operator.kind not in STEPS
            return _scan(operator, scope) if is_source else _not_understood(operator, [], scope)
        for child in children:
            scope.add(child.columns)
        if len(children) == 1 and not children[0].is_ordered and operator.listed("Input"):
            listed = [scope.column(found) for found in read_attributes(operator.listed("Input"))]
            scope.add(listed)
            children = [Relation(listed)]
        return STEPS.get(operator.kind, _not_understood)(operator, children, scope)

    def _subquery(self, subquery_id: int) -> Lineage:
        if subquery_id not in self._subqueries and subquery_id in self._plan.subqueries:
            self._subqueries[subquery_id] = UNKNOWN
            result = self.relation(self._plan.subqueries[subquery_id])
            if result.is_ordered:
                self._subqueries[subquery_id] = merged(c.lineage for c in result.columns)
        return self._subqueries.get(subquery_id, UNKNOWN)


def _unchanged(_operator: Operator, children: list[Relation], _scope: Scope) -> Relation:
    return children[0]


def _not_understood(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    """Record a gap. Columns that keep their ids are still known, since an id means one value."""
    gaps = scope.findings.column_gaps if children else scope.findings.gaps
    gaps.add(f"the operator {operator.kind} is not understood")
    return Relation(children[0].columns if len(children) == 1 else [], is_ordered=False)


def _project(operator: Operator, _children: list[Relation], scope: Scope) -> Relation:
    return Relation(scope.select(operator.listed("Output")))


def _filter(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    scope.filter(scope.marked(operator.fields.get("Condition", "")))
    return children[0]


def _sort(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    # The planner adds sorts within partitions for its own joins, windows and writes.
    order, is_global, _ = scope.marked(operator.arguments).rpartition("], true")
    if is_global:
        scope.add_indirect(_all_of(order[1:], scope), Role.SORT)
    return children[0]


def _limit(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    rows = re.findall(r"^\(?(?:limit=)?(\d+)", operator.arguments)
    scope.findings.usage.note_values("LIMIT ?", rows)
    return children[0]


def _top_rows(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    _limit(operator, children, scope)
    lists = square_lists(operator.arguments.removeprefix("(").removesuffix(")"))
    if len(lists) < 2:
        return _not_understood(operator, children, scope)
    scope.add_indirect(_all_of(scope.marked(lists[0]), scope), Role.SORT)
    return Relation(scope.select(lists[1]))


def _join(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    parts = [operator.listed(name) for name in ("Left keys", "Right keys", "Join condition")]
    keys = merged(_all_of(scope.marked(EXISTENCE.sub("", part)), scope) for part in parts)
    scope.add_indirect(keys, Role.JOIN)
    kind = f"{operator.title} {operator.fields.get('Join type', '')}"
    if exists := EXISTENCE.search(kind):
        found = [Column(a, keys.through(Role.CONDITIONAL)) for a in read_attributes(exists[1])]
        return _extended(children[0], found)
    sides = children[:1] if KEEPS_ONE_SIDE.search(kind) else children
    columns = [column for side in sides for column in side.columns]
    return Relation(columns, all(side.is_ordered for side in sides))


def _union(_operator: Operator, children: list[Relation], _scope: Scope) -> Relation:
    first = children[0]

    def at(position: int, child: Relation) -> Lineage:
        lines_up = first.is_ordered and child.is_ordered and position < len(child.columns)
        return child.columns[position].lineage if lines_up or child is first else UNKNOWN

    columns = [
        Column(column.attribute, merged(at(position, child) for child in children))
        for position, column in enumerate(first.columns)
    ]
    return Relation(columns, first.is_ordered)


def _aggregate(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    """Follow one step of an aggregate. Only the first reads values, and only the last groups."""
    keys = scope.select(operator.listed("Keys"))
    calls = split_outside(scope.marked(operator.listed("Functions")))
    earlier, results = children[0].partial_results, []
    for position, call in enumerate(calls):
        if position < len(earlier) and not call.startswith("partial_"):
            results.append(earlier[position])
            continue
        results.append(scope.evaluate(call).through(Role.AGGREGATION))
        if "(distinct " in call:
            # The steps below grouped by the argument only to make it distinct.
            scope.findings.indirect -= set(results[-1].through(Role.GROUP_BY).uses)
    if any(call.startswith(UNFINISHED) for call in calls):
        return Relation(keys, partial_results=tuple(results))
    # The same goes for the step that numbers several distinct aggregates with a `gid`.
    if all(key.attribute.name != "gid" for key in keys):
        scope.add_indirect(merged(key.lineage for key in keys), Role.GROUP_BY)
    if "Results" not in operator.fields:
        return Relation(keys, is_ordered=False)
    attributes = read_attributes(operator.listed("Aggregate Attributes"))
    scope.add([*keys, *_paired(attributes, results)])
    return Relation(scope.select(operator.listed("Results")))


def _window(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    functions = "".join(square_lists(operator.arguments)[:1])
    return _extended(children[0], scope.select(functions))


def _generate(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    found = GENERATE.fullmatch(operator.arguments)
    if found is None:
        return _not_understood(operator, children, scope)
    generator, kept = found[1], ""
    if generator.endswith("]"):
        generator, _, kept = generator[:-1].rpartition(", [")
    lineage = scope.evaluate(scope.marked(generator))
    made = [Column(attribute, lineage) for attribute in read_attributes(found[2])]
    # EXCEPT ALL and INTERSECT ALL repeat rows with a generator that leaves their columns alone.
    if generator.startswith("replicaterows("):
        made = []
    return Relation([*map(scope.column, read_attributes(kept)), *made])


def _expand(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    projections, _, output = operator.arguments.rpartition("], [")
    attributes = read_attributes(output.removesuffix("]"))
    rows = []
    for projection in split_outside(scope.marked(projections[1:])):
        items = split_outside(unwrapped(re.sub(r"^\w+\((.*)\)$", r"\1", projection)))
        rows.append(_paired(attributes, [scope.evaluate(item) for item in items]))
    if not rows:
        return _not_understood(operator, children, scope)
    versions = zip(attributes, zip(*rows, strict=True), strict=True)
    return Relation([Column(a, merged(c.lineage for c in columns)) for a, columns in versions])


def _python_columns(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    calls, _, results = operator.arguments.rpartition("], [")
    lineages = [scope.evaluate(call) for call in split_outside(scope.marked(calls[1:]))]
    attributes = read_attributes(results.rpartition("]")[0])
    return _extended(children[0], _paired(attributes, lineages))


def _python_aggregate(operator: Operator, children: list[Relation], scope: Scope) -> Relation:
    lists = square_lists(operator.arguments)
    if len(lists) < 2:
        return _not_understood(operator, children, scope)
    keys, calls, results = ["", *lists][-3:]
    grouping = scope.select(keys)
    scope.add_indirect(merged(key.lineage for key in grouping), Role.GROUP_BY)
    for call in split_outside(calls):
        lineage = scope.evaluate(scope.marked(call)).through(Role.AGGREGATION)
        ids = re.findall(re.escape(call) + r"#(\d{1,18})", results)
        grouping += [Column(Attribute(call, int(found)), lineage) for found in ids]
    scope.add(grouping)
    return Relation(scope.select(results))


def _python_rows(operator: Operator, _children: list[Relation], scope: Scope) -> Relation:
    scope.findings.usage.functions.update(PYTHON_FUNCTION.findall(operator.arguments)[:1])
    scope.findings.column_gaps.add(OPAQUE_CODE)
    output = "".join(square_lists(operator.arguments)[-1:])
    return Relation([Column(attribute, UNKNOWN) for attribute in read_attributes(output)])


def _objects(operator: Operator, _children: list[Relation], scope: Scope) -> Relation:
    scope.findings.column_gaps.add(OPAQUE_CODE)
    named = re.findall(r" AS ([^#()]{1,200}#\d+L?)", operator.arguments)
    columns = [Column(attribute, UNKNOWN) for attribute in read_attributes(", ".join(named))]
    return Relation(columns, is_ordered="more fields" not in operator.arguments)


def _reused(operator: Operator, children: list[Relation], _scope: Scope) -> Relation:
    """Follow the same rows under new ids."""
    source = children[0]
    listed = operator.listed("Output") or "".join(square_lists(operator.arguments)[:1])
    originals = source.columns if source.is_ordered else []
    columns = []
    for attribute, original in zip_longest(read_attributes(listed), originals):
        # Where the list was cut short, the rest may yet be asked for by their old ids.
        if original and attribute in (None, LEFT_OUT):
            columns.append(original)
        else:
            columns.append(Column(attribute, original.lineage if original else UNKNOWN))
    return Relation(columns, partial_results=source.partial_results)


def _cached(operator: Operator, _children: list[Relation], scope: Scope) -> Relation:
    return Relation([scope.column(found) for found in read_attributes(operator.listed("Output"))])


def _all_of(marked: str, scope: Scope) -> Lineage:
    return merged(scope.evaluate(item) for item in split_outside(marked))


def _paired(attributes: list[Attribute], lineages: list[Lineage]) -> list[Column]:
    if len(attributes) != len(lineages):
        lineages = [UNKNOWN] * len(attributes)
    return list(map(Column, attributes, lineages))


def _extended(relation: Relation, columns: list[Column]) -> Relation:
    return replace(relation, columns=relation.columns + columns)


_KINDS: dict[Step, str] = {
    _unchanged: """AdaptiveSparkPlan AQEShuffleRead BroadcastExchange BroadcastQueryStage Coalesce
        CollectMetrics ColumnarToRow CustomShuffleReader DeltaInvariantChecker EventTimeWatermark
        Exchange InputAdapter LocalLimit ResultQueryStage RowToColumnar Sample ShuffleQueryStage
        StateStoreRestore StateStoreSave Subquery ReusedSubquery TableCacheQueryStage
        WholeStageCodegen WindowGroupLimit WriteFiles""",
    _project: "Project",
    _filter: "Filter",
    _sort: "Sort",
    _limit: "CollectLimit GlobalLimit",
    _top_rows: "TakeOrderedAndProject",
    _join: """BroadcastHashJoin BroadcastNestedLoopJoin CartesianProduct ShuffledHashJoin
        SortMergeJoin""",
    _union: "Union",
    _aggregate: " ".join(AGGREGATES),
    _window: "Window WindowInPandas ArrowWindowPython",
    _generate: "Generate",
    _expand: "Expand",
    _python_columns: "ArrowEvalPython BatchEvalPython",
    _python_aggregate: "AggregateInPandas ArrowAggregatePython",
    _python_rows: """FlatMapCoGroupsInArrow FlatMapCoGroupsInPandas FlatMapGroupsInArrow
        FlatMapGroupsInPandas MapInArrow MapInPandas PythonMapInArrow""",
    _objects: """AppendColumns CoGroup DeserializeToObject MapElements MapGroups MapPartitions
        SerializeFromObject""",
    _reused: "ReusedExchange InMemoryRelation",
    _cached: "InMemoryTableScan",
}
STEPS = {kind: step for step, kinds in _KINDS.items() for kind in kinds.split()}
"""Each takes at least one child."""


def is_scan(operator: Operator) -> bool:
    return operator.kind.endswith("Scan") or operator.title.startswith(MAKES_ITS_OWN_ROWS)


def _scan(operator: Operator, scope: Scope) -> Relation:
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
    partition_filters = operator.listed("PartitionFilters")
    if operator.title.startswith("Scan hive"):
        partition_filters = "".join(square_lists(operator.arguments)[2:3])
    for condition in split_outside(scope.marked(partition_filters)):
        scope.filter(condition)
    _note_pushed_filters(operator, places, scope.findings)
    return Relation(columns)


def _column(attribute: Attribute, places: list[Place], type_name: str | None) -> Column:
    if not places or attribute.id is None:
        return Column(attribute, Lineage(type=type_name, is_complete=False))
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
    listings = [_paths(operator.fields.get(name, "")) for name in ("Location", "Locations")]
    paths, count = max((paths for paths, _ in listings), key=len), max(n for _, n in listings)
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


def _paths(location: str) -> tuple[list[str], int]:
    """Give the paths that are printed whole, and how many there are at least."""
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
