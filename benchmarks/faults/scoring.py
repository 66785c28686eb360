"""Hold what the webhook heard against what was really done."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from benchmarks.faults.executing import Truth
from benchmarks.faults.watching import Heard

ANY_KIND_WILL_DO = "behavioral_deviation"


class Result(NamedTuple):
    truth: Truth
    began: datetime
    alerts: list[Heard]

    @property
    def kinds(self):
        anomalies = (anomaly for alert in self.alerts for anomaly in alert.incident.anomalies)
        return {
            anomaly.kind
            for anomaly in anomalies
            if anomaly.job.name in self.truth.reach and anomaly.time >= self.began
        }

    @property
    def is_caught(self):
        kinds = self.kinds
        return bool(kinds) if self.truth.kind == ANY_KIND_WILL_DO else self.truth.kind in kinds

    @property
    def is_blamed(self):
        """In the first alert. Where a whole pipeline is at fault, any of its jobs will do."""
        named = self.alerts[0].cause if self.alerts else ""
        return self.truth.cause in (named, named.partition(".")[0])


def results(trial):
    return [
        Result(truth, trial.began, [alert for alert in trial.heard if alert.jobs & truth.reach])
        for truth in trial.truths
    ]


def report(observed):
    scored = [result for trial in observed.trials for result in results(trial)]
    for result in scored:
        if not (result.is_caught and result.is_blamed and len(result.alerts) == 1):
            truth, causes = result.truth, [alert.cause for alert in result.alerts]
            print(f"{result.began.date()} {truth.cause}: {truth.story} ({truth.kind})")
            print(f"    alerts blame {causes}, with {sorted(result.kinds)}")
    for incident in observed.false_incidents:
        cause = incident.root_cause
        print(f"{incident.opened.date()} false: {cause.job.name}: {cause.details}")

    print(f"\n{'':21} faults  alerted  caught  cause first  one alert  alerts")
    for kind in dict.fromkeys(sorted(result.truth.kind for result in scored)):
        _print_row(kind, [result for result in scored if result.truth.kind == kind])
    _print_row("all", scored)
    caught, blamed = sum(r.is_caught for r in scored), sum(r.is_blamed for r in scored)
    print(f"\ncaught: {caught / len(scored):.1%}; true cause first: {blamed / len(scored):.1%}")
    alerts = Counter(len(result.alerts) for result in scored if result.alerts)
    mean = sum(count * faults for count, faults in alerts.items()) / max(alerts.total(), 1)
    print(f"alerts for each fault that had any: {mean:.2f}")
    stray = sum(
        all(alert.jobs.isdisjoint(truth.reach) for truth in trial.truths)
        for trial in observed.trials
        for alert in trial.heard
    )
    print(f"alerts in the trials' nights that belong to no fault: {stray}")
    false, runs = len(observed.false_incidents), observed.clean_runs
    print(f"false incidents: {false} in {runs:,} clean runs ({500 * false / runs:.2f} per 500)")
    print(f"alerts that those sent: {observed.false_alerts}")


def _print_row(name, scored):
    alerts = [len(result.alerts) for result in scored]
    print(
        f"{name:21} {len(scored):6} {sum(map(bool, alerts)):8}"
        f" {sum(r.is_caught for r in scored):7} {sum(r.is_blamed for r in scored):12}"
        f" {alerts.count(1):10} {sum(alerts):7}"
    )
