from getpass import getuser

from tests.page.stories import suddenly_slow
from tests.support.serving import NOT_AWAITED, client, served_here


def done(actions):
    return [(action.by, action.action) for action in actions]


def test_who_did_what_is_listed_and_shown_on_the_incident(location, either_catalog):
    catalog, me = either_catalog, f"user:{getuser()}"
    history = suddenly_slow("clean", ["a"], ["b"]) + suddenly_slow("other", ["c"], ["d"])
    catalog.ingest(history, label=NOT_AWAITED)
    key = next(i.id for i in catalog.incidents() if i.root_cause.job.name == "clean")
    with served_here(location) as address:
        with client(address) as http:
            http.post(f"/api/v1/incidents/{key[:8]}/acknowledge", json={"note": "password=hunter2"})
        token = catalog.create_token("ana", scope="admin").token
        with client(address, token) as http:
            silence = http.post("/api/v1/silences", json={"incident_id": key[:8]}).json()
            http.delete(f"/api/v1/silences/{silence['id']}")
            http.post(f"/api/v1/incidents/{key}/resolve")
            assert http.post("/api/v1/incidents/0000/accept").status_code == 404
            catalog.silence(job="cl*", by="scheduler")
            catalog.accept(key)
            listed = http.get("/api/v1/audit").json()["actions"]

    on_the_incident = [
        ("anonymous", "acknowledged"),
        ("token:ana", "silenced"),
        ("token:ana", "lifted"),
        ("token:ana", "resolved"),
        ("scheduler", "silenced"),
        (me, "accepted"),
    ]
    assert listed == [action.to_dict() for action in catalog.audit()]
    assert done(reversed(catalog.audit())) == [
        on_the_incident[0],
        (me, "created"),
        *on_the_incident[1:],
    ]
    assert "hunter2" not in listed[-1]["note"]
    catalog.rebuild()
    assert {i.root_cause.job.name: done(i.actions) for i in catalog.incidents()} == {
        "clean": on_the_incident,
        "other": [],
    }
    catalog.forget(job="clean")
    assert done(catalog.audit()) == [("scheduler", "silenced"), (me, "created")]


def test_the_command_records_its_user(command, catalog, monkeypatch):
    catalog.ingest(suddenly_slow("clean", ["a"], ["b"]))
    key = catalog.incidents()[0].id
    monkeypatch.setenv("LOGNAME", "bo")
    command.run("incidents", "acknowledge", key, "--note", "looking")
    line = command.run("audit").stdout.splitlines()[1]
    assert " ".join(line.split()).endswith(
        f"user:bo acknowledged an incident in clean {key[:8]} looking"
    )
    assert "by user:bo" in command.run("incidents", "show", key).stdout
