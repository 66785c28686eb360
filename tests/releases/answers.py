"""What a store says that no later release may lose. Better parsers and detectors may add to it."""

import json
from hashlib import sha256

from downriver.model.times import EPOCH
from downriver.store.decisions import read_silences
from tests.support.graphs import column_edges

CHANGE = {"kind": "nulls", "dataset": "trades", "column": "fee"}


def answers(catalog):
    """Lists of short statements, by subject."""
    lineage = catalog.lineage(columns=True)
    names = {dataset.id: dataset.name for dataset in lineage.datasets}
    log = json.dumps(list(catalog.export()), sort_keys=True)
    decided = [incident for incident in catalog.incidents() if incident.notes]
    impact = catalog.impact(CHANGE)
    with catalog._store.reading() as connection:
        silences = read_silences(connection, EPOCH)
    statements = {
        "log": [(sha256(log.encode()).hexdigest(),)],
        "sources": [(ingest.id, ingest.events) for ingest in catalog.status().ingests],
        "edges": [
            (names[e.source], names[e.target], e.evidence, e.first_seen, e.last_seen)
            for e in lineage.edges
        ],
        "columns": [(edge,) for edge in column_edges(lineage)],
        "runs": [(job, catalog.profile(job).runs) for job in ("load", "archive", "etl", "sent")],
        "incidents": [(i.id, i.root_cause.job.name, i.status, *i.notes) for i in decided],
        "silences": [(silence.job, silence.until) for silence in silences],
        "verdicts": [(f.source, f.target, f.verdict) for f in catalog.inferred().flows],
        "tokens": [(token.name, token.scope, token.revoked) for token in catalog.tokens()],
        "audit": [(action.time, action.by, action.action) for action in catalog.audit()],
        "alerts": [(alert.id, alert.receiver, alert.status) for alert in catalog.alerts()],
        "predictions": [(p.time, p.change.kind) for p in catalog.predictions().predictions],
        "model": [(catalog.evaluation().adopted, *impact.notes)],
    }
    return {
        subject: sorted(" ".join(map(str, parts)) for parts in found)
        for subject, found in statements.items()
    }
