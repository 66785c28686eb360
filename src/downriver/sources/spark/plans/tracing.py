"""Follow a plan from its scans to its result, and find what it writes."""

import re
from typing import NamedTuple

from msgspec import Struct, field

from downriver.sources.spark.plans.expressions import square_lists
from downriver.sources.spark.plans.operators import Operator, Plan, PlanInfo, bottom_up, read_plan
from downriver.sources.spark.plans.scope import Findings, Place, Relation
from downriver.sources.spark.plans.steps import STEPS, Tracer, is_scan

QUOTED_TABLE = re.compile(r"(?:^|, )((?:`[^`]+`\.){0,2}`[^`]+`)(?:, |$)")
HIVE_TABLE = re.compile(r"Database: ?(\w+), TableName: (\w+)")
V2_TABLE = re.compile(r"\(table=([\w`.$-]+)|Some\(((?:`?\w+`?\.){1,2}`?\w+`?)\)")
V2_IDENTIFIER = re.compile(r"@[\da-f]+, ([\w`.$-]+), ")
DELTA_PATH = re.compile(r"DeltaTableV2\([^,]*,([^,]+),")
FIRST_PATH = re.compile(r"(.*?), (?:true|false), ")
OPTION = r"(?:[\[(]|, ){}(?:=| -> )(.*?)(?:, [\w.]+(?:=| -> )|[\])], \w+$)"
SAVE_MODE = re.compile(r", (Append|Overwrite|ErrorIfExists|Ignore)(?:, |$)")
HIVE_OVERWRITES = re.compile(r", (true|false), (?:true|false), ")
STATIC_PARTITION = re.compile(r"\b(\w+)(?:=| -> )Some\(")
REDACTED = "(redacted)"

VERBS = {"Append": "append", "Overwrite": "overwrite", "true": "overwrite", "false": "append"}
V2_WRITES = {
    "AppendData": "append",
    "AppendDataExecV1": "append",
    "OverwriteByExpression": "overwrite",
    "OverwriteByExpressionExecV1": "overwrite",
    "OverwritePartitionsDynamic": "overwrite",
    "ReplaceData": "modify",
    "WriteDelta": "modify",
    "WriteToDataSourceV2": "append",
}
V2_CREATES = {
    "CreateTableAsSelect": "create",
    "AtomicCreateTableAsSelect": "create",
    "ReplaceTableAsSelect": "overwrite",
    "AtomicReplaceTableAsSelect": "overwrite",
}
TABLE_WRITES = {
    "CreateDataSourceTableAsSelectCommand",
    "CreateHiveTableAsSelectCommand",
    "OptimizedCreateHiveTableAsSelectCommand",
    "InsertIntoHiveTable",
}
UNNAMED_WRITES = re.compile(
    r"InsertInto|MergeInto|CopyInto|WriteInto|LoadData|AsSelect|^(?:Update|Delete)\w*(?:Command|Table)"
)

WRAPPERS = {"AdaptiveSparkPlan", "ResultQueryStage", "WholeStageCodegen"}
FIELDS_CUT_SHORT = "Spark cut a list of fields short; raise spark.sql.debug.maxToStringFields"
NO_DETAILS = "the log lacks the formatted plan; set spark.sql.ui.explainMode to formatted"
TOO_DEEP = "the plan's subqueries are nested too deeply to follow"


class Write(NamedTuple):
    verb: str
    place: Place | None
    """None where the plan does not say."""
    column_names: tuple[str, ...] = ()
    constant_columns: tuple[str, ...] = ()
    """Partitions that the statement fixes, which are not among the query's columns."""


class Traced(Struct):
    """One execution's plan."""

    findings: Findings = field(default_factory=Findings)
    write: Write | None = None
    result: Relation | None = None
    """None for a command, which has no query of its own."""


def trace(description: str, info: PlanInfo) -> Traced:
    plan = read_plan(description, info)
    top = _unwrapped(plan.root)
    traced = Traced(write=_write_of(top))
    query: Operator | None = top
    # `DeserializeToObject` hands the rows on as an RDD, which is how JDBC writes them.
    if traced.write or top.kind == "DeserializeToObject":
        query = top.children[0] if top.children else None
    # Under a command the description shows a logical plan, which another execution carries out.
    has_query = _unwrapped(plan.summary or plan.root).children or is_scan(top)
    if has_query and query:
        try:
            traced.result = Tracer(plan, traced.findings).relation(query)
        except RecursionError:
            traced.findings.gaps.add(TOO_DEEP)
        if query is top and top.children and top.kind not in STEPS:
            traced.findings.gaps.add(f"the operator {top.kind} is not understood, and may write")
        _explain_untraced(traced, plan)
    return traced


def _write_of(operator: Operator) -> Write | None:
    kind = operator.kind
    # `Execute SomeCommand` may leave its arguments to a child called `SomeCommand`.
    arguments = next((c for c in operator.children if c.kind == kind), operator).arguments
    mode = SAVE_MODE.search(arguments) or HIVE_OVERWRITES.search(arguments)
    verb = VERBS.get(mode[1] if mode else "", "create")
    if kind == "InsertIntoHadoopFsRelationCommand":
        return _to_files(arguments)
    if kind in TABLE_WRITES:
        place = Place(table=table) if (table := _table(arguments)) else None
        fixed = tuple(STATIC_PARTITION.findall(arguments))
        return Write(verb, place, _column_names(arguments), fixed)
    if kind == "SaveIntoDataSourceCommand":
        return Write(verb, _from_options(arguments))
    if kind in V2_CREATES:
        identifier = V2_IDENTIFIER.search(arguments)
        return Write(V2_CREATES[kind], Place(table=identifier[1]) if identifier else None)
    if kind in V2_WRITES and "NoopWrite" not in arguments:
        name, path = V2_TABLE.search(arguments), DELTA_PATH.search(arguments)
        place = Place(path[1] if path else None, (name[1] or name[2]) if name else None)
        return Write(V2_WRITES[kind], place if name or path else None)
    return Write("modify", None) if UNNAMED_WRITES.search(kind) else None


def _to_files(arguments: str) -> Write:
    mode, path = SAVE_MODE.search(arguments), FIRST_PATH.match(arguments)
    table = _table(arguments[mode.end(1) :]) if mode else None
    place = Place(path[1], table) if path and REDACTED not in path[1] else None
    return Write(VERBS.get(mode[1] if mode else "", "create"), place, _column_names(arguments))


def _table(arguments: str) -> str | None:
    if quoted := QUOTED_TABLE.search(arguments):
        return quoted[1]
    hive = HIVE_TABLE.search(arguments)
    return f"{hive[1]}.{hive[2]}" if hive else None


def _column_names(arguments: str) -> tuple[str, ...]:
    lists = square_lists(arguments)
    return tuple(lists[-1].split(", ")) if lists and "TableName: " not in lists[-1] else ()


def _from_options(arguments: str) -> Place | None:
    def option(name: str) -> str | None:
        found = re.search(OPTION.format(name), arguments, re.IGNORECASE)
        return found[1] if found and REDACTED not in found[1] else None

    if table := option("dbtable"):
        return Place(table=table, is_jdbc=True, url=option("url"))
    path = option("path")
    return Place(path) if path else None


def _unwrapped(root: Operator) -> Operator:
    return next((o for o in reversed(bottom_up(root)) if o.kind not in WRAPPERS), root)


def _explain_untraced(traced: Traced, plan: Plan) -> None:
    result, gaps = traced.result, traced.findings.column_gaps
    is_whole = result and result.is_ordered and all(c.lineage.is_complete for c in result.columns)
    if is_whole and not gaps:
        return
    if plan.summary is None:
        gaps.add(NO_DETAILS)
    texts = (text for operator in plan.operators() for text in operator.fields.values())
    if any(" more fields" in text for text in texts):
        gaps.add(FIELDS_CUT_SHORT)
