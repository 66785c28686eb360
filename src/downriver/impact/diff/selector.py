"""Write the shortest dbt selector that rebuilds just what a change can affect."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set

from downriver.model.definitions import Definition
from downriver.model.lineage import DatasetKind, postorder


def selector(definitions: Iterable[Definition], affected: Set[str]) -> str | None:
    """Select the affected tables and tests, given by their names in lower case.

    dbt adds the tests of each table that is selected. `name+` is used only where it is exact.
    """
    nodes = {one.key or "": one for one in definitions}
    places = {key: one.selection for key, one in nodes.items() if one.selection}
    children = defaultdict[str, set[str]](set)
    for key, place in places.items():
        for parent in place.parents:
            children[parent].add(key)
    tables = {key for key in places if nodes[key].kind is DatasetKind.TABLE}
    wanted = {key for key in places if nodes[key].target.name.lower() in affected}
    above_others = _reached(tables - wanted, {key: one.parents for key, one in places.items()})
    # `+` binds more tightly than the comma that narrows a term.
    whole = {key for key in (wanted & tables) - above_others if "," not in places[key].term}
    covered = _reached({child for key in whole for child in children[key]}, children)
    covered |= {child for key in wanted & tables for child in children[key] - tables}
    terms = (
        places[key].term + "+" * bool(key in whole and children[key] & tables)
        for key in wanted - covered
    )
    return " ".join(sorted(terms)) or None


def _reached(start: Set[str], edges: Mapping[str, Set[str]]) -> set[str]:
    return set(postorder(start, lambda key: edges.get(key, ())))
