"""Opening the store for a command."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from downriver.catalog.catalog import Catalog
from downriver.catalog.settings import load_settings, locate
from downriver.cli.terminal import warn
from downriver.model.errors import InputError, StoreError
from downriver.model.reports import Copied, Progress
from downriver.store.copying import copy_store
from downriver.store.store import Store


@contextmanager
def existing_catalog(
    store: str | None, *, must_exist: bool = False, is_optional: bool = False
) -> Iterator[Catalog]:
    """A missing store reads as empty, so that a mistyped path leaves nothing behind."""
    settings = load_settings()
    location = locate(store, settings)
    if isinstance(location, Path) and not os.path.lexists(location):
        if must_exist:
            raise StoreError(f"there is no store at {location}")
        if not is_optional or store or settings.store:
            warn(f"There is no store at {location} yet. `downriver ingest` or `demo` makes one.")
        with TemporaryDirectory() as folder:
            stand_in = Store(Path(folder, location.name))
            stand_in.label = str(location)
            with Catalog(stand_in, settings) as catalog:
                yield catalog
    else:
        with Catalog(Store(location), settings) as catalog:
            yield catalog


def copy_moved_store(store: str | None, destination: str, progress: Progress) -> Copied:
    """The way back, should the place that a store was moved to be lost."""
    settings = load_settings()
    location = locate(store, settings)
    if not destination:
        raise InputError("say where to copy the store: a file path or a postgresql:// URL")
    if isinstance(location, Path) and not location.exists():
        raise StoreError(f"there is no store at {location}")
    with closing(Store(location, even_if_moved=True)) as moved:
        return copy_store(moved, locate(destination, settings), progress)
