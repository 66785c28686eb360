"""Episodes: the findings of one lasting fault, strung together from its start to its end."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from msgspec import Struct

from downriver.model.anomalies import AnomalyKind, Resolution
from downriver.plugins.detectors import Observation, Result, Standing

WHOLE_RUN = ""
"""The item of a detector that has no others."""

# One run that lacks a metric is no recovery. This many mean that it is no longer reported.
MAX_UNMEASURED_RUNS = 10
MAX_EPISODES = 20
MAX_AWAITED_RETRIES = 1_000
MAX_RETRY_WAIT = timedelta(days=1)
AT_FAULT = (Standing.FAULTY, Standing.BROKEN)


class Episode(Struct, array_like=True):
    id: str
    """That of its first anomaly."""
    items: list[str]
    """The metrics or checks that are not yet normal again."""
    is_accepted: bool
    is_broken: bool = False
    has_settled: bool = False
    unmeasured_runs: int = 0

    def follow(self, result: Result | None, observation: Observation) -> Resolution | None:
        """Take in the next result of its detector, and say how the episode ends, if it does."""
        standings = _standings(result) if result else {}
        if result is None or standings.keys().isdisjoint(self.items):
            self.unmeasured_runs += observation.completed and not observation.is_backfill
        else:
            found = {item: standings.get(item) for item in self.items}
            over = (Standing.NORMAL, Standing.SETTLED)
            self.items = [item for item, standing in found.items() if standing not in over]
            self.has_settled |= result.settled or Standing.SETTLED in found.values()
            self.is_broken |= Standing.BROKEN in found.values()
            self.unmeasured_runs = 0
        if not self.items:
            return Resolution.SETTLED if self.has_settled else Resolution.RECOVERED
        may_lapse = self.is_accepted or not self.is_broken
        is_lapsed = may_lapse and self.unmeasured_runs > MAX_UNMEASURED_RUNS
        return Resolution.UNMEASURED if is_lapsed else None


class AwaitedRetry(Struct, array_like=True):
    """A try that would undo a failure's anomaly, if it began in time."""

    anomaly_id: str
    due: datetime
    try_number: int
    """With 0, any run will do."""


class Episodes(Struct, array_like=True):
    """The open episodes of one track, by kind, and its failures that may yet be retried."""

    open: dict[str, list[Episode]] = {}
    retries: list[AwaitedRetry] = []

    def has_failed_run(self) -> bool:
        """Say whether a failure of the run itself, and not of a check, has yet to clear."""
        failures = self.open.get(AnomalyKind.FAILURE)
        return failures is not None and any(WHOLE_RUN in each.items for each in failures)

    def end_finished(
        self, results: Mapping[str, Result], observation: Observation, unchecked: Collection[str]
    ) -> dict[str, Resolution]:
        """End the episodes that these results show to be over. Unchecked kinds stay as they are."""
        ended = {}
        for kind in [kind for kind in self.open if kind not in unchecked]:
            for episode in self.open[kind]:
                if resolution := episode.follow(results.get(kind), observation):
                    ended[episode.id] = resolution
            self.open[kind] = [episode for episode in self.open[kind] if episode.id not in ended]
            if not self.open[kind]:
                del self.open[kind]
        return ended

    def join(self, kind: str, anomaly_id: str, result: Result, is_accepted: bool) -> str:
        """Add a finding to the latest episode that it goes on with, or open one. Return its id.

        What comes after an accepted episode is new.
        """
        episodes = self.open.setdefault(kind, [])
        faulty = {item: how for item, how in _standings(result).items() if how in AT_FAULT}
        alike = [
            episode
            for episode in episodes
            if is_accepted >= episode.is_accepted and not faulty.keys().isdisjoint(episode.items)
        ]
        unclaimed = faulty.keys() - {item for episode in alike for item in episode.items}
        if result.begins or not alike:
            episode = Episode(anomaly_id, sorted(unclaimed or faulty), is_accepted)
            episodes.append(episode)
        else:
            episode = alike[-1]
            episode.items += sorted(unclaimed)
        episode.is_broken |= any(faulty.get(item) is Standing.BROKEN for item in episode.items)
        return episode.id

    def end_surplus(self, kind: str) -> dict[str, Resolution]:
        """Keep the state bounded: the oldest episode hands its items on to the newest."""
        episodes = self.open[kind]
        if len(episodes) <= MAX_EPISODES:
            return {}
        oldest, newest = episodes.pop(0), episodes[-1]
        if not oldest.is_accepted:
            newest.items = sorted({*newest.items, *oldest.items})
            newest.is_broken |= oldest.is_broken
        return {oldest.id: Resolution.SUPERSEDED}

    def await_retry(self, anomaly_id: str, due: datetime, run: Observation) -> None:
        next_try = run.behaviour.try_number + 1 if run.behaviour.will_be_retried else 0
        self.retries.append(AwaitedRetry(anomaly_id, due, next_try))

    def failure_retried_by(self, run: Observation) -> str | None:
        """Find the one failure that a run undoes. Tries of a mapped task may overlap."""
        recent = self.retries[-MAX_AWAITED_RETRIES:]
        self.retries = [retry for retry in recent if run.began - retry.due < MAX_RETRY_WAIT]
        for retry in self.retries:
            if run.began <= retry.due and retry.try_number in (0, run.behaviour.try_number):
                self.retries.remove(retry)
                return retry.anomaly_id
        return None


def _standings(result: Result) -> Mapping[str, Standing]:
    if result.items is not None:
        return result.items
    if result.finding:
        return {WHOLE_RUN: Standing.FAULTY}
    return {WHOLE_RUN: Standing.ONGOING if result.ongoing else Standing.NORMAL}
