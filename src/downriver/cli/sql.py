"""The `sql` command."""

from typing import Annotated

from typer import Argument, Option

from downriver.cli.options import AsJson, DefaultDatabase, DefaultSchema, Dialect
from downriver.cli.terminal import print_json, show, table, warn
from downriver.sources.sql_text import read_schema_file, read_sql_file
from downriver.sql import SqlLineage, sql_lineage

RESULT = "(result)"


def sql(
    file: Annotated[str, Argument(metavar="FILE", help="A file of SQL, or - for stdin.")],
    dialect: Dialect = None,
    default_database: DefaultDatabase = None,
    default_schema: DefaultSchema = None,
    schema: Annotated[
        str | None,
        Option(metavar="FILE", help='JSON like {"db.s.t": ["a", "b"]}, so that * can be resolved.'),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show the lineage of SQL text. Stores nothing."""
    found = sql_lineage(
        read_sql_file(file),
        dialect=dialect,
        schema=read_schema_file(schema) if schema else None,
        default_database=default_database,
        default_schema=default_schema,
    )
    print_json(found.to_dict()) if as_json else _show_lineage(found, file)


def _show_lineage(lineage: SqlLineage, file: str) -> None:
    rows: list[tuple[str, str, str]] = [
        (
            f"{edge.target or RESULT}.{edge.target_column}"
            if edge.target_column
            else f"{edge.target or RESULT} (all rows)",
            edge.role,
            f"{edge.source}.{edge.source_column}",
        )
        for edge in lineage.columns
    ]
    explained = {(edge.source, edge.target) for edge in lineage.columns}
    rows += [
        (to, "table", source) for source, to in lineage.tables if (source, to) not in explained
    ]
    show(table(["column", "role", "from"], rows) if rows else "No lineage.")
    for gap in lineage.unresolved:
        warn(f"Not resolved: {file}:{gap.line}: {gap.reason}")
