"""Resolve statements that move files, and those that are read from their words with no tree."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from sqlglot import exp

from downriver.sql.lineage.ddl import Target, alter_columns, renamed_table, target_of
from downriver.sql.lineage.relations import Column, Relation, Write, reading
from downriver.sql.lineage.scopes import Scope
from downriver.sql.lineage.script import Script
from downriver.sql.parsing import UnreadableError, parse
from downriver.sql.text.kinds import inserts_from_call, is_bare_call, moves_rows
from downriver.sql.text.lexer import unquote
from downriver.sql.text.procedural import script_steps
from downriver.sql.text.splitting import defines_routine
from downriver.sql.text.templates import stand_in
from downriver.sql.text.tokens import (
    NAMES,
    Kind,
    Step,
    Use,
    at,
    closing,
    outermost,
    position_of,
    words,
)

_FOREIGN_ROUTINE = "cannot see inside a routine that is not written in SQL"
_CLIENT = ("stdin", "stdout", "pstdin", "pstdout", "program")
_RESERVED = words(
    """AS EXISTS FROM GROUP IF JOIN LATERAL NOT ON ONLY ORDER OVERWRITE SELECT SET TABLE UNNEST
    VALUES WHERE WITH"""
)


def command_for(step: Step) -> Callable[[Step, Scope], None] | None:
    """Find what resolves a statement that is read from its words, if it is one."""
    verb, second = step[0].word, at(step, 1).word
    if verb in ("EXEC", "EXECUTE", "CALL", "SP_RENAME"):
        return _sp_rename if any(t.word == "SP_RENAME" for t in step[:4]) else _call
    if verb == "DO" or defines_routine(step):
        return lambda _, scope: scope.report(_FOREIGN_ROUTINE)
    if moves_rows(step):
        return _move_rows
    if inserts_from_call(step):
        return _insert_from_call
    if is_bare_call(step):
        return _call
    if all(token.kind is Kind.TEMPLATE for token in step):
        return lambda _, scope: scope.report("cannot see inside a template's macro")
    if verb == "CREATE" and at(step, 3 if second == "OR" else 1).word == "STREAM":
        return _stream
    if (verb, second) in (("LOAD", "DATA"), ("BULK", "INSERT")):
        return _load
    by_verb = {"USE": _use, "SET": _set, "RENAME": _rename, "UNLOAD": _unload, "REFRESH": _refresh}
    return by_verb.get(verb)


def copy(node: exp.Copy, scope: Scope) -> None:
    ends = [end for end in node.args.get("files") or [] if end.name.lower() not in _CLIENT]
    paths = [end.unnest().name for end in ends]
    if not node.args.get("kind"):
        unload(_rows(node.this, scope), paths, scope)
    elif _is_path(node.this):
        unload(_rows(ends[0], scope), [node.this.name], scope)
    elif ends and isinstance(ends[0], exp.Query) and not _is_path(ends[0].unnest()):
        target_of(node.this, scope).insert(scope.query(ends[0]))
    else:
        load(target_of(node.this, scope), paths)


def export(node: exp.Export, scope: Scope) -> None:
    options = node.args["options"].expressions
    paths = [option.text("value") for option in options if option.name.lower() == "uri"]
    unload(scope.query(node.this), paths, scope)


def load(target: Target, paths: list[str]) -> None:
    """Fill a table from files, whose columns take the table's names since most name none."""
    script = target.scope.script
    script.reads.update(paths)
    files = Relation.unknown(*paths)
    names = target.listed or script.column_names(target.name)
    columns = target.in_own_case([files.columns[0].member(name) for name in names])
    target.scope.write(target.name, Relation(columns, files.indirect))


def unload(rows: Relation, paths: list[str], scope: Scope) -> None:
    """Write rows to a file, or to the client if there is no path."""
    scope.write(paths[0] if paths else None, rows, replaces=True)


def _rows(node: exp.Expr, scope: Scope) -> Relation:
    if not isinstance(node, exp.Schema):
        return scope.query(node)
    table = scope.query(node.this)
    listed = (column for name in scope.names(node.expressions) for column in table.find(name))
    return Relation([scope.mention(column) for column in listed], table.indirect)


def _is_path(node: exp.Expr) -> bool:
    is_stage = isinstance(node, exp.Table) and isinstance(node.this, exp.Literal | exp.Var)
    return is_stage or isinstance(node, exp.Literal)


def _after(step: Step, *wanted: str) -> int:
    return position_of(step, *wanted) + 1


def _strings(step: Step, use: Use, script: Script) -> list[str]:
    found = (token for token in step if token.kind is Kind.STRING and token.use is use)
    return [unquote(token.text, script.dialect) for token in found]


def _call(step: Step, scope: Scope) -> None:
    start = 0 if is_bare_call(step) else 1 + (at(step, 1).word in ("FUNCTION", "PROCEDURE"))
    parts, _ = _name_at(step, start, scope.script)
    is_dynamic = not parts or parts[-1].lower() in ("immediate", "sp_executesql", "format")
    what = "a statement that is built at run time" if is_dynamic else ".".join(parts)
    scope.report(f"cannot see inside {what}")


def _insert_from_call(step: Step, scope: Scope) -> None:
    scope.write(_table_at(step, 1, scope.script), Relation([]))
    _call(step[position_of(step, "EXEC", "EXECUTE") :], scope)


def _stream(step: Step, scope: Scope) -> None:
    """Create a Snowflake stream: a table's changed rows, with more columns that say how."""
    script, start = scope.script, _after(step, "ON")
    name = _table_at(step, _after(step, "STREAM"), script)
    rows = script.read(_table_at(step, start + 1, script))
    changes = [Column(f"METADATA${column}") for column in ("ACTION", "ISUPDATE", "ROW_ID")]
    Target(name, scope).create(replace(rows, columns=[*rows.columns, *changes]))


def _move_rows(step: Step, scope: Scope) -> None:
    script = scope.script
    table = _table_at(step, 2, script)
    said = {token.word for token in step[3:]}
    if "SCHEMA" in said:
        schema, _ = _name_at(step, len(step) - 1, script)
        *qualifiers, name = table.split(".")
        script.rename(table, ".".join([*qualifiers[:-1], *schema, name]))
        return
    if "SWITCH" in said:
        source, target = table, _table_at(step, _after(step, "TO"), script)
    else:
        start = _after(step, "FROM") if "APPEND" in said else _after(step, "WITH") + 1
        source, target = _table_at(step, start, script), table
    scope.write(target, script.read(source))


def _table_at(step: Step, index: int, script: Script) -> str:
    if not (table := _optional_table(step, index, script)):
        raise UnreadableError("cannot tell which table is meant")
    return table


def _optional_table(step: Step, index: int, script: Script) -> str | None:
    while at(step, index).word in ("CONCURRENTLY", "EXISTS", "IF", "INTO", "NOT", "ONLY", "TABLE"):
        index += 1
    parts, _ = _name_at(step, index, script)
    return script.names.qualified(parts) if parts else None


def _sp_rename(step: Step, scope: Scope) -> None:
    script = scope.script
    match _strings(step, Use.STRUCTURE, script):
        case [old, new] | [old, new, "OBJECT" | "object"]:
            table = script.names.written(old)
            script.rename(table, renamed_table(table, [script.names.part(new, False)], script))
        case [old, new, kind] if kind.upper() == "COLUMN":
            owner, _, column = old.rpartition(".")
            action = exp.RenameColumn(this=exp.column(column.strip("[]")), to=exp.column(new))
            alter_columns(table := script.names.written(owner), action, scope)
            scope.write(table, Relation([]))
        case _:
            script.report("cannot follow this sp_rename")


def _set(step: Step, scope: Scope) -> None:
    script = scope.script
    for token in step[_after(step, "SEARCH_PATH") + 1 :]:
        is_string = token.kind is Kind.STRING
        text = unquote(token.text, script.dialect) if is_string else token.text
        name = text.partition(",")[0].strip('" ')
        if name and name != "$user" and token.word != "DEFAULT":
            script.names.schema = script.names.part(name, token.kind is not Kind.WORD)
            return


def _use(step: Step, scope: Scope) -> None:
    names, kind = scope.script.names, at(step, 1).word if len(step) > 2 else ""
    if kind in ("ROLE", "WAREHOUSE", "SECONDARY"):
        return
    parts, _ = _name_at(step, 1 + (kind in ("DATABASE", "CATALOG", "SCHEMA")), scope.script)
    names_databases = scope.script.dialect in ("fabric", "snowflake", "tsql") and kind != "SCHEMA"
    if len(parts) > 1:
        names.database, names.schema = parts[-2:]
    elif parts and (kind == "CATALOG" or names_databases):
        names.database = parts[0]
    elif parts:
        names.schema = parts[0]


def _rename(step: Step, scope: Scope) -> None:
    script = scope.script
    index = 1 + (at(step, 1).word == "TABLE")
    while True:
        old, index = _name_at(step, index, script)
        new, end = _name_at(step, index + 1, script)
        if not (old and new and at(step, index).word == "TO"):
            return
        script.rename(script.names.qualified(old), script.names.qualified(new))
        index = end + 1


def _refresh(step: Step, scope: Scope) -> None:
    if view := _optional_table(step, _after(step, "VIEW"), scope.script):
        scope.write(view, Relation([]))


def _load(step: Step, scope: Scope) -> None:
    script = scope.script
    start = 2 if step[0].word == "BULK" else _after(step, "INTO", "OVERWRITE")
    listed = _loaded_columns(step) if script.dialect == "mysql" else []
    target = Target(_table_at(step, start, script), scope, listed=listed)
    load(target, _strings(step, Use.STRUCTURE, script))


def _loaded_columns(step: Step) -> list[str]:
    """Name the columns in the list of a LOAD DATA, then those that its SET assigns."""
    lists = (i for i, t in enumerate(step) if t.word == "(" and step[i - 1].word != "PARTITION")
    start = next(lists, len(step))
    end = closing(step, start)
    columns = [token for token in step[start:end] if token.kind in NAMES]
    assigned = None
    for index in range(end + 1, len(step)):
        if at(step, index + 1).word == "=" and step[index - 1].word in ("SET", ","):
            assigned = step[index]
        elif assigned and step[index].bind:
            columns.append(assigned)
            assigned = None
    return [column.text.strip("`").lower() for column in columns]


def _unload(step: Step, scope: Scope) -> None:
    script = scope.script
    queries = [step[2 : closing(step, 1)]]
    if bodies := _strings(step, Use.BODY, script):
        queries = list(script_steps(bodies[0], script.dialect))
    for query in queries:
        rows = scope.query(parse(query, script.dialect))
        unload(rows, _strings(step[closing(step, 1) :], Use.STRUCTURE, script), scope)


def keep_tables(step: Step, script: Script) -> None:
    """Record the tables that a statement's words plainly name, when it has no usable tree."""
    listed = (i for i, token in enumerate(step) if token.word in ("WITH", "RECURSIVE", ","))
    ctes = {step[i + 1].text.lower() for i in listed if at(step, i + 2).word in ("AS", "(")}
    named = (parts for parts in _sources(step, script) if ".".join(parts).lower() not in ctes)
    sources = {script.names.qualified(parts) for parts in named}
    target = _written_table(step, script)
    if step[0].word in ("DELETE", "UPDATE"):
        sources -= {target}
    script.reads = sources
    if target and step[0].word == "CREATE":
        script.create(target, None, temporary=at(step, 1).word in ("TEMP", "TEMPORARY"))
    elif target and step[0].word == "ALTER":
        script.define(target, None)
    if target or sources:
        script.writes.append(Write(target, [], reading(sources)))


def _sources(step: Step, script: Script) -> Iterator[list[str]]:
    # FROM also occurs in EXTRACT and the like, which have no SELECT at their own depth.
    in_query = [step[0].word in ("UPDATE", "MERGE")]
    for index, token in enumerate(step):
        if token.word == "(":
            in_query.append(False)
        elif token.word == ")" and len(in_query) > 1:
            in_query.pop()
        elif token.word == "SELECT":
            in_query[-1] = True
        elif token.word in ("FROM", "JOIN", "USING") and at(step, index - 1).word != "DISTINCT":
            parts, end = _name_at(step, index + 1, script)
            if parts and in_query[-1] and at(step, end).word != "(":
                yield parts


def _written_table(step: Step, script: Script) -> str | None:
    defines = step[0].word in ("CREATE", "ALTER", "TRUNCATE")
    for index, word in outermost(step):
        before, after = at(step, index - 1).word, at(step, index + 1).word
        if (
            (word in ("TABLE", "VIEW") and (defines or before == "OVERWRITE"))
            or (word == "INTO" and step[0].word != "SELECT")
            or (word == "FROM" and before == "DELETE")
            or (word == "UPDATE" and before != "FOR" and after != "SET")
        ):
            return _optional_table(step, index + 1, script)
    return None


def _name_at(step: Step, index: int, script: Script) -> tuple[list[str], int]:
    """Read the parts of the dotted name that starts here, and where it ends."""
    parts: list[str] = []
    while (token := at(step, index)).kind in NAMES and (parts or token.word not in _RESERVED):
        text = stand_in(token.text) if token.kind is Kind.TEMPLATE else token.text.strip('"`[]')
        glued = bool(parts) and at(step, index - 1).word != "."
        part = script.names.part(text, token.kind is Kind.NAME)
        parts.append(parts.pop() + part if glued else part)
        index += 1
        if at(step, index).word in (".", "-") and not at(step, index).space:
            parts[-1] += "-" * (step[index].word == "-")
            index += 1
        elif at(step, index).space:
            break
    return parts, index
