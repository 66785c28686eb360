"""Running the SQL of the tables that are offered, apart from the product."""

from collections import Counter

import duckdb


def rows_made(candidate, tables):
    """`tables` gives the query for each table that is left."""
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        for label, query in tables.items():
            database, _, name = label.partition(".")
            connection.execute(f'CREATE SCHEMA IF NOT EXISTS "{database}"')
            connection.execute(f'CREATE VIEW "{database}"."{name}" AS {query}')
        return held(connection.sql(candidate.sql))


def held(relation):
    return relation.columns, Counter(relation.select("COLUMNS(*)::VARCHAR").fetchall())


def files_of(**folders):
    return {
        f"{database}.{path.stem}": f"FROM '{path}'"
        if path.suffix == ".parquet"
        else f"FROM read_csv('{path}', all_varchar = true, allow_quoted_nulls = false)"
        for database, folder in folders.items()
        for path in folder.iterdir()
    }


def assert_remade(candidate, tables):
    """With the table itself taken away."""
    others = {label: query for label, query in tables.items() if label != candidate.table}
    with duckdb.connect() as connection:
        connection.execute("SET TimeZone = 'UTC'")
        assert rows_made(candidate, others) == held(connection.sql(tables[candidate.table]))
