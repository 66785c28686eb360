import os
import re
import subprocess
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from downriver.cli.impact_report import format_markdown
from downriver.model.errors import InputError
from tests.support.events import column_lineage, dataset, event, used

RENAMED = "SELECT day, sum(amount) AS cents FROM staged GROUP BY day"
ADAPTED = "CREATE VIEW report AS SELECT day, cents / 100 AS euros FROM totals"
RECIPES = Path(__file__).parents[2] / "docs" / "pull-requests.md"


@pytest.fixture
def diff(catalog, shop):
    def compare(both=(), **edits):
        both = dict(both)
        return catalog.impact_of_diff(shop("old", **both), shop("new", **both | edits))

    return compare


def edits(found):
    return [(edit.dataset, edit.kind, edit.column) for edit in found.edits]


def harmed(found):
    return {asset.name: asset.outcome for asset in found.assets if asset.outcome != "unaffected"}


def dashboard(name, column):
    lineage = column_lineage(tile=[used(column)])
    output = dataset(name, datasetType={"datasetType": "DASHBOARD"}, columnLineage=lineage)
    return event(f"refresh_{name}", [column.rpartition(".")[0]], [output])


def test_an_added_column_changes_only_its_table(diff):
    found = diff(
        totals="select day, SUM(s.amount) total -- in cents\nfrom staged s group by 1",
        staged="CREATE TABLE staged AS SELECT *, amount > 9 AS big FROM orders WHERE amount > 0",
        extra="SELECT big FROM staged",
    )
    assert sorted(edits(found)) == [
        ("extra", "new_table", None),
        ("staged", "added", "big"),
        ("totals", "cosmetic", None),
    ]
    assert harmed(found) == {"staged": "changes", "extra": "changes"}
    assert {asset.name for asset in found.assets} == {*harmed(found), "totals", "report", "notes"}


@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        ("SELECT * FROM totals UNION ALL SELECT day, amount FROM orders", "fails"),
        ("CREATE TABLE reader (d DATE, n INT); INSERT INTO reader SELECT * FROM totals", "fails"),
        ("SELECT id FROM totals JOIN orders USING (day)", "fails"),
        ("SELECT count(*) AS n FROM (SELECT DISTINCT * FROM totals) AS rows_", "may_change"),
        ("SELECT * FROM totals", None),
    ],
)
def test_an_added_column_is_not_harmless_everywhere(diff, reader, expected):
    wider = "SELECT day, sum(amount) AS total, min(id) AS id FROM staged GROUP BY day"
    found = diff({"reader": reader, "last": "SELECT 1 AS one FROM reader"}, totals=wider)
    assert harmed(found).get("last") == expected


def test_a_reader_fails_unless_it_is_adapted_too(diff):
    assert harmed(diff(totals=RENAMED)) == {"totals": "changes", "report": "fails"}
    found = diff(totals=RENAMED, report=ADAPTED)
    assert edits(found) == [("totals", "renamed", "total"), ("report", "cosmetic", None)]
    assert harmed(found) == {"totals": "changes"}


def test_several_edits_give_one_answer(diff):
    found = diff(
        orders="CREATE TABLE orders (id INT, day DATE, amount INT)",
        totals="SELECT day, sum(amount * 2) AS total FROM staged GROUP BY day",
    )
    assert harmed(found) == {
        "orders": "changes",
        "staged": "changes",
        "notes": "fails",
        "report": "changes",
        "totals": "changes",
    }
    assert len({asset.name for asset in found.assets}) == len(found.assets)


def test_a_table_that_is_removed_or_renamed(diff):
    assert harmed(diff(totals=None)) == {"totals": "changes", "report": "fails"}
    sums = "SELECT day, sum(amount) AS total FROM staged GROUP BY day"
    found = diff(
        totals=None, sums=sums, report=ADAPTED.replace("cents", "total").replace("totals", "sums")
    )
    assert edits(found) == [("totals", "renamed", None), ("report", "cosmetic", None)]
    assert harmed(found) == {"totals": "changes", "sums": "changes"}


@pytest.mark.parametrize("file", ["b.db", "a  b.db"])
def test_what_is_not_followed_is_noted(diff, file):
    found = diff({"setup": "ATTACH 'a b.db' AS shop"}, setup=f"ATTACH '{file}' AS shop")
    assert [(gap.where, gap.blocking) for gap in found.unchecked] == [("setup.sql", True)]


def test_the_templates_of_a_folder_are_rendered(diff):
    report = "SELECT {% if short %} day {% else %} total + 1 {% endif %} AS shown FROM totals"
    assert harmed(diff({"report": report}, totals=RENAMED))["report"] == "fails"
    found = diff({"report": report}, report=report.replace("+ 1", "+ 2"))
    assert edits(found) == [("report", "expression", "shown")]
    found = diff({"report": "SELECT day, {{ figures() }} AS f FROM totals"}, totals=RENAMED)
    assert harmed(found) == {"totals": "changes", "report": "may_change"}
    assert "report.sql" in {gap.where for gap in found.unchecked}


def test_a_cycle_ends(diff):
    cycle = {"a": "SELECT x FROM b", "b": "SELECT x FROM a"}
    assert harmed(diff(cycle, a="SELECT x AS y FROM b"))["b"] == "fails"


def test_the_store_adds_readers_but_not_behind_what_is_adapted(diff, catalog, shop):
    catalog.ingest(shop("deployed"), namespace="db")
    catalog.ingest([dashboard("sales", "totals.total"), dashboard("board", "report.euros")])
    failing = dict.fromkeys(["report", "sales", "board"], "fails")
    assert harmed(diff(totals=RENAMED)) == {"totals": "changes"} | failing
    assert harmed(diff(totals=RENAMED, report=ADAPTED)) == {"totals": "changes", "sales": "fails"}
    assert {kept.change.kind for kept in catalog.predictions().predictions} == {"rename"}


def test_a_table_that_the_store_has_twice_is_unchecked(diff, catalog, shop):
    for namespace in ("east", "west"):
        catalog.ingest(shop(namespace), namespace=namespace)
    [gap] = diff(totals=RENAMED, report=ADAPTED).unchecked
    assert (gap.where, gap.remedy, gap.blocking) == ("totals", "Give --namespace.", True)


def test_names_stay_text_in_markdown(diff):
    name = "x @team|`<img src=x>[a](b) #1 www.example.com"
    odd = f'CREATE VIEW "{name}" AS SELECT day AS "{name}", total FROM totals'
    found = diff({"odd": odd}, totals=RENAMED, odd=odd.replace("day AS", "day + 1 AS"))
    tokens = MarkdownIt("commonmark").enable("table").parse(format_markdown(found))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
    }
    assert name in [child.content for child in inline if child.type == "code_inline"]
    assert not any(
        re.search("[@#<|]|www", child.content) for child in inline if child.type == "text"
    )


def test_markdown_fits_in_a_comment(catalog):
    catalog.ingest([event("job", ["raw"], [f"{'long_' * 20}{n}" for n in range(600)])])
    text = format_markdown(catalog.impact({"kind": "drop", "dataset": "raw"}))
    assert len(text) < 65_536
    assert re.search(r"And \d+ more", text)


@pytest.fixture
def repository(shop, tmp_path, monkeypatch):
    """`main` has moved on since the checked-out branch, which renames a column, left it."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))

    def git(*arguments):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
        subprocess.run(
            ["git", *identity, *arguments], cwd=tmp_path, check=True, capture_output=True
        )

    def commit(**edits):
        shop("sql", **edits)
        git("add", "sql")
        git("commit", "-m", "Edit")

    git("init", "-b", "main")
    commit()
    git("branch", "edit")
    commit(notes="SELECT id FROM staged")
    git("update-ref", "refs/remotes/origin/main", "main")
    git("switch", "edit")
    commit(totals=RENAMED)


@pytest.mark.usefixtures("repository")
def test_git_revisions(catalog):
    def edited(revisions, path="sql"):
        return {edit.dataset for edit in catalog.impact_of_diff(revisions, path).edits}

    assert edited("HEAD") == set()
    assert edited("main") == {"totals", "notes"}
    assert edited("main...") == edited("HEAD~1", "sql/totals.sql") == {"totals"}
    assert edited("main~1..main", ".") == {"notes"}
    for wrong in ("nothing", "--output=x"):
        with pytest.raises(InputError, match="nor a revision that git knows"):
            edited(wrong)


@pytest.mark.usefixtures("repository")
def test_what_git_ignores_is_no_edit(catalog):
    Path(".git/info").mkdir(exist_ok=True)
    Path(".git/info/exclude").write_text("build/\n")
    Path("sql/build").mkdir()
    Path("sql/build/copy.sql").write_text("CREATE TABLE copy AS SELECT * FROM orders")
    Path("sql/draft.sql").write_text("CREATE TABLE draft AS SELECT * FROM orders")
    assert edits(catalog.impact_of_diff("HEAD", "sql")) == [("draft", "new_table", None)]


def recipe(title):
    section = RECIPES.read_text().partition(f"\n### {title}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


@pytest.mark.usefixtures("repository")
def test_the_recipe_for_ci_stops_a_breaking_change(command, monkeypatch, shop, tmp_path):
    monkeypatch.setenv("PATH", str(Path(command.line()[0]).parent), prepend=":")
    script = ["sh", "-ec", recipe("Any other CI")]
    assert subprocess.run(script, capture_output=True).returncode == 1
    assert "| **fails** | 100% | `report` |" in (tmp_path / "impact.md").read_text()
    shop("sql", totals=RENAMED, report=ADAPTED)
    assert subprocess.run(script, capture_output=True).returncode == 0


def test_the_recipe_for_an_orchestrator_stops_a_breaking_change(shop):
    names = {}
    exec(recipe("Before a run"), names)
    names["preflight"](shop("old"), shop("new", totals=RENAMED, report=ADAPTED))
    with pytest.raises(RuntimeError, match="report"):
        names["preflight"](shop("old"), shop("new", totals=RENAMED))


def test_a_diff_misses_a_store_only_if_one_was_named(command, shop):
    line = [command.line()[0], "impact", "--diff", shop("old"), shop("new", totals=RENAMED)]
    assert not subprocess.run(line, capture_output=True, check=True).stderr
    named = subprocess.run([*line, "--store", "typo.db"], capture_output=True, text=True)
    assert "no store at typo.db" in named.stderr


@pytest.mark.both_engines
def test_a_reader_that_cannot_be_parsed_asks_for_the_dialect(diff):
    found = diff({"report": "CREATE VIEW report AS SELECT TOP 3 day FROM totals"}, totals=RENAMED)
    [gap] = found.unchecked
    assert (gap.where, gap.blocking) == ("report.sql:1", False)
    assert "give --dialect" in gap.remedy


def test_the_gate_and_bad_calls(command, shop):
    arguments = ("impact", "--diff", shop("old"), shop("new", staged="SELECT * FROM orders"))
    assert "changes its filters" in command.run(*arguments, "--fail-on", "fails").stdout
    assert command.json(*arguments, "--fail-on", "changes", status=1)["edits"][0]["kind"] == "rows"
    assert "no such file" in command.run("impact", "--diff", "old", "gone", status=2).stderr
    assert "give one change" in command.run(*arguments, "--late", "staged", status=2).stderr


@pytest.mark.parametrize("dialect", ["snowflake", "bigquery", "tsql", "mysql"])
def test_names_are_followed_in_any_dialects_case(catalog, shop, dialect):
    old = shop("old", orders="CREATE TABLE orders (ID INT, Day DATE, Amount INT, Note TEXT)")
    new = shop("new", orders="CREATE TABLE orders (ID INT, Day DATE, Amount INT)")
    found = catalog.impact_of_diff(old, new, dialect=dialect, default_schema="shop")
    outcomes = {name.lower(): outcome for name, outcome in harmed(found).items()}
    assert outcomes == {"shop.orders": "changes", "shop.staged": "changes", "shop.notes": "fails"}
