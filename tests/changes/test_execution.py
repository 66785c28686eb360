"""What a comparison says of random edits is set beside what they really do."""

import pytest

from tests.changes.pipelines import Pipeline

EDITS_OF_EACH = 6


def write(folder, files):
    folder.mkdir()
    for name, sql in files.items():
        (folder / f"{name}.sql").write_text(sql)
    return folder


def trials(catalog, folder, seed):
    """Give each edit's files and answer, and for each table what happened and what was said."""
    pipeline = Pipeline(seed)
    old, before = write(folder / "old", pipeline.files), pipeline.run(pipeline.files)
    for number in range(EDITS_OF_EACH):
        after = pipeline.run(files := pipeline.edited())
        found = catalog.impact_of_diff(old, write(folder / str(number), files), dialect="duckdb")
        said = {asset.name: asset.outcome for asset in found.assets}
        outcomes = {
            table: (happened, said.get(table, "unaffected"))
            for table, now in after.items()
            for happened in [
                "fails" if now is None else "same" if now == before[table] else "differs"
            ]
        }
        yield pipeline.files, files, found, outcomes


def is_wrong(happened, said):
    return (happened != "same" and said == "unaffected") or (said == "fails" != happened)


@pytest.mark.parametrize("seed", range(10))
def test_nothing_that_differs_is_cleared_and_what_is_said_to_fail_does(catalog, tmp_path, seed):
    for _, files, _, outcomes in trials(catalog, tmp_path, seed):
        assert not {table: pair for table, pair in outcomes.items() if is_wrong(*pair)}, files
