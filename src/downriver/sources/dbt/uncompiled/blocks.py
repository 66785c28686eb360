"""Find the blocks that a file of macros or of snapshots holds."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from downriver.model.reports import Problem

# Comments and raw text are matched only to be passed over.
BLOCK_TAG = re.compile(
    r"\{#.*?(?:#\}|\Z)|\{%[-+]?\s*raw\s*[-+]?%\}.*?(?:\{%[-+]?\s*endraw|\Z)"
    r"|\{%[-+]?\s*(?P<end>end)?(?P<kind>macro|test|data_test|materialization|snapshot)\b"
    r"\s*(?P<name>\w*)(?P<rest>.*?)(?:%\}|\Z)",
    re.DOTALL,
)
ADAPTER = re.compile(r"""adapter\s*=\s*['"](\w+)""")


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
