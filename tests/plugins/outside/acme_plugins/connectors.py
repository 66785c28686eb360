"""A connector for `acme://NAME`, which is the SQLite file `NAME.db` in a configured folder."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from downriver.model.errors import InputError
from downriver.model.facets import SchemaField
from downriver.plugins.connectors import Relation, Snapshot

TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
COLUMNS = "SELECT name, type FROM pragma_table_info(?)"


class Acme:
    sqlalchemy_dialect = "sqlite"

    @dataclass
    class Settings:
        folder: str = "."

    def __init__(self, settings):
        self.folder = Path(settings.folder)

    @contextmanager
    def snapshot(self, url):
        relations = {}
        with closing(self.connect(url)) as connection:
            for (table,) in connection.execute(TABLES).fetchall():
                columns = [SchemaField(*row) for row in connection.execute(COLUMNS, [table])]
                relations[f"main.{table}"] = Relation(f"main.{table}", "main", False, columns)
        namespace = f"acme://{url.host}"
        yield Snapshot(namespace, namespace, "sqlite", datetime.now(UTC), None, relations)

    def connect(self, url):
        path = (self.folder / f"{url.host}.db").absolute()
        if not path.is_file():
            raise InputError("Acme has no database of that name")
        return sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
