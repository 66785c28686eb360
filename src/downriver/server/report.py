"""Renders the page as one HTML file, with its code and the server's answers inside it."""

import asyncio
import re
from base64 import b64encode
from collections.abc import Iterable
from datetime import UTC, datetime
from html import escape
from itertools import zip_longest

import httpx
import msgspec

from downriver.api.catalog import Catalog
from downriver.model.lineage import Dataset, Job, Lineage
from downriver.server.app import PAGE
from downriver.server.routes import PREFIX, app_for

# The requests whose answers a report holds, exactly as the page makes them.
RECORDED = {
    "once": (
        "/incidents?status=open",
        "/incidents?status=acknowledged",
        "/recent-changes",
        "/bottlenecks",
        "/impact/evaluation",
        "/patterns",
        "/inferred",
    ),
    "incident": ("/incidents/{}",),
    "dataset": ("/datasets/{}",),
    "job": ("/jobs/{}", "/jobs/{}/profile"),
    "anomalous job": ("/jobs/{}/runs",),
}
MAX_DETAILED = 500
# Each one's runs, with their bands, take about 70 kB.
MAX_ANOMALOUS_JOBS = 30

POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' data:; style-src 'unsafe-inline'; "
    "img-src data:; font-src data:; worker-src blob:"
)
DOCUMENT = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Downriver</title>
<style>{style}</style>
<script type="importmap">{modules}</script>
<script type="application/json" id="report">{report}</script>
<script type="application/json" id="licences">{licences}</script>
</head>
<body>
<noscript>This report needs JavaScript.</noscript>
<div id="page"></div>
<script type="module">import "{entry}"</script>
</body>
</html>
"""


def as_report(lineage: Lineage, catalog: Catalog) -> str:
    """Render this lineage, with unresolved incidents, recent changes and bottlenecks."""
    answers = asyncio.run(_record(catalog, _requests(lineage, catalog)))
    report = {"made": datetime.now(UTC), "lineage": lineage, "answers": answers}
    assets = PAGE / "assets"
    return DOCUMENT.format(
        policy=escape(POLICY),
        style="".join(path.read_text("utf-8") for path in assets.glob("*.css")),
        modules=_embedded({"imports": _modules()}),
        report=_embedded(report),
        licences=_embedded((PAGE / "third-party-licences.txt").read_text("utf-8")),
        entry=next(assets.glob("index-*.js")).name,
    )


def _requests(lineage: Lineage, catalog: Catalog) -> list[str]:
    incidents = [*catalog.incidents(status="open"), *catalog.incidents(status="acknowledged")]
    parts = [*(catalog.incident(incident.id).lineage for incident in incidents), lineage]
    job_ids = [
        *(incident.root_cause.job_id for incident in incidents),
        *(anomaly.job_id for incident in incidents for anomaly in incident.anomalies),
    ]
    anomalous_jobs = list(dict.fromkeys(filter(None, job_ids)))[:MAX_ANOMALOUS_JOBS]
    ids = {
        "once": [""],
        "incident": [incident.id for incident in incidents],
        "dataset": [*(lineage.focus or ()), *_interleave(part.datasets for part in parts)],
        "job": [*anomalous_jobs, *_interleave(part.jobs for part in parts)],
        "anomalous job": anomalous_jobs,
    }
    return [
        PREFIX + path.format(key)
        for sort, paths in RECORDED.items()
        for key in list(dict.fromkeys(ids[sort]))[:MAX_DETAILED]
        for path in paths
    ]


def _interleave(groups: Iterable[Iterable[Dataset | Job]]) -> list[str]:
    """Take an asset from each group in turn, so that a large one hides no other."""
    return [asset.id for turn in zip_longest(*groups) for asset in turn if asset]


async def _record(catalog: Catalog, paths: Iterable[str]) -> dict[str, msgspec.Raw]:
    """Call the routes themselves, within this process."""
    transport = httpx.ASGITransport(app_for(catalog))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        return {path: msgspec.Raw((await client.get(path)).content) for path in paths}


def _modules() -> dict[str, str]:
    """Embed the scripts. A data URL has no folder, so they import each other by bare names."""
    paths = sorted((PAGE / "assets").glob("*.js"))
    sibling = re.compile(rf"\./({'|'.join(re.escape(path.name) for path in paths)})".encode())
    return {
        path.name: "data:text/javascript;base64,"
        + b64encode(sibling.sub(rb"\1", path.read_bytes())).decode()
        for path in paths
    }


def _embedded(value: object) -> str:
    """Encode JSON that cannot end the element that holds it."""
    return msgspec.json.encode(value).decode().replace("<", "\\u003c")
