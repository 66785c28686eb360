"""Read the pull request that a CI job runs for, and keep one comment on it up to date."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from downriver.delivery.sending import fetch_json
from downriver.model.delivery import RefusedError, UndeliveredError
from downriver.model.errors import InputError
from downriver.model.names import id_of

PAGE_SIZE = 100
MAX_PAGES = 100
API_ERRORS = (RefusedError, UndeliveredError, msgspec.ValidationError)
NO_REQUEST = (
    "--pull-request needs a GitHub Actions run for a pull request, "
    "or a GitLab pipeline for a merge request"
)


class User(msgspec.Struct):
    id: int = 0
    type: str = ""


class Comment(msgspec.Struct):
    """As GitHub gives it, with `user`, or GitLab, with `author`."""

    id: int
    body: str = ""
    user: User | None = None
    author: User | None = None


class Commit(msgspec.Struct):
    sha: str


class State(msgspec.Struct):
    """A request as GitHub gives it, with `body` and `head`, or as GitLab does."""

    number: int = 0
    body: str | None = None
    description: str | None = None
    head: Commit | None = None
    sha: str | None = None

    @property
    def text(self) -> str:
        return self.body or self.description or ""

    @property
    def commit(self) -> str | None:
        return self.head.sha if self.head else self.sha


class Event(msgspec.Struct):
    pull_request: State


@dataclass(frozen=True)
class PullRequest:
    """One request. Its methods raise `API_ERRORS`."""

    api: str
    token: str
    route: str
    comments_route: str
    edit_route: str
    """Of the comments, when one is addressed by its id."""
    edit_method: str
    at_start: State
    """As it was when the job was triggered."""

    def now(self) -> State:
        return msgspec.convert(self._call("GET", self.route), State)

    def comment(self, text: str, subject: str) -> None:
        """Write the comment on a subject, in place of the earlier one."""
        if self.now().commit != self.at_start.commit:
            raise RefusedError("the request has a newer commit, whose run will comment")
        marker = f"<!-- downriver {id_of(subject)} -->\n"
        # GitHub's own token belongs to no user, and writes as a bot.
        me = self._me()
        for comment in self._comments():
            writer = comment.user or comment.author or User()
            is_ours = writer.id == me.id if me else writer.type == "Bot"
            if is_ours and comment.body.startswith(marker):
                self._call(self.edit_method, f"{self.edit_route}/{comment.id}", marker + text)
                return
        self._call("POST", self.comments_route, marker + text)

    def _me(self) -> User | None:
        try:
            return msgspec.convert(self._call("GET", "/user"), User)
        except RefusedError:
            return None

    def _comments(self) -> Iterator[Comment]:
        for page in range(1, MAX_PAGES + 1):
            listed = self._call("GET", f"{self.comments_route}?per_page={PAGE_SIZE}&page={page}")
            yield from (comments := msgspec.convert(listed, list[Comment]))
            if len(comments) < PAGE_SIZE:
                return

    def _call(self, method: str, route: str, body: str | None = None) -> Any:
        return fetch_json(method, self.api + route, self.token, body and {"body": body})


def find_pull_request(variables: Mapping[str, str]) -> PullRequest:
    """Find the request in the variables that GitHub Actions or GitLab CI sets."""
    try:
        return _on_gitlab(variables) if "GITLAB_CI" in variables else _on_github(variables)
    except (KeyError, OSError, ValueError):
        raise InputError(NO_REQUEST) from None


def _on_github(variables: Mapping[str, str]) -> PullRequest:
    event = Path(variables["GITHUB_EVENT_PATH"]).read_bytes()
    state = msgspec.json.decode(event, type=Event).pull_request
    repository = f"/repos/{variables['GITHUB_REPOSITORY']}"
    return PullRequest(
        variables["GITHUB_API_URL"],
        variables.get("GITHUB_TOKEN", ""),
        f"{repository}/pulls/{state.number}",
        f"{repository}/issues/{state.number}/comments",
        f"{repository}/issues/comments",
        "PATCH",
        state,
    )


def _on_gitlab(variables: Mapping[str, str]) -> PullRequest:
    project, number = variables["CI_MERGE_REQUEST_PROJECT_ID"], variables["CI_MERGE_REQUEST_IID"]
    route = f"/projects/{project}/merge_requests/{number}"
    # In a pipeline for merged results, the commit that is checked out is not the branch's own.
    commit = variables.get("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or variables["CI_COMMIT_SHA"]
    return PullRequest(
        variables["CI_API_V4_URL"],
        variables.get("GITLAB_TOKEN", ""),
        route,
        f"{route}/notes",
        f"{route}/notes",
        "PUT",
        State(description=variables.get("CI_MERGE_REQUEST_DESCRIPTION"), sha=commit),
    )
