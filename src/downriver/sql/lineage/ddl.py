"""Resolve the table that a statement writes, and the statements that define tables."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sqlglot import exp

from downriver.sql.lineage.canonical import term_of
from downriver.sql.lineage.from_clause import by_position, file_paths, with_column_names
from downriver.sql.lineage.relations import STAR, UNNAMED, Column, Relation, without
from downriver.sql.lineage.scopes import Scope
from downriver.sql.lineage.script import Script
from downriver.sql.parsing import UnreadableError
from downriver.sql.text.kinds import HOLDING_DATA

_COLUMN_NAMES = (exp.Identifier, exp.ColumnDef, exp.Column)


@dataclass(frozen=True, slots=True)
class Target:
    """The table that a statement writes."""

    name: str
    scope: Scope
    alias: str = ""
    listed: list[str] = field(default_factory=list)
    """The statement's column list."""
    fixed: list[str] = field(default_factory=list)
    """Partition columns that are given a constant, and so take no value from the rows."""
    is_file: bool = False

    def filled(self, rows: Relation, *, by_name: bool = False) -> list[Column]:
        """Give the rows' columns under the names that they have in the target."""
        script = self.scope.script
        known = script.column_names(self.name)
        if self.is_file or (by_name and not known):
            return rows.columns
        if by_name:
            found = ((name, rows.find(name)) for name in known)
            return [columns[0].renamed(name) for name, columns in found if len(columns) == 1]
        fixed = {name.lower() for name in self.fixed}
        if names := self.listed or [name for name in known if name.lower() not in fixed]:
            if len(rows.columns) > len(names) and not rows.is_open:
                script.report(f"{self.name} is given more values than it has columns")
            return self.in_own_case(by_position(rows, names, self.scope))
        if rows.origins:
            script.report(f"the columns of {self.name} are unknown: assumed named as selected")
        return [c for c in rows.columns if c.term or not c.name.startswith(UNNAMED)]

    def insert(self, rows: Relation, *, by_name: bool = False) -> None:
        self.scope.write(self.name, Relation(self.filled(rows, by_name=by_name), rows.indirect))

    def create(
        self, rows: Relation, declared: Sequence[Column] = (), *, temporary: bool = False
    ) -> None:
        types = {column.name: column.type for column in declared if column.type}
        selected = [replace(c, type=types[c.name]) if c.name in types else c for c in rows.columns]
        unfilled = [column for column in declared if not rows.named(column.name)]
        contents = replace(rows, columns=unfilled + selected)
        self.scope.script.create(self.name, contents, temporary=temporary)
        self.scope.write(self.name, rows, replaces=True)

    def in_own_case(self, columns: list[Column]) -> list[Column]:
        """Give the columns in the letter case that the target's schema has."""
        table = self.scope.script.contents(self.name)
        found = ((c, [] if table.is_open else table.named(c.name)) for c in columns)
        return [column.renamed(known[0].name) if known else column for column, known in found]


def target_of(node: exp.Expr, scope: Scope) -> Target:
    if isinstance(node, exp.Directory):
        return Target(node.name, scope, is_file=True)
    table = node.this if isinstance(node, exp.Schema) else node
    if isinstance(table.this, exp.Func) and (paths := file_paths(table.this)):
        return Target(paths[0], scope, is_file=True)
    if not isinstance(table, exp.Table) or not table.name:
        raise UnreadableError("cannot tell which table is written")
    alias = table.args.get("alias")
    given = node.expressions if isinstance(node, exp.Schema) else alias.columns if alias else []
    listed = scope.names(c for c in given if isinstance(c, _COLUMN_NAMES))
    partition = table.args.get("partition")
    keys = partition.expressions if partition else []
    fixed = scope.names(key.this for key in keys if isinstance(key, exp.EQ))
    if listed and scope.script.dialect in ("databricks", "hive", "spark", "spark2"):
        dynamic = scope.names(key for key in keys if isinstance(key, exp.Column))
        listed += [name for name in dynamic if name not in listed]
    return Target(
        scope.script.names.table(table), scope, table.alias_or_name.lower(), listed, fixed
    )


def create(node: exp.Create, scope: Scope) -> None:
    if node.kind not in HOLDING_DATA:
        return
    script, target = scope.script, target_of(node.this, scope)
    properties = node.args["properties"].expressions if node.args.get("properties") else []
    temporary = any(isinstance(p, exp.TemporaryProperty | exp.VolatileProperty) for p in properties)
    declared = Relation(_declared(node, properties, scope))
    known = [] if declared.is_open else declared.columns
    rows = _initial_rows(node, properties, known, scope)
    if rows is None:
        # A table that exists keeps its columns, but a diff must see how it is declared.
        if node.args.get("exists") and not script.is_canonical and script.column_names(target.name):
            declared = script.contents(target.name)
        script.create(target.name, declared, temporary=temporary)
        scope.write(target.name, Relation([]), replaces=not node.args.get("exists"))
        return
    if target.listed and script.dialect != "mysql":
        rows = with_column_names(rows, target.listed, scope)
    if forward := next((p.this for p in properties if isinstance(p, exp.ToTableProperty)), None):
        # A ClickHouse view with a TO table keeps no rows of its own.
        target_of(forward, scope).insert(rows, by_name=True)
    else:
        target.create(rows, known, temporary=temporary)


def alter(node: exp.Alter, scope: Scope) -> None:
    if node.kind not in HOLDING_DATA or not isinstance(node.this, exp.Table):
        return
    script = scope.script
    table = script.names.table(node.this)
    for action in node.args.get("actions") or []:
        if isinstance(action, exp.AlterRename):
            script.rename(table, renamed_table(table, script.names.parts(action.this), script))
        elif isinstance(action, exp.SwapTable):
            script.swap(table, script.names.table(action.this))
        elif isinstance(action, exp.Query):
            Target(table, scope).create(scope.query(action))
        else:
            alter_columns(table, action, scope)
    if not scope.resolution.writes and not node.find(exp.AlterRename, exp.SwapTable):
        scope.write(table, Relation([]))


def alter_columns(table: str, action: exp.Expr, scope: Scope) -> None:
    before = scope.script.contents(table)
    scope.script.define(table, replace(before, columns=_altered(before, action, scope)))


def renamed_table(old: str, parts: list[str], script: Script) -> str:
    """Qualify a new name, which in most dialects stays in the old one's schema."""
    if len(parts) > 1 or script.dialect in ("mysql", "snowflake"):
        return script.names.qualified(parts)
    return ".".join([*old.split(".")[:-1], *parts])


def drop(node: exp.Drop, scope: Scope) -> None:
    if node.kind in HOLDING_DATA:
        for table in node.find_all(exp.Table):
            scope.script.drop(scope.script.names.table(table))


def truncate(node: exp.TruncateTable, scope: Scope) -> None:
    for table in [] if node.args.get("is_database") else node.expressions:
        scope.write(target_of(table, scope).name, Relation([]), replaces=True)


def cache(node: exp.Cache, scope: Scope) -> None:
    if node.expression is not None:
        target_of(node.this, scope).create(scope.query(node.expression), temporary=True)


def _declared(node: exp.Create, properties: list[exp.Expr], scope: Scope) -> list[Column]:
    """Give the columns that a CREATE lists, or copies with LIKE."""
    parts = [*node.this.expressions, *properties]
    for partitioning in properties:
        if isinstance(partitioning, exp.PartitionedByProperty):
            parts += [part for part in partitioning.this.expressions if part.args.get("kind")]
    columns: list[Column] = []
    for part in parts:
        if isinstance(part, exp.ColumnDef | exp.Identifier):
            columns.append(_column(part, scope))
        elif isinstance(part, exp.LikeProperty | exp.PartitionedOfProperty | exp.InheritsProperty):
            models = map(scope.script.names.table, part.find_all(exp.Table))
            copied = [column for model in models for column in scope.script.contents(model).columns]
            start = 0 if isinstance(part, exp.InheritsProperty) else len(columns)
            columns[start:start] = copied
    return columns


def _initial_rows(
    node: exp.Create, properties: list[exp.Expr], declared: list[Column], scope: Scope
) -> Relation | None:
    if node.expression is not None:
        return scope.query(node.expression)
    if clone := node.args.get("clone"):
        return scope.script.read(scope.script.names.table(clone.this))
    is_external = any(isinstance(p, exp.ExternalProperty) for p in properties)
    locations = [p.this for p in properties if isinstance(p, exp.LocationProperty)]
    if not declared and any(isinstance(p, exp.FileFormatProperty) for p in properties):
        # With no columns of its own, Spark's `USING format` can only describe existing files.
        is_external = True
        options = (option for p in properties for option in p.find_all(exp.Property))
        locations += [o.args["value"] for o in options if o.name.lower() == "path"]
    if not (is_external and locations and locations[0].name):
        return None
    files = scope.script.read(locations[0].name)
    if not declared or not files.is_open:
        return files
    columns = [replace(c, origins=files.columns[0].member(c.name).origins) for c in declared]
    return replace(files, columns=columns)


def _altered(table: Relation, action: exp.Expr, scope: Scope) -> list[Column]:
    """Give the columns after one action of an ALTER TABLE. A `STAR` says that they are unsure."""
    columns, names = table.columns, scope.script.names
    is_unsure = isinstance(action, exp.Command) or action.args.get("position")
    if isinstance(action, exp.ColumnDef | exp.Schema):
        added = action.expressions if isinstance(action, exp.Schema) else [action]
        columns = [*columns, *(_column(new, scope) for new in added if not table.named(new.name))]
    elif isinstance(action, exp.Drop) and action.kind in ("COLUMN", "COLUMNS"):
        return without(columns, (name.name for name in action.find_all(exp.Identifier)))
    elif isinstance(action, exp.RenameColumn | exp.AlterColumn | exp.ModifyColumn):
        name = (action.args.get("rename_from") or action.this).name
        for old in table.find(name)[:1]:
            if isinstance(action, exp.RenameColumn):
                new = old.renamed(names.column(action.args["to"]))
            elif isinstance(action, exp.ModifyColumn):
                new = replace(_column(action.this, scope), term=old.term)
            elif dtype := action.args.get("dtype"):
                new = replace(old, type=names.type(dtype), uncast="")
            else:
                continue
            if not table.named(name):
                return [*without(columns, [name]), new]
            return [new if column is old else column for column in columns]
    return [*columns, Column(STAR, term=term_of(action, scope))] if is_unsure else columns


def _column(node: exp.Expr, scope: Scope) -> Column:
    name, kind = scope.name(node), node.args.get("kind")
    column = Column(name, type=scope.script.names.type(kind) if kind else None)
    if scope.script.is_canonical:
        made_by = node.find_all(exp.DefaultColumnConstraint, exp.ComputedColumnConstraint)
        column.term = name.lower() + term_of(list(made_by), scope)
    return column
