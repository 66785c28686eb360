"""What an alert says of an incident."""

from collections.abc import Sequence

from downriver.model.alerts import Summary, Trouble
from downriver.model.findings import Anomaly
from downriver.model.incidents import Incident
from downriver.outbound.notifiers.wording import shortened
from downriver.redaction import redact_text

MOST_LISTED = 50
LONGEST_DETAILS = 2_000


def summarise(incident: Incident, beside: Sequence[Incident] = ()) -> Summary:
    """The jobs of the incidents that share its alert are listed among its effects."""
    cause = incident.root_cause
    by_job: dict[str, list[Anomaly]] = {}
    for anomaly in (found for one in (incident, *beside) for found in one.anomalies):
        by_job.setdefault(anomaly.job_id, []).append(anomaly)
    others = [_worst(found) for job_id, found in by_job.items() if job_id != cause.job_id]
    return Summary(
        id=incident.id,
        severity=incident.severity,
        opened=incident.opened,
        cause=Trouble(cause.job, cause.job_id, _told(cause.details)),
        effects=tuple(others[:MOST_LISTED]),
        more_effects=len(others[MOST_LISTED:]),
        path=incident.path,
        at_risk=tuple(asset.name for asset in incident.at_risk[:MOST_LISTED]),
        more_at_risk=len(incident.at_risk[MOST_LISTED:]),
        owners=tuple(dict.fromkeys(o for one in (incident, *beside) for o in one.owners)),
    )


def _worst(anomalies: Sequence[Anomaly]) -> Trouble:
    worst = max(anomalies, key=lambda anomaly: (anomaly.severity.rank, anomaly.time))
    return Trouble(worst.job, worst.job_id, _told(worst.details))


def _told(details: str) -> str:
    """Code keeps its literals in the store, but a personal one stays out of a message."""
    return shortened(redact_text(details), LONGEST_DETAILS)
