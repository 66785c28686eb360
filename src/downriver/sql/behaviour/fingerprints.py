"""A digest of a statement's logic that ignores aliases and literal values."""

import re
from collections.abc import Iterable
from hashlib import blake2b

from sqlglot import exp

_SOURCES = ("with_", "this", "from_", "using", "joins", "laterals")
_AFTER_OUTPUTS = ("group", "having", "qualify", "order", "sort", "cluster", "distribute")
_STATEMENTS = (exp.Select, exp.SetOperation, exp.Insert, exp.Update, exp.Delete, exp.Merge)
_CONSTANTS = (exp.Literal, exp.Placeholder, exp.HexString, exp.National, exp.RawString, exp.Heredoc)
_SERIAL = re.compile(r"\d{4}[\d_]*")


def digest(parts: Iterable[str]) -> str:
    return blake2b("\0".join(parts).encode(errors="surrogatepass"), digest_size=8).hexdigest()


class Fingerprinter:
    """Spells out a tree with each alias replaced by what it stands for."""

    def __init__(self) -> None:
        self.meanings: dict[int, exp.Expr] = {}
        """For the `id` of each column that refers to an alias, the aliased expression."""
        self._aliases: dict[str, tuple[exp.Expr, str]] = {}
        self._ctes: dict[str, str] = {}
        self._sources: list[list[str]] = [[]]

    def spell(self, node: object) -> str:
        if isinstance(node, list):
            return ",".join([self.spell(item) for item in node])
        if not isinstance(node, exp.Expr):
            return _SERIAL.sub("#", str(node).lower())
        if isinstance(node, exp.Column):
            return self._column(node)
        if _is_constant(node):
            return self._constant(node)
        if isinstance(node, exp.Identifier):
            return node.name.lower()
        if isinstance(node, exp.Alias | exp.Paren):
            return self.spell(node.this)
        text = self._compound(node)
        return text if len(text) < 200 else digest([text])

    def _compound(self, node: exp.Expr) -> str:
        if isinstance(node, exp.Connector | exp.Add | exp.DPipe | exp.Union):
            return self._chain(node)
        if isinstance(node, _STATEMENTS):
            return self._statement(node)
        if isinstance(node, exp.CTE):
            self._ctes[node.alias.lower()] = "recursion"
            self._ctes[node.alias.lower()] = text = self.spell(node.this)
            return text
        if isinstance(node, exp.In) and all(map(_is_constant, node.expressions)):
            return self._arguments(node, skip=("expressions",))
        if isinstance(node.args.get("alias"), exp.TableAlias) or isinstance(node, exp.Table):
            return self._source(node)
        return self._arguments(node)

    def _constant(self, node: exp.Expr) -> str:
        is_ordinal = isinstance(node.parent, exp.Ordered | exp.Group) and len(node.name) < 5
        return node.name if is_ordinal else "?"

    def _arguments(self, node: exp.Expr, skip: tuple[str, ...] = ()) -> str:
        arguments = [
            f"{key}={self.spell(value)}"
            for key, value in sorted(
                node.args.items(), key=lambda item: (item[0] != "this", item[0])
            )
            if value and key not in skip and not _is_noise(node, key, value)
        ]
        return f"{node.key}({' '.join(arguments)})"

    def _chain(self, node: exp.Expr) -> str:
        """Without recursion, since generated SQL chains thousands of terms."""
        ctes = self.spell(node.args.get("with_") or [])
        links = [node]
        while type(links[-1].this) is type(node):
            links.append(links[-1].this)
        first = self.spell(links[-1].this)
        rest = [self._arguments(link, skip=("this", "with_")) for link in reversed(links)]
        return " ".join([ctes, first, *rest])

    def _statement(self, node: exp.Expr) -> str:
        self._sources.append([])
        parts = [self.spell(node.args.get(key) or []) for key in _SOURCES]
        parts.append(self._arguments(node, skip=(*_SOURCES, *_AFTER_OUTPUTS)))
        self._aliases |= {
            output.alias.lower(): (output.this, self.spell(output.this))
            for output in node.expressions
            if isinstance(output, exp.Alias) and not output.find(exp.Select)
        }
        parts += [self.spell(node.args.get(key) or []) for key in _AFTER_OUTPUTS]
        self._sources.pop()
        return f"{node.key}({'|'.join(parts)})"

    def _source(self, node: exp.Expr) -> str:
        self._sources[-1].append(node.alias_or_name.lower())
        if not isinstance(node, exp.Table) or not isinstance(node.this, exp.Identifier):
            return self._arguments(node, skip=("alias",))
        name = ".".join(part.name for part in node.parts).lower()
        # Shards and scratch tables carry a date or a serial number in their names.
        name = self._ctes.get(name) or ("file" if "/" in name else _SERIAL.sub("#", name))
        return name + self._arguments(node, skip=("alias", "this", "db", "catalog"))

    def _column(self, node: exp.Column) -> str:
        name, qualifier = node.name.lower(), node.table.lower()
        if name in self._aliases and not self._is_own_input(node, self._aliases[name][0]):
            self.meanings[id(node)], name = self._aliases[name]
        for level, sources in enumerate(reversed(self._sources)):
            if qualifier in sources:
                is_only = level == 0 and len(sources) == 1
                return name if is_only else f"{level}.{sources.index(qualifier)}.{name}"
        return f"{qualifier}.{name}" if qualifier else name

    def _is_own_input(self, column: exp.Column, meaning: exp.Expr) -> bool:
        """In `SUM(x) AS x … HAVING SUM(x) > 1`, the last `x` is not the alias."""
        owner = column.find_ancestor(exp.AggFunc, exp.Select)
        could_be_alias = not column.table and not isinstance(owner, exp.AggFunc)
        return not could_be_alias and column.parent_select is meaning.parent_select


def _is_constant(node: exp.Expr) -> bool:
    return isinstance(node.this if isinstance(node, exp.Neg) else node, _CONSTANTS)


def _is_noise(node: exp.Expr, key: str, value: object) -> bool:
    """Optional words: JOIN is INNER JOIN, and LEFT JOIN is LEFT OUTER JOIN."""
    return isinstance(node, exp.Join) and key == "kind" and value in ("INNER", "OUTER")
