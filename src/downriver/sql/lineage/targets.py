"""The table that a statement writes, and which of its columns each value goes to."""

from dataclasses import dataclass, field, replace

from sqlglot import exp

from downriver.sql.lineage.from_clause import by_position, file_paths
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Relation
from downriver.sql.lineage.scopes import Scope
from downriver.sql.parsing import UnreadableError


@dataclass(frozen=True, slots=True)
class Target:
    name: str
    scope: Scope
    alias: str = ""
    listed: list[str] = field(default_factory=list)
    """The statement's column list."""
    fixed: list[str] = field(default_factory=list)
    """Partition columns that are given a constant, and so take no value from the rows."""
    is_file: bool = False

    def listing(self, names: list[str]) -> "Target":
        return replace(self, listed=names)

    def filled(self, rows: Relation, *, by_name: bool = False) -> list[Column]:
        """The rows' columns under the names that they have in the target."""
        script = self.scope.script
        known = [name for name, _ in script.definition(self.name) or ()]
        if self.is_file or (by_name and not known):
            return rows.columns
        if by_name:
            found = (
                (name, rows.named(name) or [s.member(name) for s in rows.stars(name)])
                for name in known
            )
            return [columns[0].renamed(name) for name, columns in found if len(columns) == 1]
        fixed = {name.lower() for name in self.fixed}
        if names := self.listed or [name for name in known if name.lower() not in fixed]:
            if len(rows.columns) > len(names) and not rows.is_open:
                script.report(f"{self.name} is given more values than it has columns")
            return self.spelled(by_position(rows, names, self.scope))
        if rows.origins:
            script.report(f"the columns of {self.name} are unknown: assumed named as selected")
        return [column for column in rows.columns if not column.name.startswith(UNNAMED)]

    def spelled(self, columns: list[Column]) -> list[Column]:
        """The columns in the letter case that the target's schema has."""
        known = [name for name, _ in self.scope.script.definition(self.name) or ()]
        spellings = {name.lower(): name for name in known}
        return [
            column
            if column.name == STAR or column.name in known
            else column.renamed(spellings.get(column.name.lower(), column.name))
            for column in columns
        ]


def target_of(node: exp.Expr, scope: Scope) -> Target:
    names = scope.script.names
    if isinstance(node, exp.Directory):
        return Target(node.name, scope, is_file=True)
    table = node.this if isinstance(node, exp.Schema) else node
    if isinstance(table.this, exp.Func) and (paths := file_paths(table.this)):
        return Target(paths[0], scope, is_file=True)
    if not isinstance(table, exp.Table) or not table.name:
        raise UnreadableError("cannot tell which table is written")
    alias = table.args.get("alias")
    given = node.expressions if isinstance(node, exp.Schema) else alias.columns if alias else []
    listed = [
        names.column(c) for c in given if isinstance(c, exp.Identifier | exp.ColumnDef | exp.Column)
    ]
    partition = table.args.get("partition")
    keys = partition.expressions if partition else []
    fixed = [names.column(key.this) for key in keys if isinstance(key, exp.EQ)]
    if listed and scope.script.dialect in ("databricks", "hive", "spark", "spark2"):
        dynamic = [names.column(key) for key in keys if isinstance(key, exp.Column)]
        listed += [name for name in dynamic if name not in listed]
    return Target(names.table(table), scope, table.alias_or_name.lower(), listed, fixed)
