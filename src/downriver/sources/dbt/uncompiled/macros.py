"""Find a project's macros, and the one that a name means."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from downriver.model.reports import Problem

# Comments and raw text are matched only to be passed over.
BLOCK_TAG = re.compile(
    r"\{#.*?(?:#\}|\Z)|\{%[-+]?\s*raw\s*[-+]?%\}.*?(?:\{%[-+]?\s*endraw|\Z)"
    r"|\{%[-+]?\s*(?P<end>end)?(?P<kind>macro|test|data_test|materialization|snapshot)\b"
    r"\s*(?P<name>\w*)(?P<rest>.*?)(?:%\}|\Z)",
    re.DOTALL,
)
ADAPTER = re.compile(r"""adapter\s*=\s*['"](\w+)""")
WORD = re.compile(r"\w+")


@dataclass(frozen=True)
class Block:
    """A `{% macro %}`, `{% test %}`, `{% materialization %}` or `{% snapshot %}` in a file."""

    kind: str
    name: str
    package: str
    file: str
    line: int
    text: str
    body: str
    source: str
    """As a Jinja macro that is named `run`."""

    @property
    def key(self) -> str:
        return f"macro.{self.package}.{self.name}"

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(WORD.findall(self.text))


def blocks_in(text: str, package: str, file: str, errors: list[Problem]) -> Iterator[Block]:
    """Yield a file's outermost blocks. As in dbt, the text between them does not count."""
    opened: list[re.Match[str]] = []
    line, counted = 1, 0
    for tag in (tag for tag in BLOCK_TAG.finditer(text) if tag["kind"]):
        if not opened:
            line, counted = line + text.count("\n", counted, tag.start()), tag.start()
        if not tag["end"]:
            opened.append(tag)
        elif opened and (first := opened.pop()) and not opened:
            yield _block(text, first, tag, package, file, line)
    if opened:
        kind = opened[0]["kind"]
        errors.append(Problem(f"{file}:{line}", f"the {kind} has no {{% end{kind} %}}"))


def _block(
    text: str, first: re.Match[str], last: re.Match[str], package: str, file: str, line: int
) -> Block:
    kind, name, rest = first["kind"], first["name"], first["rest"]
    if kind == "materialization":
        adapter = ADAPTER.search(rest)
        name, rest = f"materialization_{name}_{adapter[1] if adapter else 'default'}", "()"
    elif kind.endswith("test"):
        name = f"test_{name}"
    body, closing = text[first.end() : last.start()], last[0][: last.start("end") - last.start()]
    source = f"{{% macro run{rest}%}}{body}{closing}endmacro %}}"
    return Block(kind, name, package, file, line, text[first.start() : last.end()], body, source)


class Macros:
    """The macros of a project and of its packages."""

    def __init__(self, packages: Iterable[str], macros: Iterable[Block]) -> None:
        self.by_package: dict[str, dict[str, Block]] = {package: {} for package in packages}
        self._by_word: defaultdict[str, list[Block]] = defaultdict(list)
        for macro in macros:
            self.by_package[macro.package].setdefault(macro.name, macro)
            # `adapter.dispatch('name')` calls `default__name` or the like.
            for word in {macro.name, macro.name.partition("__")[2]} - {""}:
                self._by_word[word].append(macro)

    def __iter__(self) -> Iterator[Block]:
        return (macro for found in self.by_package.values() for macro in found.values())

    def find(self, name: str, packages: Iterable[str]) -> Block | None:
        """Find a macro in the first of these packages that has it."""
        found = (self.by_package.get(package, {}).get(name) for package in packages)
        return next(filter(None, found), None)

    def named_by(self, words: Iterable[str]) -> set[Block]:
        """Find every macro that code with these words may call, directly or not."""
        seen, found = set(words), set[Block]()
        waiting = list(seen)
        while waiting:
            for macro in self._by_word.get(waiting.pop(), ()):
                found.add(macro)
                waiting += macro.words - seen
                seen |= macro.words
        return found
