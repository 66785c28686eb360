"""Opens the store for a command."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from downriver.api.catalog import Catalog, IsolatingCatalog
from downriver.api.settings import load_settings, locate
from downriver.cli.terminal import warn
from downriver.delivery.plugin_tables import unusable_tables
from downriver.model.errors import InputError, MissingStoreError, StoreError
from downriver.model.reports import Copied, Progress
from downriver.projection.projector import missing_notes
from downriver.store.copying import copy_store
from downriver.store.store import Store

HOW_TO_MAKE_ONE = "`downriver ingest` or `demo` makes one."


@contextmanager
def existing_catalog(
    store: str | None,
    *,
    must_exist: bool = False,
    is_optional: bool = False,
    is_repair: bool = False,
) -> Iterator[Catalog]:
    """Open a store without creating it. A missing one reads as empty, unless it `must_exist`.

    A command that `is_repair` must work whatever is in the log, and reports on that itself.
    """
    settings = load_settings()
    location = locate(store, settings)
    with ExitStack() as scratch:
        try:
            opened = Store(location, create=False)
        except MissingStoreError as missing:
            if must_exist:
                raise
            if not is_optional or store or settings.store:
                warn(f"There is no store at {missing.label} yet. {HOW_TO_MAKE_ONE}")
            opened = Store(Path(scratch.enter_context(TemporaryDirectory()), "empty.db"))
            opened.label = missing.label
        with (IsolatingCatalog if is_repair else Catalog)(opened, settings) as catalog:
            try:
                yield catalog
            finally:
                if not is_repair:
                    _warn_if_incomplete(opened)


def warn_of_unknown_plugins() -> None:
    for warning in unusable_tables(load_settings()):
        warn(warning)


def _warn_if_incomplete(store: Store) -> None:
    with suppress(StoreError), store.reading() as connection:
        for missing in missing_notes(connection):
            warn(f"Warning: {missing}")


def copy_moved_store(store: str | None, destination: str, progress: Progress) -> Copied:
    """Copy a store that was moved away, in case its new place is lost."""
    settings = load_settings()
    location = locate(store, settings)
    if not destination:
        raise InputError("say where to copy the store: a file path or a postgresql:// URL")
    with closing(Store(location, create=False, even_if_moved=True)) as moved:
        return copy_store(moved, locate(destination, settings), progress)
