"""Tell production invocations of dbt from the others.

Artifacts name the target only when the command line did, and many projects have just one, which
is called `dev`. So where the name does not settle it, the schemas that it builds in do.
"""

import re
from collections.abc import Collection, Sequence
from enum import IntEnum

from msgspec import Struct

from downriver.model.facets import Environment
from downriver.sources.dbt.formats import Arguments

PRODUCTION_WORDS = {"prod", "production", "prd", "live"}
TEST_WORDS = {"ci", "pr", "mr", "test", "testing", "qa", "uat", "stage", "staging", "stg"}
TEST_WORDS |= {"sandbox", "preview", "pre", "preprod", "non", "nonprod"}
DEVELOPMENT_WORDS = {"dev", "develop", "development", "local"}
# dbt Cloud calls every target `default`, and gives each pull request a schema.
UNNAMED = (None, "default")
PULL_REQUEST_SCHEMA = ".dbt_cloud_pr_"
COMMENT = re.compile(r'/\* \{"app": "dbt", (?P<fields>[^\n]{0,1000})')
FIELD = re.compile(r'"(profile_name|target_name)": "([^"]*)"')


class TargetKind(IntEnum):
    """What a target's name says. Artifacts are read in this order, the surest first."""

    PRODUCTION = 0
    UNKNOWN = 1
    DEVELOPMENT = 2
    TEST = 3


def classify_target(arguments: Arguments, production_targets: Collection[str] | None) -> TargetKind:
    name = arguments.target
    if arguments.empty or arguments.sample:
        return TargetKind.TEST
    if name in (production_targets or ()):
        return TargetKind.PRODUCTION
    if name is None or name in UNNAMED:
        return TargetKind.UNKNOWN
    words = set(re.findall(r"[a-z]+", name.lower()))
    if production_targets is not None or words & TEST_WORDS:
        return TargetKind.TEST
    if words & DEVELOPMENT_WORDS:
        return TargetKind.DEVELOPMENT
    return TargetKind.PRODUCTION if words & PRODUCTION_WORDS else TargetKind.UNKNOWN


class Production(Struct):
    """What is known of where one project's production is built."""

    schemas: set[str] = set()
    is_named: bool = False

    def environment_of(
        self, kind: TargetKind, name: str | None, schemas: Sequence[str]
    ) -> Environment:
        """Decide whether an invocation is production, and if so remember its schemas."""
        if kind is TargetKind.PRODUCTION and not self.is_named:
            self.schemas, self.is_named = set(), True
        is_production = self._includes(kind, name, schemas)
        if is_production and kind is not TargetKind.DEVELOPMENT:
            self.schemas |= set(schemas)
        return Environment(name or "default", is_production)

    def _includes(self, kind: TargetKind, name: str | None, schemas: Sequence[str]) -> bool:
        if kind is TargetKind.PRODUCTION:
            return True
        if kind is TargetKind.TEST or any(PULL_REQUEST_SCHEMA in s for s in schemas):
            return False
        builds_there = 2 * sum(schema in self.schemas for schema in schemas) >= len(schemas)
        if self.is_named:
            return name in UNNAMED and builds_there
        return kind is TargetKind.UNKNOWN or builds_there or not self.schemas


class LoggedTargets:
    """Reads the target from the comment that dbt adds to each query, in a log or a history."""

    def __init__(self, production_targets: Collection[str] | None) -> None:
        self._production_targets = production_targets
        self._profiles_with_production: set[str | None] = set()

    def why_left_out(self, sql: str) -> str | None:
        """Say why a statement is not production's. `dev` is, until a production target is met."""
        if not (comment := COMMENT.search(sql)):
            return None
        fields = dict(FIELD.findall(comment["fields"]))
        profile, target = fields.get("profile_name"), fields.get("target_name")
        kind = classify_target(Arguments(target=target), self._production_targets)
        if kind is TargetKind.PRODUCTION:
            self._profiles_with_production.add(profile)
        is_beside_production = profile in self._profiles_with_production
        if kind is TargetKind.TEST or (kind is TargetKind.DEVELOPMENT and is_beside_production):
            why = "which is not production (see `production_targets`)"
            return f"left out the statements of dbt's target {target!r}, {why}"
        return None
