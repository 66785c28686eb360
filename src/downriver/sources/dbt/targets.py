"""Whether an invocation of dbt was a production one.

Artifacts name the target only when the command line did, and many projects have just one, which
is called `dev`. So where the name does not settle it, the schemas that it builds in do.
"""

import re
from collections.abc import Collection, Sequence
from enum import IntEnum

from msgspec import Struct

from downriver.model.facets import Environment
from downriver.sources.dbt.formats import Arguments

# MERGED sources.dbt.targets

PRODUCTION_WORDS = {"prod", "production", "prd", "live"}
TRIAL_WORDS = {"ci", "pr", "mr", "test", "testing", "qa", "uat", "stage", "staging", "stg"}
TRIAL_WORDS |= {"sandbox", "preview", "pre", "preprod", "non", "nonprod"}
DEVELOPMENT_WORDS = {"dev", "develop", "development", "local"}
# dbt Cloud calls every target `default`, and gives each pull request a schema.
UNNAMED = (None, "default")
PULL_REQUEST_SCHEMA = ".dbt_cloud_pr_"


class Standing(IntEnum):
    """What a target's name says. In this order, each is judged by what the earlier ones show."""

    PRODUCTION = 0
    UNKNOWN = 1
    DEVELOPMENT = 2
    TRIAL = 3


def standing_of(arguments: Arguments, production_targets: Collection[str] | None) -> Standing:
    name = arguments.target
    if arguments.empty or arguments.sample:
        return Standing.TRIAL
    if name in (production_targets or ()):
        return Standing.PRODUCTION
    if name is None or name in UNNAMED:
        return Standing.UNKNOWN
    words = set(re.findall(r"[a-z]+", name.lower()))
    if production_targets is not None or words & TRIAL_WORDS:
        return Standing.TRIAL
    if words & DEVELOPMENT_WORDS:
        return Standing.DEVELOPMENT
    return Standing.PRODUCTION if words & PRODUCTION_WORDS else Standing.UNKNOWN


class Production(Struct):
    """What is known of where one project's production is built."""

    schemas: set[str] = set()
    is_named: bool = False

    def judge(self, standing: Standing, name: str | None, schemas: Sequence[str]) -> Environment:
        """Learns from what it finds to be production."""
        if standing is Standing.PRODUCTION and not self.is_named:
            self.schemas, self.is_named = set(), True
        is_production = self._includes(standing, name, schemas)
        if is_production and standing is not Standing.DEVELOPMENT:
            self.schemas |= set(schemas)
        return Environment(name or "default", is_production)

    def _includes(self, standing: Standing, name: str | None, schemas: Sequence[str]) -> bool:
        if standing is Standing.PRODUCTION:
            return True
        if standing is Standing.TRIAL or any(PULL_REQUEST_SCHEMA in s for s in schemas):
            return False
        builds_there = 2 * sum(schema in self.schemas for schema in schemas) >= len(schemas)
        if self.is_named:
            return name in UNNAMED and builds_there
        return standing is Standing.UNKNOWN or builds_there or not self.schemas


# MERGED sources.dbt.query_comments
# The target that dbt names in a comment on each query, as a log or a history shows it.

COMMENT = re.compile(r'/\* \{"app": "dbt", (?P<fields>[^\n]{0,1000})')
FIELD = re.compile(r'"(profile_name|target_name)": "([^"]*)"')


class LoggedTargets:
    def __init__(self, production_targets: Collection[str] | None) -> None:
        self._production_targets = production_targets
        self._profiles_with_production: set[str | None] = set()

    def why_left_out(self, sql: str) -> str | None:
        """A target called `dev` may be a project's only one, so it needs another beside it."""
        if not (comment := COMMENT.search(sql)):
            return None
        fields = dict(FIELD.findall(comment["fields"]))
        profile, target = fields.get("profile_name"), fields.get("target_name")
        standing = standing_of(Arguments(target=target), self._production_targets)
        if standing is Standing.PRODUCTION:
            self._profiles_with_production.add(profile)
        is_development = (
            standing is Standing.DEVELOPMENT and profile in self._profiles_with_production
        )
        if standing is Standing.TRIAL or is_development:
            return (
                f"left out the statements of dbt's target {target!r}, "
                "which is not production (see `production_targets`)"
            )
        return None
