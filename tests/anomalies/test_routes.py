"""Profiles and decisions over HTTP."""

import httpx

from tests.anomalies.nights import QUIET, nights
from tests.support.serving import NOT_AWAITED


def test_an_incident_from_its_chart_to_its_resolution(command, catalog):
    catalog.ingest(nights(*[{}] * QUIET, {"seconds": 600}), label=NOT_AWAITED)
    with (
        command.serving() as address,
        httpx.Client(base_url=f"{address}/api/v1", timeout=60) as api,
    ):
        (incident,) = api.get("/incidents").json()["incidents"]
        job, here = f"/jobs/{incident['root_cause']['job_id']}", f"/incidents/{incident['id']}"

        runs = api.get(f"{job}/runs", params={"limit": 2, "until": incident["opened"]}).json()[
            "runs"
        ]
        assert [run["anomalies"][:1] for run in runs] == [[], ["duration"]]
        compared = api.get(f"{job}/comparison", params={"before": "previous", "after": "last"})
        assert compared.json()["metrics"] == [
            {"name": "duration_seconds", "before": 60, "after": 600}
        ]
        assert api.get("/bottlenecks", params={"dataset": "b"}).json()["critical_path"]

        silence = api.post("/silences", json={"incident_id": incident["id"], "hours": 2}).json()
        assert api.get("/silences").json() == {"silences": [silence]}
        assert api.post(f"{here}/acknowledge").json()["silenced_until"] == silence["until"]
        assert api.delete(f"/silences/{silence['id']}").status_code == 200
        assert api.post(f"{here}/accept", json={"note": "more data"}).json()["notes"] == [
            "more data"
        ]
        assert api.post(f"{here}/resolve").json()["status"] == "resolved"

        assert api.post(f"{here}/accept", json={"note": 1}).status_code == 400
        assert api.post("/silences", json={"job": "load", "hours": 1e300}).status_code == 400
        assert api.post("/incidents/nothing/accept").status_code == 404
        assert (
            api.post(f"{here}/accept", headers={"origin": "http://other.example"}).status_code
            == 403
        )
