"""Render a statement's logic and its parameters' places, whatever its aliases and layout."""

import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from itertools import islice

from sqlglot import exp

_SOURCES = ("with_", "this", "from_", "using", "joins", "laterals")
_AFTER_OUTPUTS = ("group", "having", "qualify", "order", "sort", "cluster", "distribute")
_STATEMENTS = (exp.Select, exp.SetOperation, exp.Insert, exp.Update, exp.Delete, exp.Merge)
_CONSTANTS = (exp.Literal, exp.Placeholder, exp.HexString, exp.National, exp.RawString, exp.Heredoc)
_SERIAL = re.compile(r"\d{4}[\d_]*")
_OPERATORS: dict[type[exp.Expr], str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.DPipe: "||",
    exp.Kwarg: "=>",
    exp.Dot: ".",
}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "=": "=", "<>": "<>"}
_WRAPPERS = (exp.Paren, exp.Neg, exp.Cast, exp.Interval, exp.Tuple, exp.Array, exp.Any)
_NOT_CALLS = (exp.If, exp.Case, exp.Binary)
_MAX_DEPTH = 5
_MAX_ARGUMENTS = 6


def digest(parts: Iterable[str]) -> str:
    return blake2b("\0".join(parts).encode(errors="surrogatepass"), digest_size=8).hexdigest()


class Fingerprinter:
    """Render a tree without its literals, and with each alias replaced by what it stands for."""

    def __init__(self) -> None:
        self.aliased: dict[int, exp.Expr] = {}
        """For the `id` of each column that refers to an alias, the aliased expression."""
        self._aliases: dict[str, tuple[exp.Expr, str]] = {}
        self._ctes: dict[str, str] = {}
        self._sources: list[dict[str, int]] = [{}]
        """For each query around the node, the position of each source by its alias."""
        self._counts = [0]
        self._climbed: dict[int, tuple[exp.Expr | None, bool]] = {}

    def render(self, node: object) -> str:
        if isinstance(node, list):
            return ",".join([self.render(item) for item in node])
        if not isinstance(node, exp.Expr):
            return _SERIAL.sub("#", str(node).lower())
        if isinstance(node, exp.Column):
            return self._column(node)
        if _is_constant(node):
            is_ordinal = isinstance(node.parent, exp.Ordered | exp.Group) and len(node.name) < 5
            return node.name if is_ordinal else "?"
        if isinstance(node, exp.Identifier):
            return node.name.lower()
        if isinstance(node, exp.Alias | exp.Paren):
            return self.render(node.this)
        text = self._compound(node)
        return text if len(text) < 200 else digest([text])

    def _compound(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Connector | exp.Add | exp.DPipe | exp.Union):
            return self._chain(node)
        if isinstance(node, _STATEMENTS):
            return self._statement(node)
        if isinstance(node, exp.CTE):
            self._ctes[node.alias.lower()] = "recursion"
            self._ctes[node.alias.lower()] = text = self.render(node.this)
            return text
        if isinstance(node, exp.In) and all(map(_is_constant, node.expressions)):
            return self._arguments(node, skip=("expressions",))
        if isinstance(node.args.get("alias"), exp.TableAlias) or isinstance(node, exp.Table):
            return self._source(node)
        return self._arguments(node)

    def _arguments(self, node: exp.Expr, skip: tuple[str, ...] = ()) -> str:
        # JOIN is INNER JOIN, and LEFT JOIN is LEFT OUTER JOIN.
        if isinstance(node, exp.Join) and node.args.get("kind") in ("INNER", "OUTER"):
            skip = (*skip, "kind")
        keys = [key for key, value in node.args.items() if value and key not in skip]
        keys.sort(key=lambda key: (key != "this", key))
        arguments = [f"{key}={self.render(node.args[key])}" for key in keys]
        return f"{node.key}({' '.join(arguments)})"

    def _chain(self, node: exp.Expr) -> str:
        """Render a chain of one operator with no recursion, since generated SQL has thousands."""
        ctes = self.render(node.args.get("with_") or [])
        links = [node]
        while type(links[-1].this) is type(node):
            links.append(links[-1].this)
        first = self.render(links[-1].this)
        rest = [self._arguments(link, skip=("this", "with_")) for link in reversed(links)]
        return " ".join([ctes, first, *rest])

    def _statement(self, node: exp.Expr) -> str:
        self._sources.append({})
        self._counts.append(0)
        parts = [self.render(node.args.get(key) or []) for key in _SOURCES]
        parts.append(self._arguments(node, skip=(*_SOURCES, *_AFTER_OUTPUTS)))
        self._aliases |= {
            output.alias.lower(): (output.this, self.render(output.this))
            for output in node.expressions
            if isinstance(output, exp.Alias) and not output.find(exp.Select)
        }
        parts += [self.render(node.args.get(key) or []) for key in _AFTER_OUTPUTS]
        self._sources.pop()
        self._counts.pop()
        return f"{node.key}({'|'.join(parts)})"

    def _source(self, node: exp.Expr) -> str:
        self._sources[-1].setdefault(node.alias_or_name.lower(), self._counts[-1])
        self._counts[-1] += 1
        if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
            return self._arguments(node, skip=("alias",))
        name = ".".join(part.name for part in node.parts).lower()
        # Shards and scratch tables carry a date or a serial number in their names.
        name = self._ctes.get(name) or ("file" if "/" in name else _SERIAL.sub("#", name))
        return name + self._arguments(node, skip=("alias", "this", "db", "catalog"))

    def _column(self, node: exp.Column) -> str:
        name, qualifier = node.name.lower(), node.table.lower()
        if name in self._aliases and not self._is_own_input(node, self._aliases[name][0]):
            self.aliased[id(node)], name = self._aliases[name]
        for level, sources in enumerate(reversed(self._sources)):
            if qualifier in sources:
                is_only = level == 0 and self._counts[-1] == 1
                return name if is_only else f"{level}.{sources[qualifier]}.{name}"
        return f"{qualifier}.{name}" if qualifier else name

    def _is_own_input(self, column: exp.Column, aliased: exp.Expr) -> bool:
        """Recognise the last `x` in `SUM(x) AS x … HAVING SUM(x) > 1`, which is not the alias."""
        select, is_aggregated = self._surroundings(column)
        return bool(column.table or is_aggregated) and select is self._surroundings(aliased)[0]

    def _surroundings(self, node: exp.Expr) -> tuple[exp.Expr | None, bool]:
        """Find a node's SELECT, and whether it is in an aggregate there. A path is climbed once."""
        path = []
        while id(node) not in self._climbed and not isinstance(node.parent, exp.Select | None):
            path.append(node)
            node = node.parent
        select, is_aggregated = self._climbed.get(id(node), (node.parent, False))
        for below in reversed(path):
            is_aggregated = is_aggregated or isinstance(below.parent, exp.AggFunc)
            self._climbed[id(below)] = select, is_aggregated
        return select, is_aggregated


def _is_constant(node: exp.Expr) -> bool:
    return isinstance(node.this if isinstance(node, exp.Neg) else node, _CONSTANTS)


class Places:
    """Name the place of a parameter, such as `amount > ?`, the same way in any layout."""

    def __init__(self, tree: exp.Expr, aliased: Mapping[int, exp.Expr]) -> None:
        self._with_columns: set[int] = set()
        """The `id` of each node that is a column or holds one."""
        node: exp.Expr | None
        for node in tree.find_all(exp.Column):
            while node is not None and id(node) not in self._with_columns:
                self._with_columns.add(id(node))
                node = node.parent
        self._aliased = aliased
        self._of_lists: dict[tuple[int, str | None], str] = {}

    def of(self, value: exp.Expr) -> str:
        """Name a value's place. The values of one list share it."""
        key = (id(value.parent), value.arg_key)
        if key not in self._of_lists:
            self._of_lists[key] = self._place(value)
        return self._of_lists[key]

    def _place(self, value: exp.Expr) -> str:
        node = value
        for _ in range(_MAX_DEPTH * 2):
            if node.parent is None or not self._is_part_of_value(node.parent):
                break
            node = node.parent
        parent = node.parent
        if parent is None:
            return "?"
        if isinstance(parent, exp.Between) and node.arg_key != "this":
            operator = ">=" if node.arg_key == "low" else "<="
            return f"{self._render(parent.this)} {operator} {self._render(node)}"
        if isinstance(parent, exp.In) and node.arg_key != "this":
            return f"{self._render(parent.this)} IN (?)"
        if isinstance(parent, exp.If | exp.Case):
            return self._branch(parent, node)
        operator = _OPERATORS.get(type(parent), "")
        if operator in _MIRRORED and node.arg_key == "this":
            return f"{self._render(parent.expression)} {_MIRRORED[operator]} {self._render(node)}"
        if isinstance(parent, exp.Binary | exp.Func):
            return self._render(parent)
        return f"{parent.key.upper()} {self._render(node)}"

    def _branch(self, parent: exp.Expr, node: exp.Expr) -> str:
        if node.arg_key == "true":
            return f"WHEN {self._render(parent.this)} THEN ?"
        if node.arg_key == "this" and parent.parent and parent.parent.args.get("this"):
            return f"CASE {self._render(parent.parent.this)} WHEN ?"
        return "ELSE ?"

    def _render(self, node: exp.Expr, depth: int = 0) -> str:
        if isinstance(node, exp.Literal | exp.Parameter | exp.Placeholder | exp.Boolean):
            return "?"
        if depth > _MAX_DEPTH or isinstance(node, exp.Query):
            return "(…)"
        if id(node) in self._aliased:
            return self._render(self._aliased[id(node)], depth + 1)
        if isinstance(node, exp.Column | exp.Identifier | exp.Var | exp.Star):
            return "?" if node.name.isdigit() else node.name.lower()
        if isinstance(node, exp.Array | exp.Tuple) and id(node) not in self._with_columns:
            return "?"
        if isinstance(node, exp.Paren | exp.Neg | exp.Cast | exp.Alias):
            return self._render(node.this, depth + 1)
        children = islice(node.iter_expressions(), _MAX_ARGUMENTS)
        parts = [self._render(child, depth + 1) for child in children]
        if isinstance(node, exp.Interval):
            return " ".join(["INTERVAL", *parts])
        is_infix = isinstance(node, exp.Binary) and not isinstance(node, exp.Func)
        if is_infix or isinstance(node, exp.Connector):
            return f" {_OPERATORS.get(type(node), node.key.upper())} ".join(parts)
        return f"{_function_name(node)}({', '.join(parts)})"

    def _is_part_of_value(self, node: exp.Expr) -> bool:
        """Recognise the likes of `now() - INTERVAL '1 day'`, whose place is its comparison."""
        if isinstance(node, (exp.Alias, *_WRAPPERS)):
            return True
        is_arithmetic = isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div)
        is_call = isinstance(node, exp.Func) and not isinstance(node, _NOT_CALLS)
        is_operand = isinstance(node.parent, (exp.Predicate, *_WRAPPERS))
        return (is_arithmetic or is_call) and is_operand and id(node) not in self._with_columns


def _function_name(node: exp.Expr) -> str:
    if isinstance(node, exp.Anonymous):
        return node.name.lower()
    return node.sql_name().lower() if isinstance(node, exp.Func) else node.key
