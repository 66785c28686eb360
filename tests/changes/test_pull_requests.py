"""Accepting a break, and the GitHub Action and the GitLab template against fakes of their APIs."""

import json
import os
import re
import subprocess
from pathlib import Path
from threading import Event
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from downriver.impact.gate import Acceptance, FailOn, acceptances_in, judge
from downriver.model.errors import InputError
from tests.catalogs.fakes import running
from tests.support.command import PROGRAM

ROOT = Path(__file__).parents[2]
TOKEN = "T0k3nOfTheJob"
NO_TOTAL = "SELECT day FROM staged GROUP BY day"
NO_NOTE = "CREATE TABLE staged AS SELECT id, day, amount FROM orders WHERE amount > 0"


class Forge:
    """What GitHub and GitLab share: one request, with comments that only their writer may edit."""

    def __init__(self):
        self.comments, self.description, self.commit = [], "", "abc"
        self.may_write = True
        self.is_awake = Event()

    def add(self, body, writer):
        comment = {"id": len(self.comments) + 1, "body": body, self.writer_key: writer}
        self.comments.append(comment)
        return comment

    @property
    def ours(self):
        return [c["body"] for c in self.comments if c[self.writer_key] == self.job]

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        if headers["authorization"] != f"Bearer {TOKEN}":
            return 401, {}
        if method != "GET" and not self.may_write:
            return 403, {}
        if (method, url.path) == ("GET", self.comments_route):
            query = dict(parse_qsl(url.query))
            size, page = min(int(query.get("per_page", 20)), 100), int(query.get("page", 1))
            return 200, self.comments[size * (page - 1) : size * page]
        if (method, url.path) == ("POST", self.comments_route):
            return 201, self.add(body["body"], self.job)
        if found := re.fullmatch(self.edit, f"{method} {url.path}"):
            comment = self.comments[int(found[1]) - 1]
            if comment[self.writer_key] != self.job:
                return 403, {}
            comment["body"] = body["body"]
            return 200, comment
        return self.other().get((method, url.path), (404, {}))


class GitHub(Forge):
    writer_key, comments_route = "user", "/repos/acme/shop/issues/7/comments"
    edit = r"PATCH /repos/acme/shop/issues/comments/(\d+)"

    def __init__(self):
        super().__init__()
        self.job = {"id": 1, "type": "Bot"}

    def other(self):
        request = {"number": 7, "body": self.description or None, "head": {"sha": self.commit}}
        return {("GET", "/repos/acme/shop/pulls/7"): (200, request), ("GET", "/user"): (403, {})}

    def variables(self):
        request = {"number": 7, "body": None, "head": {"sha": "abc"}}
        Path("event.json").write_text(json.dumps({"pull_request": request}))
        return {
            "GITHUB_API_URL": self.url,
            "GITHUB_EVENT_PATH": "event.json",
            "GITHUB_REPOSITORY": "acme/shop",
            "GITHUB_TOKEN": TOKEN,
        }

    def steps(self):
        action = yaml.safe_load((ROOT / "action.yml").read_text())
        context = {"github.base_ref": "main", "github.token": TOKEN, "inputs.path": "sql"}

        def filled(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: context[found[1]], text)

        for name, given in action["inputs"].items():
            context.setdefault(f"inputs.{name}", filled(given["default"]))
        runner = {"GITHUB_STEP_SUMMARY": "summary.md", "RUNNER_TEMP": ".", "GITHUB_TOKEN": ""}
        for step in action["runs"]["steps"]:
            assert "${{" not in step["run"]
            yield step["run"], runner | {name: filled(text) for name, text in step["env"].items()}


class GitLab(Forge):
    writer_key, comments_route = "author", "/api/v4/projects/3/merge_requests/7/notes"
    edit = rf"PUT {comments_route}/(\d+)"

    def __init__(self):
        super().__init__()
        self.job = {"id": 1}

    def other(self):
        request = {"iid": 7, "description": self.description, "sha": self.commit}
        return {
            ("GET", "/api/v4/projects/3/merge_requests/7"): (200, request),
            ("GET", "/api/v4/user"): (200, self.job),
        }

    def variables(self):
        return {
            "GITLAB_CI": "true",
            "GITLAB_TOKEN": TOKEN,
            "CI_API_V4_URL": f"{self.url}/api/v4",
            "CI_COMMIT_SHA": "abc",
            "CI_MERGE_REQUEST_PROJECT_ID": "3",
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": "origin/main",
        }

    def steps(self):
        job = yaml.safe_load((ROOT / "gitlab-template.yml").read_text())[".downriver"]
        yield "\n".join(job["script"]), job["variables"] | {"IMPACT_PATH": "sql"}


@pytest.fixture(autouse=True)
def _outside_any_real_ci(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT", "CI_"))]:
        monkeypatch.delenv(name)


@pytest.fixture(params=[GitHub, GitLab])
def forge(request, monkeypatch):
    with running(request.param()) as fake:
        for name, value in fake.variables().items():
            monkeypatch.setenv(name, value)
        yield fake


@pytest.fixture
def check(command, shop):
    def run(*flags, status, **edits):
        old, new = shop("old"), shop("sql", **edits)
        return command.run("impact", "--diff", old, new, "--fail-on=fails", *flags, status=status)

    return run


def test_the_shipped_job_blocks_a_break_and_comments(forge, shop):
    shop("sql")
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for line in ("init", "add sql", "commit -m old", "branch origin/main"):
        subprocess.run(["git", *identity, *line.split()], check=True, capture_output=True)
    shop("sql", totals=NO_TOTAL)
    path = {"PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"}
    statuses = [
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=os.environ | path | given)
        for script, given in forge.steps()
    ]
    assert [done.returncode for done in statuses] == [0] * (len(statuses) - 1) + [1]
    [comment] = forge.ours
    assert "**Blocked** by `report`" in comment


def test_one_comment_is_kept_up_to_date(forge, check, shop):
    for _ in range(120):
        forge.add("Looks fine", {"id": 2, "type": "User"})
    check("--pull-request", totals=NO_TOTAL, status=1)
    forge.comments[0]["body"] = copied = forge.ours[0]

    forge.description = "Tidy up\r\n\r\nDownriver-Accept: totals.total: @board agreed\r\n"
    check("--pull-request", totals=NO_TOTAL, status=0)
    [comment] = forge.ours
    assert "**Passed**, with accepted breaks" in comment
    assert "| `totals.total` | `@board agreed` |" in comment
    assert forge.comments[0]["body"] == copied

    check(
        "--pull-request",
        **dict.fromkeys(["staged", "totals", "report", "notes", "orders"]),
        status=2,
    )
    [comment] = forge.ours
    assert "not checked" in comment


@pytest.mark.parametrize(
    ("fault", "said"), [({"may_write": False}, "403"), ({"commit": "def"}, "newer commit")]
)
def test_the_gate_stands_when_no_comment_is_written(forge, check, fault, said):
    vars(forge).update(fault)
    done = check("--pull-request", totals=NO_TOTAL, status=1)
    assert said in done.stderr
    assert TOKEN not in done.stdout + done.stderr
    assert not forge.comments


def test_flags(check):
    assert "needs a GitHub Actions run" in check("--pull-request", status=2).stderr
    assert "NAME: REASON" in check("--accept=report", status=2).stderr
    done = check("--accept=report: retired", "--json", totals=NO_TOTAL, status=0)
    [blocker] = json.loads(done.stdout)["gate"]["blockers"]
    assert blocker["accepted"] == [{"name": "report", "reason": "retired"}]


@pytest.mark.parametrize(
    ("names", "blocked"),
    [
        ([], {"report", "notes"}),
        (["totals.total"], {"notes"}),
        (["TOTALS"], {"notes"}),
        (["report", "staged.note"], set()),
        (["totals.day", "*", "s"], {"report", "notes"}),
    ],
)
def test_accepting_one_break_hides_no_other(catalog, shop, names, blocked):
    found = catalog.impact_of_diff(shop("old"), shop("new", totals=NO_TOTAL, staged=NO_NOTE))
    gate = judge(found, FailOn.FAILS, [Acceptance(name, "intended") for name in names])
    assert {blocker.name for blocker in gate.blockers if not blocker.accepted} == blocked
    assert gate.passed is not bool(blocked)


def test_a_table_that_two_edits_break_needs_both_accepted(catalog, shop):
    both = "CREATE VIEW wide AS SELECT t.total, s.note FROM totals t JOIN staged s USING (day)"
    new = shop("new", wide=both, totals=NO_TOTAL, staged=NO_NOTE)
    found = catalog.impact_of_diff(shop("old", wide=both), new)
    gate = judge(found, FailOn.FAILS, [Acceptance("totals.total", "intended")])
    assert {b.name for b in gate.blockers if not b.accepted} == {"wide", "notes"}


def test_only_lines_that_a_reviewer_sees_accept():
    description = (
        "<!--\nDownriver-Accept: a: an example\n-->\n```\nDownriver-Accept: b: code\n```\n"
        "> Downriver-Accept: c: a quote\n- downriver-accept: `d: e`: why: because\n"
    )
    assert acceptances_in(description) == [Acceptance("d: e", "why: because")]
    with pytest.raises(InputError, match="NAME: REASON"):
        acceptances_in("Downriver-Accept: orders")
