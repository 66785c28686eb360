"""Putting a run before every detector."""

from collections.abc import Sequence
from typing import NamedTuple

from downriver.anomalies.detector import NORMAL, Detector, Evidence, Opinion
from downriver.anomalies.similarity import score, similarity
from downriver.model.findings import AnomalyKind, Finding, Severity
from downriver.model.wording import listed
from downriver.profiles.norms import Norms

DEVIATION = AnomalyKind.BEHAVIORAL_DEVIATION
NOTABLE_SHARE = 0.1
SETTLED = Opinion(settled=True)
RESPECTS = {
    AnomalyKind.CPU: "CPU time",
    AnomalyKind.FRESHNESS: "timing",
    AnomalyKind.FAILURE: "outcome",
    AnomalyKind.NEW_FUNCTION: "functions",
    AnomalyKind.CALL_FREQUENCY: "call counts",
    AnomalyKind.PARAMETER_SHIFT: "parameters",
    AnomalyKind.TYPE_USAGE: "types",
    AnomalyKind.LOGIC_CHANGE: "logic",
    AnomalyKind.NEW_SOURCE: "sources",
    AnomalyKind.NEW_DESTINATION: "destinations",
}


class Examination(NamedTuple):
    opinions: dict[AnomalyKind, Opinion]
    """From each detector that found its measure in the run."""
    distances: dict[str, float]
    """From those that have finished learning."""
    similarity: float | None


def examine(
    run: Evidence, detectors: Sequence[Detector], norms: Norms, threshold: float
) -> Examination:
    opinions: dict[AnomalyKind, Opinion] = {}
    distances: dict[str, float] = {}
    for detector in detectors:
        if opinion := detector.examine(run, norms):
            opinions[detector.kind] = opinion
            if not opinion.is_learning:
                distances[detector.kind] = opinion.distance
    if not distances:
        return Examination(opinions, distances, None)
    whole = similarity(distances)
    # Baselines creep towards mild shifts that last, which leaves the score only just high enough.
    normal = SETTLED if whole < (1 + threshold) / 2 else NORMAL
    opinions[DEVIATION] = _deviation(opinions, threshold) if whole < threshold else normal
    return Examination(opinions, distances, whole)


def _deviation(opinions: dict[AnomalyKind, Opinion], threshold: float) -> Opinion:
    judged = {kind: opinion for kind, opinion in opinions.items() if not opinion.is_learning}
    whole, parts = score({kind: opinion.distance for kind, opinion in judged.items()})
    notable = [
        RESPECTS.get(AnomalyKind(part.name), part.name)
        for part in parts
        if part.contribution >= NOTABLE_SHARE * (1 - whole)
    ]
    details = (
        f"Its similarity to its history was {whole:.2f}, where {threshold:.2f} or more is normal, "
        f"mostly for its {listed(notable)}."
    )
    unannounced: dict[str, float] = {
        kind: o.distance for kind, o in judged.items() if not o.announced
    }
    # Beside other findings it adds nothing to their urgency.
    is_alone = not any(opinion.finding for opinion in judged.values())
    return Opinion(
        finding=Finding(DEVIATION, details, Severity.MEDIUM if is_alone else Severity.LOW),
        troubled=is_alone,
        announced=similarity(unannounced) >= threshold,
    )
