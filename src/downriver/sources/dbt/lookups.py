"""Find, in a model's template, the parts of its SQL that a look at the warehouse writes."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from downriver.sources.dbt.macros import CONFIG, TAG, Code, Macros, words_of

LOOKS_UP = frozenset({"rows", "columns"})
MARK = "\0"
"""Stands where a tag may print what was looked up."""

SILENT = re.compile(
    r"\{%-?\s*(?:set\s+\w+\s*-?%\}|call\b).*?(?:\{%-?\s*end(?:set|call)\s*-?%\}|\Z)"
    r"|\{%-?\s*(?:set|do)\b.*?(?:%\}|\Z)",
    re.DOTALL,
)
CONDITION = re.compile(r"\{%-?\s*(?:el)?if\b.*?(?:%\}|\Z)", re.DOTALL)
QUOTED = re.compile(r"""['"](\w+)['"]""")
NOT_CODE = re.compile(r"--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'", re.DOTALL)
GROUP = re.compile(r"\((\d+)\)")
CTE = re.compile(r"""(\w++)["`\]]?\s*+(?:\(\d+\)\s*+)?\bas\s*+(?:materialized\s*+)?\((\d+)\)""")
SELECT = re.compile(r"\bselect\b(.*?)(?:(?<!distinct )\bfrom\b|\Z)", re.DOTALL)
STAR = re.compile(r"\*\s*(?:,|\Z|(?:except|exclude|replace|rename|i?like)\b)")


class Lookups:
    """The outline of one template's queries."""

    def __init__(self, code: Code, macros: Macros) -> None:
        self._text, self._macros = CONFIG.sub("", code.text), macros
        self._has_any = self._looks_up(code)
        self._assigned = code.assigned if self._has_any else frozenset()

    def decide_columns(self, *, of_inputs: bool = False) -> bool:
        """Tell whether they may decide its result's columns, as they may those `of_inputs`."""
        waiting, seen = [len(self._groups) - 1] if self._has_any or of_inputs else [], set()
        while waiting:
            if (place := waiting.pop()) in seen:
                continue
            seen.add(place)
            before, *parts = SELECT.split(self._groups[place])
            if MARK in before or not parts or any(MARK in listed for listed in parts[::2]):
                return True
            for listed, rest in zip(parts[::2], parts[1::2], strict=True):
                if STAR.search(listed):
                    sources = re.split(r"\bwhere\b", rest)[0]
                    if of_inputs or MARK in sources:
                        return True
                    waiting += (at for name, at in self._ctes if name in words_of(sources))
                    inner = map(int, GROUP.findall(sources))
                    waiting += (at for at in inner if re.search(f"select|{MARK}", self._groups[at]))
        return False

    def lists(self) -> dict[str, frozenset[str]]:
        """Give each CTE whose columns they list, with the words that are written out for it."""
        in_tags = words_of(" ".join([*TAG.findall(self._text), *SILENT.findall(self._text)]))
        return {
            name: in_tags | words_of(" ".join(self._within(listed)))
            for name, place in self._ctes
            if MARK in (listed := " ".join(SELECT.findall(self._groups[place])))
        }

    @cached_property
    def _groups(self) -> list[str]:
        """Each bracketed part of its SQL, with the numbers of those inside it. The last is all."""
        sql = NOT_CODE.sub(" ", TAG.sub(self._printed, SILENT.sub("", self._text))).lower()
        groups, open_ = list[str](), [list[str]()]
        for piece in re.split(r"([()])", sql):
            if piece == "(":
                open_.append([])
            elif piece != ")":
                open_[-1].append(piece)
            elif open_[1:]:
                groups.append("".join(open_.pop()))
                open_[-1].append(f"({len(groups) - 1})")
        # Branches can leave brackets open, and then nothing is known.
        return [*groups, MARK if open_[1:] else "".join(open_[0])]

    @cached_property
    def _ctes(self) -> list[tuple[str, int]]:
        return [(name, int(at)) for group in self._groups for name, at in CTE.findall(group)]

    def _looks_up(self, code: Code) -> bool:
        return not LOOKS_UP.isdisjoint(self._macros.consulted_by(code))

    def _printed(self, tag: re.Match[str]) -> str:
        if self._looks_up(Code(tag[0])) or words_of(QUOTED.sub("", tag[0])) & self._assigned:
            return f" {MARK} "
        return " _ " if tag[0].startswith("{{") else " "

    def _within(self, text: str) -> Iterator[str]:
        waiting = [text]
        while waiting:
            yield (text := waiting.pop())
            waiting += (self._groups[int(at)] for at in GROUP.findall(text))


def written_words(own: list[Code], called: list[Code]) -> frozenset[str]:
    """Give the names that templates print whatever they look up: not those that they test for."""
    written = frozenset[str]().union(*(code.words for code in own), *map(_outside_tags, called))
    return written.difference(*map(_tested_for, own + called))


@lru_cache(maxsize=4096)
def _outside_tags(code: Code) -> frozenset[str]:
    return words_of(TAG.sub(" ", code.text))


@lru_cache(maxsize=4096)
def _tested_for(code: Code) -> frozenset[str]:
    return words_of(" ".join(QUOTED.findall(" ".join(CONDITION.findall(code.text)))))
