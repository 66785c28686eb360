"""OVERLAP: adapters until the sources implement the protocols themselves."""

from typing import Any

from downriver.sources import databases
from downriver.sources.sql_folder import source


class Databases(databases.DatabaseFiles):
    recognises_url = databases.DatabaseUrls().recognises
    read_url = databases.DatabaseUrls().read


class SqlFiles(source.SqlFiles):
    def withdraw_missing(self, folder: str, files: Any, options: Any) -> Any:
        has_sql = any(source.SQL_FILE_NAME.search(file.label) for file in files)
        return [] if has_sql else source.withdraw_folder(folder, options)
