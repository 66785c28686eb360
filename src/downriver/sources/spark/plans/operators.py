"""Read a plan's operators into one form, whichever way Spark printed them.

`EXPLAIN FORMATTED` has trees of numbered operators and then each one's details. `sparkPlanInfo` has
a one-line summary of each. Every log has the summaries, but their lists stop at 25 fields.
"""

import re
from collections import defaultdict

from msgspec import Struct

from downriver.sources.spark.plans.expressions import ID, split_outside, square_lists, unwrapped

KIND = re.compile(r"(?:Execute )?([A-Za-z]\w{0,80})")
SUBQUERY_ID = re.compile(r"subquery#(\d{1,18})")

HEADING = "== Physical Plan ==\n"
CUT_SHORT = re.compile(r"\.\.\. \d+ more characters\s*\Z")
SUBQUERY_HEADING = re.compile(r"^Subquery:\d+ Hosting operator id = (.*)\n", re.MULTILINE)
DETAILS_HEADING = re.compile(r"\n\n\((\d{1,9})\) (.*)")
TREE_LINE = re.compile(r"(?P<indent>[ :+-]*+)(?:\* )?(?P<text>.+)")
NUMBERED = re.compile(r"(?P<title>.*?) \((?P<number>\d{1,9})\)(?:, .*)?")
REUSES = re.compile(r"\[Reuses operator id: (\d{1,9})\]")
FIELD = re.compile(r"([A-Z][A-Za-z ]{1,30}?)(?: ?\[\d+\])? ?: (.*)")
ALWAYS_A_FIELD = re.compile(r"(?:Input|Output|Arguments|Location|ReadSchema|Join \w+)\b")
OTHER_LINES = "Other"
INITIAL_PLAN = "== Initial Plan =="
LATER_PLANS = ("== Current Plan ==", "== Final Plan ==")

SCAN_COLUMNS = re.compile(r"\[(?:\]|(?=[^\[\]]*#\d).*?(?:#\d+L?|more fields)\])", re.DOTALL)
SCAN_FIELD = re.compile(r"(?:^|,? )([A-Z][A-Za-z]{1,30}): ")
LOGICAL_AGGREGATE = re.compile(r"^[ :+-]*+Aggregate (\[.*)", re.MULTILINE)
SUBQUERIES = ("Subquery", "ReusedSubquery")
AGGREGATES = ("HashAggregate", "ObjectHashAggregate", "SortAggregate")
UNFINISHED = ("partial_", "merge_")
UNUSED_IDS = 10**15


class Operator(Struct, eq=False):
    title: str
    """Such as `Project` or `Scan parquet shop.orders`."""
    fields: dict[str, str] = {}
    """Named as in `EXPLAIN FORMATTED`: `Output`, `Condition`, `Arguments`."""
    children: list["Operator"] = []

    @property
    def kind(self) -> str:
        """The title's first word, which holds no names or values and so may be shown."""
        found = KIND.match(self.title)
        return found[1] if found else "unnamed"

    @property
    def arguments(self) -> str:
        return self.fields.get("Arguments", "")

    def listed(self, name: str) -> str:
        return unwrapped(self.fields.get(name, ""))


class Plan(Struct):
    root: Operator
    subqueries: dict[int, Operator] = {}
    summary: Operator | None = None
    """Where the formatted plan was read: the root of the summaries."""

    def operators(self) -> list[Operator]:
        roots = [self.root, *self.subqueries.values()]
        return [operator for root in roots for operator in bottom_up(root)]


def bottom_up(root: Operator) -> list[Operator]:
    """List each operator once, after its children. Plans can be deeper than Python's stack."""
    order, seen, waiting = [], {root}, [(root, iter(root.children))]
    while waiting:
        operator, children = waiting[-1]
        child = next((child for child in children if child not in seen), None)
        if child is None:
            order.append(operator)
            waiting.pop()
        else:
            seen.add(child)
            waiting.append((child, iter(child.children)))
    return order


class Branch(Struct):
    text: str
    indent: int
    children: list["Branch"] = []


class PlanInfo(Struct, rename="camel"):
    node_name: str = ""
    simple_string: str = ""
    children: list["PlanInfo"] = []
    metadata: dict[str, str] = {}


def read_plan(description: str, info: PlanInfo) -> Plan:
    summaries = _read_summaries(info, description)
    return _read_formatted(description, summaries) or summaries


def _read_formatted(description: str, summaries: Plan) -> Plan | None:
    """Read `EXPLAIN FORMATTED` text, unless it has another form or lacks an operator's details."""
    description = description.replace("\r\n", "\n")
    if not description.startswith(HEADING) or CUT_SHORT.search(description[-80:]):
        return None
    main, *rest = SUBQUERY_HEADING.split(description.removeprefix(HEADING))
    sections = [main.removesuffix("===== Subqueries =====\n\n"), *rest[1::2]]
    operators = {number: found for text in sections for number, found in _details(text).items()}
    root, *others = [_link(_tree(text.partition("\n\n")[0]), operators) for text in sections]
    if root is None:
        return None
    for operator in operators.values():
        reused = REUSES.search(operator.fields.get(OTHER_LINES, ""))
        if reused and reused[1] in operators:
            operator.children = [operators[reused[1]]]
    hosts = [SUBQUERY_ID.search(heading) for heading in rest[::2]]
    pairs = zip(hosts, others, strict=True)
    plan = Plan(root, {int(host[1]): subquery for host, subquery in pairs if host and subquery})
    _add_summaries(plan, summaries)
    return plan


def _read_summaries(info: PlanInfo, description: str) -> Plan:
    plan = Plan(_operator(info))
    waiting = [(info, plan.root)]
    while waiting:
        parent_info, parent = waiting.pop()
        for child_info in parent_info.children:
            child = _operator(child_info)
            waiting.append((child_info, child))
            if not child.title.startswith(SUBQUERIES):
                parent.children.append(child)
            elif found := SUBQUERY_ID.search(child_info.simple_string):
                plan.subqueries.setdefault(int(found[1]), child)
    _add_aggregate_results(plan, description)
    return plan


def _add_summaries(plan: Plan, summaries: Plan) -> None:
    """Add what the description leaves out: a cache's subqueries, and a scan's later paths."""
    locations = defaultdict(set)
    for operator in summaries.operators():
        if "Location" in operator.fields:
            locations[_identity(operator)].add(operator.fields["Location"])
    for operator in plan.operators():
        if "Location" in operator.fields and len(found := locations[_identity(operator)]) == 1:
            operator.fields["Locations"] = min(found)
    plan.subqueries = summaries.subqueries | plan.subqueries
    plan.summary = summaries.root


def _identity(operator: Operator) -> tuple[str, str]:
    first = ID.search(operator.listed("Output"))
    return operator.title, first[1] if first else ""


def _details(section: str) -> dict[str, Operator]:
    parts = DETAILS_HEADING.split(section)[1:]
    return {
        number: Operator(heading, _fields(heading, body))
        for number, heading, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    }


def _fields(heading: str, body: str) -> dict[str, str]:
    lines = {OTHER_LINES: [heading]}
    current = lines[OTHER_LINES]
    for line in body.strip("\n").split("\n"):
        # A literal may hold line breaks, and then its list is still open.
        is_open = current[0].startswith(("[", "(")) and not current[-1].endswith(("]", ")"))
        found = FIELD.fullmatch(line)
        if found and found[1] not in lines and (not is_open or ALWAYS_A_FIELD.match(line)):
            current = lines[found[1]] = [found[2]]
        elif is_open or current is lines.get("Arguments"):
            current.append(line)
        else:
            lines[OTHER_LINES].append(line)
    return {name: "\n".join(value) for name, value in lines.items()}


def _tree(text: str) -> Branch | None:
    top = Branch("", -1)
    path = [top]
    for line in filter(None, map(TREE_LINE.fullmatch, text.split("\n"))):
        branch = Branch(line["text"], len(line["indent"]))
        if branch.text.startswith("=="):
            _open_version(branch, path)
        else:
            while path[-1].indent >= branch.indent:
                path.pop()
        path[-1].children.append(branch)
        path.append(branch)
    return top.children[0] if top.children else None


def _open_version(heading: Branch, path: list[Branch]) -> None:
    """Place a heading by its order, since a nested one's indent cannot be trusted.

    `== Final Plan ==` follows its operator, `== Initial Plan ==` comes next, and the plan under
    each starts in the heading's own column.
    """
    heading.indent = max(heading.indent - 1, 0)
    awaiting = [at for at, branch in enumerate(path) if branch.text in LATER_PLANS]
    if heading.text == INITIAL_PLAN and awaiting:
        del path[awaiting[-1] :]


def _link(root: Branch | None, operators: dict[str, Operator]) -> Operator | None:
    top = Operator("")
    waiting = [(root, top)] if root else []
    while waiting:
        branch, parent = waiting.pop()
        line = NUMBERED.fullmatch(branch.text)
        if line is None or line["number"] not in operators:
            return None
        operator = operators[line["number"]]
        operator.title, operator.children = line["title"].strip(), []
        parent.children.append(operator)
        waiting += [(child, operator) for child in reversed(_as_first_planned(branch.children))]
    return top.children[0] if top.children else None


def _as_first_planned(children: list[Branch]) -> list[Branch]:
    """Choose the first plan, since adaptive execution prunes what the day's data left empty."""
    versions = {child.text: child.children for child in children if child.text.startswith("==")}
    return versions.get(INITIAL_PLAN) or next(iter(versions.values()), children)


def _operator(info: PlanInfo) -> Operator:
    operator = Operator(info.node_name.strip())
    arguments = info.simple_string.removeprefix(operator.title).strip()
    operator.fields = _summary_fields(operator.kind, arguments) | info.metadata
    return operator


def _summary_fields(kind: str, arguments: str) -> dict[str, str]:
    if kind.endswith("Scan"):
        return _scan_fields(arguments)
    if kind in AGGREGATES:
        return dict(zip(("Keys", "Functions"), square_lists(arguments[1:-1]), strict=False))
    if kind.endswith("Join") or kind == "CartesianProduct":
        return {"Join type": arguments, "Join condition": arguments}
    if kind == "ReusedExchange":
        return dict(zip(("Output",), square_lists(arguments), strict=False))
    return {{"Project": "Output", "Filter": "Condition"}.get(kind, "Arguments"): arguments}


def _scan_fields(arguments: str) -> dict[str, str]:
    columns = SCAN_COLUMNS.search(arguments)
    if columns is None:
        return {}
    other, *rest = SCAN_FIELD.split(arguments[columns.end() :])
    named = dict(reversed(list(zip(rest[::2], rest[1::2], strict=True))))
    return named | {"Output": columns[0], "Other": "\n" + other.strip()}


def _add_aggregate_results(plan: Plan, description: str) -> None:
    """Add what each aggregate yields, which only an extended description has."""
    optimized = description.partition("== Optimized Logical Plan ==")[2].partition("\n\n")[0]
    # An empty list of keys is not printed.
    logical = [["", "", *square_lists(line)][-2:] for line in LOGICAL_AGGREGATE.findall(optimized)]
    for root in (plan.root, *plan.subqueries.values()):
        for operator in reversed(bottom_up(root)):
            if operator.kind in AGGREGATES:
                _take_results(operator, logical)


def _take_results(aggregate: Operator, logical: list[list[str]]) -> None:
    keys, functions = aggregate.listed("Keys"), split_outside(aggregate.listed("Functions"))
    matches = [lists for lists in logical if lists[0] == keys]
    matches = [lists for lists in matches if all(call in lists[1] for call in functions)]
    if len({lists[1] for lists in matches}) == 1:
        logical.remove(matches[0])
        results = matches[0][1]
        attributes = {call: f"result#{UNUSED_IDS + n}" for n, call in enumerate(functions)}
        for call in sorted(attributes, key=len, reverse=True):
            results = results.replace(call, attributes[call])
        aggregate.fields["Aggregate Attributes"] = f"[{', '.join(attributes.values())}]"
        aggregate.fields["Results"] = f"[{results}]"
