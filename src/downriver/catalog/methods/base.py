"""What every part of the catalog stands on."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Self

from downriver.graph.lineage_graph import LineageGraph
from downriver.model.settings import Settings
from downriver.projection.judging import use_tuning
from downriver.projection.projector import use_namespaces
from downriver.projection.reading import catch_up_to_read, reading_caught_up
from downriver.store.store import Store


class OpenStore:
    def __init__(self, store: Store, settings: Settings, *, has_worker: bool = False) -> None:
        """With `has_worker`, a rebuild is left to the process's `Worker`, and no read does one."""
        self._has_worker = has_worker
        self._store = store
        self._settings = settings
        if settings.namespaces is not None:
            use_namespaces(store, settings.namespaces)
        use_tuning(store, settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Leaving a `with` block does this too."""
        self._store.close()

    def _catch_up_to_read(self) -> None:
        catch_up_to_read(self._store, may_rebuild=not self._has_worker)

    @contextmanager
    def _graph(self, at: datetime | None = None, *, judged: bool = True) -> Iterator[LineageGraph]:
        """A read that shows no profile or anomaly need not wait for runs to be `judged`."""
        with reading_caught_up(
            self._store, judged=judged, may_rebuild=not self._has_worker
        ) as connection:
            yield LineageGraph(connection, at)
