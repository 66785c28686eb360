"""What became of each table between two builds, judged without any of Downriver's code.

A table is summed up by its columns, in order and with their types, and by hashes that ignore the
order of rows. Floats are compared to seven digits and nine decimals. *Noise* is the columns of each
table that have been seen to differ between identical builds.
"""

import duckdb

WHOLE_ROW = "*"


def fingerprints(database, relations):
    """Each relation's summary, or None if it cannot be read, as a view that builds may not be."""
    settings = {"threads": 1, "autoinstall_known_extensions": False}
    with duckdb.connect(database, config=settings) as connection:
        return {name: _fingerprint(connection, relation) for name, relation in relations.items()}


def _fingerprint(connection, relation):
    try:
        described = connection.execute(f"DESCRIBE {relation}").fetchall()
        types = {name.lower(): kind for name, kind, *_ in described}
        values = {name: _comparable(name, types[name]) for name in sorted(types)}
        values[WHOLE_ROW] = " || '|' || ".join(f"hash({value})" for value in values.values())
        sums = ", ".join(f"sum(hash({value}))::text" for value in values.values())
        hashes = connection.execute(f"SELECT {sums} FROM {relation}").fetchone()
    except duckdb.Error:
        return None
    return {"types": types, "hashes": dict(zip(values, hashes, strict=True))}


def _comparable(name, kind):
    quoted = '"{}"'.format(name.replace('"', '""'))
    if kind in ("DOUBLE", "FLOAT"):
        return f"(round({quoted}, 9)::float + 0)::text"
    return f"{quoted}::text"


def differing(before, after):
    """The columns that both have, with other values."""
    if not before or not after:
        return set()
    shared = before["hashes"].keys() & after["hashes"].keys()
    if before["types"].keys() != after["types"].keys():
        shared -= {WHOLE_ROW}
    return {name for name in shared if before["hashes"][name] != after["hashes"][name]}


def outcome(before, after, noise):
    """`widens` gained columns and no more. `noise` differs, if at all, where equal builds do."""
    if not after:
        return "fails" if before else "noise"
    if not before:
        return "changes"
    kept = [column for column in after["types"].items() if column[0] in before["types"]]
    if kept != list(before["types"].items()):
        return "changes"
    if differing(before, after) - noise:
        return "changes"
    if before["types"] != after["types"]:
        return "widens"
    return "noise" if noise else "same"
