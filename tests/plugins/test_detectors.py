"""What every detector must do, and what happens when one from another package comes and goes."""

from contextlib import contextmanager
from pathlib import Path

import pytest

import downriver
from downriver.model.anomalies import CAUSES_FIRST, Finding, Severity
from downriver.model.errors import InputError
from downriver.plugins.detectors import DETECTORS, Result
from tests.anomalies.nights import QUIET, anomalies, flagged, nights
from tests.anomalies.test_datasets import measured
from tests.anomalies.test_detectors import FAULTS
from tests.support.entry_points import installed

ACME = "acme_plugins.detectors:FrozenRows"
CASES = FAULTS | {"frozen_rows": (None, {"rows": 7}, "exactly 7 rows")}
EVERY = pytest.mark.parametrize("name", [*DETECTORS.names(), "frozen_rows"])
FROZEN = [{"rows": rows} for rows in (101, 102, 103, 100, 100, 100)]


class Raising:
    def new_state(self):
        return {}

    def detect(self, observation, state):
        return Result(1 / 0)


class Misnamed(Raising):
    def detect(self, observation, state):
        return Result(1.0, Finding("volume", "Not its own.", Severity.LOW))


class Unsavable(Raising):
    def detect(self, observation, state):
        state["function"] = print


def configure(name, *lines):
    Path("downriver.toml").write_text("\n".join([f"[plugins.detectors.{name}]", *lines]))


@contextmanager
def with_acme(folder, store="store.db"):
    with installed(folder, "detectors", frozen_rows=ACME), downriver.open(store) as catalog:
        yield catalog


def history_of(name):
    plain, faulty, _ = CASES[name]
    if plain is None:
        return nights(*({"rows": 9 + n % 2} for n in range(QUIET - 4)), *[faulty] * 5, {"rows": 8})
    return nights(*[plain] * QUIET, faulty, plain)


def notes(catalog):
    return [f"{problem.where}: {problem.reason}" for problem in catalog.status().skipped_events]


def test_the_built_ins_are_registered_and_have_an_order():
    assert DETECTORS.names() == sorted(CAUSES_FIRST)


@EVERY
def test_a_detector_finds_its_kind_and_its_state_outlasts_being_saved(name, tmp_path):
    events = history_of(name)
    with with_acme(tmp_path) as catalog:
        assert DETECTORS.load(name).__doc__
        for start in range(0, len(events), 4):
            catalog.ingest(events[start : start + 4])
        found = anomalies(catalog)
        assert flagged(catalog, name) == [QUIET]
        assert any(CASES[name][2] in anomaly.details for anomaly in found)
        catalog.rebuild()
        assert anomalies(catalog) == found


@EVERY
def test_a_detector_can_be_switched_off(name, tmp_path):
    configure(name, "enabled = false")
    with with_acme(tmp_path) as catalog:
        catalog.ingest(history_of(name))
        assert flagged(catalog, name) == []


def test_an_outside_kind_reaches_incidents_and_json_for_jobs_and_datasets(tmp_path, location):
    configure("frozen_rows", "times = 3")
    with with_acme(tmp_path, location) as catalog:
        catalog.ingest([*nights(*FROZEN), *measured(*FROZEN)])
        incidents = [incident.to_dict() for incident in catalog.incidents()]
        found = [anomaly for incident in incidents for anomaly in incident["anomalies"]]
        assert [anomaly["kind"] for anomaly in found] == ["frozen_rows"] * 2
        assert {anomaly["job"] is None for anomaly in found} == {True, False}
        assert catalog.runs("load")[-1].anomalies == ("frozen_rows",)
        assert catalog.accept(incidents[0]["id"]).status == "resolved"


def test_installing_reconfiguring_and_removing_make_the_anomalies_again(tmp_path):
    with downriver.open("store.db") as catalog:
        catalog.ingest(nights(*FROZEN, *[{"rows": 100}] * 2))
    with with_acme(tmp_path / "1") as catalog:
        assert flagged(catalog, "frozen_rows") == [7]
    configure("frozen_rows", "times = 3")
    with with_acme(tmp_path / "2") as catalog:
        assert flagged(catalog, "frozen_rows") == [5]
    configure("frozen_rows", "enabled = false")
    with downriver.open("store.db") as catalog:
        assert flagged(catalog, "frozen_rows") == []


def test_a_process_that_lacks_a_detector_clears_nothing_and_says_so(tmp_path, location):
    configure("frozen_rows", "times = 3")
    with with_acme(tmp_path / "1", location) as catalog:
        catalog.ingest(nights(*FROZEN))
    with downriver.open(location) as catalog:
        catalog.ingest([*nights({"rows": 99}, start=-1), *nights({"rows": 104}, start=6)])
        assert [incident.status for incident in catalog.incidents()] == ["open"]
        [note] = notes(catalog)
        assert note.startswith("the detector 'frozen_rows': it is not installed here")
    with with_acme(tmp_path / "2", location) as catalog:
        assert [incident.status for incident in catalog.incidents()] == ["resolved"]
        assert notes(catalog) == []


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("Raising", "ZeroDivisionError"),
        ("Misnamed", "kind must be"),
        ("Unsavable", "TypeError"),
        ("Absent", "cannot be loaded"),
    ],
)
def test_a_broken_detector_is_named_and_the_others_go_on(tmp_path, target, words):
    name = target.lower()
    with (
        installed(tmp_path, "detectors", **{name: f"{__name__}:{target}"}),
        downriver.open("store.db") as catalog,
    ):
        catalog.ingest(history_of("failure"))
        assert "failure" in {anomaly.kind for anomaly in anomalies(catalog)}
        assert catalog.runs("load")
        [note] = notes(catalog)
        assert f"the detector '{name}'" in note and words in note
    configure(name, "enabled = false")
    with downriver.open("store.db") as catalog:
        assert notes(catalog) == []


@pytest.mark.parametrize(
    ("name", "line", "words"),
    [
        ("frozen", "times = 3", "no detector is named"),
        ("frozen_rows", "times = 'x'", "times"),
        ("volume", "enabled = 'no'", "true or false"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, name, line, words):
    configure(name, line)
    with pytest.raises(InputError, match=words), with_acme(tmp_path):
        pass
