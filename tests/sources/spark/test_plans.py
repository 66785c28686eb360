"""Plans as older or other Sparks print them, and expressions that are hard to take apart."""

import random

import pytest

from downriver.sources.spark.plans.operators import PlanInfo
from downriver.sources.spark.plans.tracing import trace
from tests.sources.spark.logs import WRITE, column_edges, node, saved, scan, whole_log, write

SOURCE = scan("file:/t", "a#1,b#2,c d#3,password#4")
OTHER = scan("file:/u", "x#8,y#9")


@pytest.fixture
def read(catalog, tmp_path):
    """Ingests a plan, and gives its column edges."""

    def ingest(plan, description=""):
        log = saved(tmp_path / "log", whole_log(plan, description=description))
        assert not catalog.ingest(log).rejected
        return column_edges(catalog.lineage(columns=True).to_dict())

    return ingest


def gaps(catalog):
    return str(catalog.status().to_dict()["unresolved"])


def traced(plan, description=""):
    def info(part):
        children = [info(child) for child in part["children"]]
        return PlanInfo(part["nodeName"], part["simpleString"], children, part["metadata"])

    return trace(description, info(plan))


def projected(expression):
    return write(node("Project", f"[b#2, {expression} AS r#20, a#1]", SOURCE), "b, r, a")


@pytest.mark.parametrize(
    ("expression", "sources"),
    [
        ("c d#3", "c d identity"),
        ("one, (two", ""),
        ("concat(a#1,  (, c d#3)", "a transformation; c d transformation"),
        ("regexp_replace(a#1, \\[x, , y AS z, 1)", "a transformation"),
        ("if ((a#1 > 1)) b#2 else no", "a conditional; b transformation"),
        (
            "CASE WHEN (a#1 = 1) THEN CASE WHEN isnull(b#2) THEN 0 END ELSE c d#3 END",
            "a conditional; b conditional; c d transformation",
        ),
        ("a#1[0].street", "a transformation"),
        (
            "transform(a#1, lambdafunction((lambda x#7 + b#2), lambda x#7, false))",
            "a transformation; b transformation",
        ),
        ("HiveSimpleUDF#shop.Mask(a#1)", "a transformation"),
        ("knownfloatingpointnormalized(normalizenanandzero(a#1))", "a identity"),
        ("(" * 500 + "a#1" + " + 1)" * 500, "a transformation"),
    ],
    ids=lambda value: value[:30],
)
def test_expressions(read, catalog, expression, sources):
    expected = {f"t.{source} out.r" for source in sources.split("; ") if source}
    assert read(projected(expression)) == expected | {"t.a identity out.a", "t.b identity out.b"}
    assert gaps(catalog) == "[]"


@pytest.mark.parametrize(
    ("expression", "parameters"),
    [
        ("(5 < cast(a#1 as int))", {"a > ?": ["5"]}),
        ("NOT (a#1.city = Bergen)", {"a.city <> ?": ["Bergen"]}),
        ("(a#1 IN (x,y) OR b#2 INSET 1, 2)", {"a IN (?)": ["x", "y"], "b IN (?)": ["1", "2"]}),
        ("round((a#1 * 1.5), 2)", {"a * ?": ["1.5"], "round(a * ?, ?)": ["2"]}),
        ("CASE WHEN (a#1 = 1) THEN written ELSE 7 END", {"a = ?": ["1"]}),
        ("coalesce(concat(a#1, written), 0)", {}),
        ("(password#4 = hidden)", {}),
        ("(a#1.token = hidden)", {}),
        ("(a#1[api_key] = hidden)", {}),
        ("aes_encrypt(a#1, (b#2 + 42))", {}),
    ],
)
def test_parameters_are_tied_to_their_place_and_hold_no_written_value(expression, parameters):
    assert traced(projected(expression)).findings.usage.parameters == parameters


@pytest.mark.parametrize(
    ("query", "names", "edges"),
    [
        (
            node(
                "SortMergeJoin", "[a#1], [x#8], LeftAnti, (b#2 > y#9)", scan("/t", "a#1,b#2"), OTHER
            ),
            "a, b",
            "t.a identity out.a; t.b identity out.b; t.a join out; t.b join out; u.x join out;"
            " u.y join out",
        ),
        (
            node(
                "TakeOrderedAndProject",
                "(limit=3, orderBy=[y#9 DESC NULLS LAST], output=[x#8])",
                OTHER,
            ),
            "x",
            "u.x identity out.x; u.y sort out",
        ),
        (
            node("Expand", "[List(x#8, 0), List(y#9, 1)], [v#30, n#31]", OTHER),
            "v, n",
            "u.x identity out.v; u.y identity out.v",
        ),
        (
            node("Generate", "replicaterows(y#9, x#8), [x#8], false, [x#8]", OTHER),
            "x",
            "u.x identity out.x",
        ),
        (
            node("AggregateInPandas", "[x#8], [f(y#9)#30], [x#8, f(y#9)#30#31 AS m#32]", OTHER),
            "x, m",
            "u.x identity out.x; u.x group_by out; u.y aggregation out.m",
        ),
        (
            node(
                "Project",
                "[__pivot_y AS `y`#30[0] AS first#31]",
                node("Project", "[array(y#9) AS __pivot_y AS `y`#30]", OTHER),
            ),
            "first",
            "u.y transformation out.first",
        ),
        (
            node(
                "Union",
                "",
                OTHER,
                node(
                    "Project",
                    "[q#41, p#40]",
                    node("ReusedExchange", "[p#40, q#41], Exchange", OTHER),
                ),
            ),
            "x, y",
            "u.x identity out.x; u.y identity out.x; u.x identity out.y; u.y identity out.y",
        ),
        (
            node("Scan JDBCRelation(u) [numPartitions=1]", "[x#8] PushedFilters: [*EqualTo(y,2)]"),
            "x",
            "u.x identity out.x; u.y filter out",
        ),
    ],
    ids=["anti join", "top", "expand", "except all", "pandas", "pivot", "reuse", "pushed filter"],
)
def test_operators(read, query, names, edges):
    assert read(write(query, names)) == set(edges.split("; "))


def test_an_extended_description_says_what_an_aggregate_yields(read):
    partial = node("HashAggregate", "(keys=[x#8], functions=[partial_sum(y#9)])", OTHER)
    final = node(
        "HashAggregate", "(keys=[x#8], functions=[sum(y#9)])", node("Exchange", "", partial)
    )
    description = (
        "== Optimized Logical Plan ==\n+- Aggregate [x#8], [(sum(y#9) * 2) AS twice#12L, x#8]\n\n"
    )
    assert read(write(final, "twice, x"), description) == {
        "u.y aggregation out.twice",
        "u.x identity out.x",
        "u.x group_by out",
    }


FORMATTED = f"""== Physical Plan ==
{WRITE} (6)
+- AdaptiveSparkPlan (5)
   +- == Current Plan ==
      LocalTableScan (4)
   +- == Initial Plan ==
      HashAggregate (3)
      +- HashAggregate (2)
         +- Scan parquet  (1)


(1) Scan parquet
Output [2]: [x#8, y#9]
Location: InMemoryFileIndex [file:/u]
ReadSchema: struct<x:decimal(4,2),y:int>

(2) HashAggregate
Keys [1]: [x#8]
Functions [1]: [partial_count(y#9)]

(3) HashAggregate
Keys [1]: [x#8]
Functions [1]: [count(y#9)]
Aggregate Attributes [1]: [count(y#9)#10L]
Results [3]: [x#8, count(y#9)#10L AS n#11L, two
Lines: long AS note#12]

(4) LocalTableScan
Output [3]: [x#8, n#11L, note#12]

(5) AdaptiveSparkPlan
Arguments: isFinalPlan=false

(6) {WRITE}
Arguments: file:/out, false, Parquet, Map(path -> out), Append, [x, n, note]
"""


def test_the_first_plan_counts_though_adaptive_execution_emptied_it(read, catalog):
    edges = read(write(node("LocalTableScan"), "x, n, note"), FORMATTED)
    assert edges == {"u.x identity out.x", "u.x group_by out", "u.y aggregation out.n"}
    assert gaps(catalog) == "[]"


@pytest.mark.parametrize(
    ("query", "gap"),
    [
        (node("Project", "[x#8, ... 1 more fields]", OTHER), "cut a list of fields short"),
        (node("Shuffle9000", "[y#30]", OTHER), "Shuffle9000 is not understood"),
        (node("Project", "[x#8, sum(z)#77 AS y#30]", OTHER), "not every source is known of y"),
        (scan("file:/u, ...", "x#8,y#9"), "cut a list of input paths short"),
        (node("Union", "", OTHER, node("Scan ExistingRDD", "[p#1,q#2]")), "held by the program"),
    ],
)
def test_what_cannot_be_seen_is_said(read, catalog, query, gap):
    assert "u.x identity out.x" in read(write(query, "x, y"))
    assert gap in gaps(catalog)


@pytest.mark.parametrize(
    ("name", "gap"),
    [("Execute MergeIntoCommand", "does not name"), ("Publish", "not understood, and may write")],
)
def test_a_write_that_is_not_understood_is_said(read, catalog, name, gap):
    assert read(node(name, "", OTHER)) == set()
    assert gap in gaps(catalog)


def test_a_path_that_was_cut_short_is_not_a_dataset(read, catalog):
    cut = node(
        "BatchScan", "[x#8] ParquetScan Location: InMemoryFileIndex[file:/long/pa..., Format: orc"
    )
    assert read(write(cut, "x")) == set()
    assert [dataset.name for dataset in catalog.lineage().datasets] == ["/out"]


def test_a_plan_may_be_deeper_than_pythons_stack():
    query = PlanInfo("Scan parquet", "FileScan parquet [a#1]", metadata={"Location": "I[/t]"})
    for _ in range(3_000):
        query = PlanInfo("Filter", "Filter (a#1 > 0)", [query])
    assert len(trace("", query).findings.whole_result()) == 1


PIECES = [
    *"()[]#,`\n ",
    ", ",
    " AS ",
    "x#8",
    "#9L",
    "CASE WHEN ",
    " END",
    "... 9 more fields",
    "\ue000",
]
KINDS = """Project Filter Sort Union Window Generate Expand HashAggregate SortMergeJoin BatchScan
    ReusedExchange InMemoryRelation ArrowEvalPython AggregateInPandas MapInPandas CollectLimit
    TakeOrderedAndProject AppendData CreateTableAsSelect SaveIntoDataSourceCommand Subquery"""
ARGUMENTS = [
    "[x#8, if ((y#9 > 1)) f(x#8)#3 else cast(y#9.z as int) AS z#10], [x#8 ASC NULLS LAST], true",
    "explode(x#8), [y#9], false, [z#10]",
    "[[x#8, 0], [Subquery subquery#5, [id=#6], 1]], [p#10, q#11]",
    "(keys=[x#8], functions=[sum(y#9) FILTER (WHERE x#8 IN (1,2))])",
]


def test_no_damaged_plan_raises(catalog, tmp_path):
    chance = random.Random(0)

    def damaged(text):
        for _ in range(chance.randrange(4)):
            at = chance.randrange(len(text) + 1)
            text = text[:at] + chance.choice(PIECES) + text[at + chance.choice([0, 1, 9]) :]
        return text

    def grown(depth):
        children = [grown(depth - 1) for _ in range(chance.randrange(3))] if depth else [OTHER]
        return node(chance.choice(KINDS.split()), damaged(chance.choice(ARGUMENTS)), *children)

    logs = [
        saved(tmp_path / f"logs/{n}", whole_log(write(grown(2), "x, y"), description=text))
        for n in range(600)
        for text in [damaged(FORMATTED) if n % 2 else ""]
    ]
    assert not catalog.ingest(logs[0].parent).rejected
