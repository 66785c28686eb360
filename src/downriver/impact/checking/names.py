"""Find the names that refer to nothing, or to more than one thing."""

import re
from collections.abc import Iterator, Sequence

from sqlglot import exp

from downriver.impact.checking.results import Certainty, Mistake, nearest
from downriver.impact.checking.statements import Statement, is_complete, is_placeholder, spelling
from downriver.sql.lineage.scopes import Source
from downriver.sql.text.tokens import at, words

MAX_HINTS = 20

# What engines supply by themselves, and what their functions take as bare words.
_NOT_A_COLUMN = re.compile(
    r"[_$@#:].*|.*\$.*|(current|connect_by|ora|session|system|utc)_\w+|local(time|timestamp)"
    r"|row(id|num|_id)|level|ctid|oid|tableoid|[cx]m(in|ax)|(input__)?file_*name|nextval|currval"
    r"|sys(date|timestamp)|user|uid|default|infinity|nan"
)
_UNIT_OF_TIME = re.compile(
    r"(iso)?(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?"
    r"|dayof\w+|do[wy]|epoch|date|yy(yy)?|qq|mm|wk|dd|hh|mi|ss|ms|[dhmsy]"
)
# Within these, a name may be a parameter, a variable, a field or a column of a table not yet seen.
_OWN_NAMES = (
    *(exp.From, exp.Table, exp.Lateral, exp.Unnest, exp.Pivot, exp.MatchRecognize, exp.Connect),
    *(exp.Lambda, exp.Comprehension, exp.Columns, exp.Kwarg, exp.Hint, exp.Collate, exp.DataType),
    *(exp.Returning, exp.OnConflict),
)
_STATEMENTS = (exp.Select, exp.Update, exp.Delete, exp.Merge)
_COMMON_FUNCTIONS = words(
    """cast coalesce concat count date_trunc dense_rank extract greatest least length lower nullif
    replace round row_number split_part substring upper"""
)


def is_column(node: exp.Expr) -> bool:
    """Tell a column from other things that parse as one. In doubt, it is not one."""
    names = [p.name.lower() for p in (node.parts if isinstance(node, exp.Column) else [node])]
    if any(_NOT_A_COLUMN.fullmatch(name) or is_placeholder(name) for name in names):
        return False
    owner = node.find_ancestor(exp.Query, *_STATEMENTS, *_OWN_NAMES)
    if not isinstance(owner, _STATEMENTS) or node.find_ancestor(exp.Lambda, exp.Comprehension):
        return False
    return not _is_keyword_argument(node, ".".join(names))


def _is_keyword_argument(node: exp.Expr, name: str) -> bool:
    parent = node.parent
    if isinstance(parent, exp.PropertyEQ | exp.EQ) and node.arg_key == "this":
        return isinstance(parent, exp.PropertyEQ) or isinstance(parent.parent, exp.Anonymous)
    if isinstance(parent, exp.Bracket):
        return node.arg_key != "this"
    return node.arg_key == "unit" or (
        isinstance(parent, exp.Func)
        and not isinstance(parent, exp.AggFunc | exp.Cast | exp.Binary)
        and _UNIT_OF_TIME.fullmatch(name) is not None
    )


def clauses_around(node: exp.Expr) -> Iterator[tuple[exp.Select, exp.Expr]]:
    """Give each SELECT around a node, innermost first, with the clause or item that holds it."""
    while parent := node.parent:
        if isinstance(parent, exp.Select):
            yield parent, node
        node = parent


def check_missing(statement: Statement) -> None:
    """Report the names that the resolver did not find, where all that it could find is known."""
    for node, sources in statement.missing:
        name = spelling(node) if isinstance(node, exp.Column) else node.name.lower()
        if not sources or any(source.alias == name for source in sources):
            continue
        # SQLite reads a name in double quotes as a string, if there is no such column.
        is_string = statement.script.dialect == "sqlite" and getattr(node.this, "quoted", False)
        is_known = all(is_complete(source.relation) for source in sources)
        if is_known and not is_string and is_column(node) and not _is_alias(node, name, statement):
            hint = _hint(node.name, sources) if len(statement.mistakes) < MAX_HINTS else ""
            statement.report(f"names {name}, which its source lacks", node, hint=hint)


def _hint(name: str, sources: Sequence[Source]) -> str:
    return nearest(name.lower(), (known for s in sources for known in s.relation.by_name))


def _is_alias(node: exp.Expr, name: str, statement: Statement) -> bool:
    """Recognise the alias of an output that the resolver has not come to, or of an outer query."""
    first = name.partition(".")[0]
    for depth, (select, part) in enumerate(clauses_around(node)):
        is_seen = depth or part.arg_key in statement.engine.aliases_in
        if is_seen and any(o is not part and o.alias.lower() == first for o in select.expressions):
            return True
    return False


def check_windows(select: exp.Select, windows: Sequence[exp.Expr], statement: Statement) -> None:
    """Report a named window that is not defined."""
    selects = [select, *(outer for outer, _ in clauses_around(select))]
    defined = {w.name.lower() for one in selects for w in one.args.get("windows") or ()}
    for window in windows:
        if (name := window.text("alias").lower()) and name not in defined:
            statement.report(f"names the window {name}, which it does not define", window)


def check_functions(tree: exp.Expr, statement: Statement) -> None:
    """Report another engine's functions and syntax, and common functions that look misspelt."""
    engine, step = statement.engine, statement.step
    for node in tree.find_all(*engine.lacks_syntax):
        statement.report(f"uses {node.key.upper()}, which its engine lacks", node)
    unknown = {call.name.lower() for call in tree.find_all(exp.Anonymous)}
    hints = {name: _misspelt(name) for name in unknown}
    for index, token in enumerate(step):
        name, before = token.word.lower(), at(step, index - 1).word
        if at(step, index + 1).word != "(" or before in (".", ")", "AS", "INTO", "TABLE", "WITH"):
            continue
        if name in engine.lacks_functions or hints.get(name):
            certainty = Certainty.CERTAIN if name in engine.lacks_functions else Certainty.SUSPECT
            mistake = unknown_function(name, certainty, token.line, hints.get(name, ""))
            statement.mistakes.setdefault(mistake)


def unknown_function(name: str, certainty: Certainty, line: int | None, hint: str) -> Mistake:
    return Mistake(f"calls {name}, which its engine lacks", certainty, line, hint, function=name)


def _misspelt(name: str) -> str:
    """Find the common function that a name is a slip for. Real variants add to a name's ends."""
    near = nearest(name, (f for f in _COMMON_FUNCTIONS if abs(len(f) - len(name)) <= 1))
    return near if near not in name and name not in _COMMON_FUNCTIONS else ""
