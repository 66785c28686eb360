"""Find the shortest term of dbt's `--select` that picks out each node and no other."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from downriver.sources.dbt.formats import Node
from downriver.sources.dbt.project import resource_type

SELECTABLE = ("model", "seed", "snapshot", "test", "unit_test")


def selectors(nodes: Mapping[str, Node]) -> dict[str, str]:
    """Give each buildable node's term. A bare name also selects a folder of that name."""
    named = {key: node for key, node in nodes.items() if resource_type(key) != "source"}
    matches = Counter(term for node in named.values() for term in set(_matching(node)))
    terms = {}
    for key, node in named.items():
        if resource_type(key) in SELECTABLE:
            version = [] if node.version is None else [f"{node.name}.v{node.version}"]
            whole = ".".join(node.fqn) or node.name
            file = PurePosixPath((node.original_file_path or "").replace("\\", "/")).name
            last_resort = f"{whole},resource_type:{resource_type(key)},file:{file}"
            unique = (term for term in (node.name, *version, whole) if matches[term] == 1)
            # A space would end the term, so a wildcard stands for it.
            terms[key] = next(unique, last_resort).replace(" ", "?")
    return terms


def _matching(node: Node) -> Iterator[str]:
    """Yield the plain terms that select a node."""
    yield node.name
    if node.version is not None:
        yield from (f"{node.name}{joint}v{node.version}" for joint in "._")
    parts = ".".join(node.fqn).split(".")
    for start in (0, 1):
        yield from (".".join(parts[start:end]) for end in range(start + 1, len(parts) + 1))
