from datetime import UTC, datetime

from downriver.model.changes import Change, ChangeKind, LabelledChange, Origin, Outcome
from downriver.store.impact import add_labelled_changes, read_labelled_changes

LATE = Change(ChangeKind.LATE, "raw.trades")
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def test_a_repeat_is_harmless_and_later_outcomes_replace_earlier_ones(either_catalog):
    timeless = LabelledChange(LATE, {"a": Outcome.CHANGES}, None, Origin.IMPORTED)
    first = LabelledChange(LATE, {"a": Outcome.FAILS}, NOON, Origin.MINED)
    fuller = LabelledChange(LATE, {"a": Outcome.FAILS, "b": Outcome.CHANGES}, NOON, Origin.MINED)
    with either_catalog._store.writing() as connection:
        assert add_labelled_changes(connection, [timeless, first, timeless]) == 2
        assert add_labelled_changes(connection, [timeless, fuller]) == 0
        assert read_labelled_changes(connection) == [fuller, timeless]
