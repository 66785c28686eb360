"""CREATE, ALTER, DROP and TRUNCATE: the statements that change what tables there are."""

from sqlglot import exp

from downriver.sql.lineage.from_clause import with_column_names
from downriver.sql.lineage.relations import Relation, Write
from downriver.sql.lineage.scopes import Scope
from downriver.sql.lineage.script import Definition, Script
from downriver.sql.lineage.targets import Target, target_of

_HOLDING_DATA = ("TABLE", "VIEW")


def create(node: exp.Create, scope: Scope) -> None:
    if node.kind not in _HOLDING_DATA:
        return
    script, target = scope.script, target_of(node.this, scope)
    properties = node.args["properties"].expressions if node.args.get("properties") else []
    temporary = any(isinstance(p, exp.TemporaryProperty | exp.VolatileProperty) for p in properties)
    declared = _declared(node, properties, script)
    rows = _initial_rows(node, properties, declared, scope)
    if rows is None:
        # Whether or not it exists already, a table declared this way has these columns.
        kept = script.definition(target.name) if node.args.get("exists") else None
        script.create(target.name, kept or declared or None, temporary=temporary)
        scope.resolution.writes.append(Write(target.name, [], replaces=not node.args.get("exists")))
        return
    if target.listed and script.dialect != "mysql":
        rows = with_column_names(rows, target.listed, scope)
    if forward := next((p.this for p in properties if isinstance(p, exp.ToTableProperty)), None):
        # A ClickHouse view with a TO table keeps no rows of its own.
        filled = target_of(forward, scope)
        columns = filled.filled(rows, by_name=True)
        scope.resolution.writes.append(Write(filled.name, columns, rows.steering))
    else:
        create_from(target, rows, temporary=temporary, declared=declared)


def create_from(
    target: Target, rows: Relation, *, temporary: bool, declared: Definition = ()
) -> None:
    types = dict(declared)
    selected = tuple(
        (column.name, types.get(column.name) or column.type) for column in rows.columns
    )
    unfilled = tuple(column for column in declared if not rows.named(column[0]))
    definition = None if rows.is_open else unfilled + selected
    target.scope.script.create(target.name, definition, temporary=temporary)
    write = Write(target.name, rows.columns, rows.steering, replaces=True)
    target.scope.resolution.writes.append(write)


def _declared(node: exp.Create, properties: list[exp.Expr], script: Script) -> Definition:
    """The columns that a CREATE lists or copies with LIKE. Empty unless all are known."""
    parts = [*node.this.expressions, *properties]
    for partitioning in properties:
        if isinstance(partitioning, exp.PartitionedByProperty):
            parts += [part for part in partitioning.this.expressions if part.args.get("kind")]
    columns: list[tuple[str, str | None]] = []
    for part in parts:
        if isinstance(part, exp.ColumnDef | exp.Identifier):
            columns.append(_column(part, script))
        elif isinstance(part, exp.LikeProperty | exp.PartitionedOfProperty | exp.InheritsProperty):
            models = [script.definition(script.names.table(t)) for t in part.find_all(exp.Table)]
            if None in models:
                return ()
            copied = [column for model in models for column in model or ()]
            columns = (
                copied + columns if isinstance(part, exp.InheritsProperty) else columns + copied
            )
    return tuple(columns)


def _initial_rows(
    node: exp.Create, properties: list[exp.Expr], declared: Definition, scope: Scope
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
    return Relation([files.columns[0].member(name) for name, _ in declared], files.steering)


def alter(node: exp.Alter, scope: Scope) -> None:
    if node.kind not in _HOLDING_DATA or not isinstance(node.this, exp.Table):
        return
    script = scope.script
    table = script.names.table(node.this)
    for action in node.args.get("actions") or []:
        if isinstance(action, exp.AlterRename):
            script.rename(table, renamed_table(table, script.names.parts(action.this), script))
        elif isinstance(action, exp.SwapTable):
            script.swap(table, script.names.table(action.this))
        elif isinstance(action, exp.Query):
            create_from(Target(table, scope), scope.query(action), temporary=False)
        elif (before := script.definition(table)) is not None:
            script.defined[table] = _altered(before, action, script)
    if not scope.resolution.writes and not node.find(exp.AlterRename, exp.SwapTable):
        scope.resolution.writes.append(Write(table, []))


def renamed_table(old: str, parts: list[str], script: Script) -> str:
    """An unqualified new name stays in the old one's schema, except where it means the default."""
    if len(parts) > 1 or script.dialect in ("mysql", "snowflake"):
        return script.names.qualified(parts)
    return ".".join([*old.split(".")[:-1], *parts])


def _altered(columns: Definition, action: exp.Expr, script: Script) -> Definition | None:
    """The columns after one action of an ALTER TABLE, or None if they can no longer be told."""
    if isinstance(action, exp.ColumnDef | exp.Schema):
        added = action.expressions if isinstance(action, exp.Schema) else [action]
        if action.args.get("position"):
            return None
        known = {name.lower() for name, _ in columns}
        new = [_column(column, script) for column in added if column.name.lower() not in known]
        return (*columns, *new)
    if isinstance(action, exp.Drop) and action.kind in ("COLUMN", "COLUMNS"):
        dropped = {identifier.name.lower() for identifier in action.find_all(exp.Identifier)}
        return tuple(column for column in columns if column[0].lower() not in dropped)
    if isinstance(action, exp.RenameColumn):
        old, name = action.this.name.lower(), script.names.column(action.args["to"])
        return tuple((name, c[1]) if c[0].lower() == old else c for c in columns)
    if isinstance(action, exp.AlterColumn) and (dtype := action.args.get("dtype")):
        old, kind = action.name.lower(), script.names.type(dtype)
        return tuple((c[0], kind) if c[0].lower() == old else c for c in columns)
    if isinstance(action, exp.ModifyColumn):
        old = (action.args.get("rename_from") or action.this).name.lower()
        return tuple(_column(action.this, script) if c[0].lower() == old else c for c in columns)
    return None if isinstance(action, exp.Command) else columns


def _column(node: exp.Expr, script: Script) -> tuple[str, str | None]:
    kind = node.args.get("kind")
    return script.names.column(node), script.names.type(kind) if kind else None


def drop(node: exp.Drop, scope: Scope) -> None:
    if node.kind in _HOLDING_DATA:
        for table in node.find_all(exp.Table):
            scope.script.drop(scope.script.names.table(table))


def truncate(node: exp.TruncateTable, scope: Scope) -> None:
    for table in [] if node.args.get("is_database") else node.expressions:
        scope.resolution.writes.append(Write(target_of(table, scope).name, [], replaces=True))


def cache(node: exp.Cache, scope: Scope) -> None:
    if node.expression is not None:
        create_from(target_of(node.this, scope), scope.query(node.expression), temporary=True)


def rename_column(table: str, old: str, new: str, scope: Scope) -> None:
    script = scope.script
    action = exp.RenameColumn(this=exp.column(old), to=exp.column(new))
    if (before := script.definition(table)) is not None:
        script.defined[table] = _altered(before, action, script)
    scope.resolution.writes.append(Write(table, []))
