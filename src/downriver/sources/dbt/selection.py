"""Find the shortest term of dbt's `--select` that picks out each node and no other."""

from collections import Counter
from collections.abc import Iterator
from pathlib import PurePosixPath

from downriver.model.builds import Selection
from downriver.sources.dbt.formats import Node
from downriver.sources.dbt.project import Project, resource_type

SELECTABLE = ("model", "seed", "snapshot", "test", "unit_test")


def selections(project: Project) -> dict[str, Selection]:
    """Give each buildable node's term. A bare name also selects a folder of that name."""
    nodes = project.nodes
    named = {key: node for key, node in nodes.items() if resource_type(key) != "source"}
    matches = Counter(term for key, node in named.items() for term in set(_matching(key, node)))
    terms = {}
    for key, node in named.items():
        if resource_type(key) in SELECTABLE:
            version = [] if node.version is None else [f"{node.name}.v{node.version}"]
            whole = ".".join(node.fqn) or node.name
            file = PurePosixPath((node.original_file_path or "").replace("\\", "/")).name
            last_resort = f"{whole},resource_type:{resource_type(key)},file:{file}"
            unique = (term for term in (node.name, *version, whole) if matches[term] == 1)
            # A space would end the term, so a wildcard stands for it.
            term = next(unique, last_resort).replace(" ", "?")
            parents = project.sources_of(key) if key in project.built else node.parents
            terms[key] = Selection(term, frozenset(parents))
    return terms


def _matching(key: str, node: Node) -> Iterator[str]:
    """Yield the plain terms that select a node."""
    yield node.name
    if node.version is not None:
        yield from (f"{node.name}{joint}v{node.version}" for joint in "._")
    if resource_type(key) == "unit_test":
        # It lies under its model's name, and is selected with its model anyway.
        yield ".".join(node.fqn)
        return
    parts = ".".join(node.fqn).split(".")
    for start in (0, 1):
        yield from (".".join(parts[start:end]) for end in range(start + 1, len(parts) + 1))
