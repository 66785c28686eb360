"""Make notifiers and publishers from their tables in `downriver.toml`.

Any setting may be a secret, so no error here quotes a value, or the text of an unexpected error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from downriver.model.delivery import RefusedError, UndeliveredError
from downriver.model.errors import DownriverError, InputError
from downriver.model.events import map_strings
from downriver.model.settings import PluginTable, Settings
from downriver.plugins.notifiers import NOTIFIERS
from downriver.plugins.publishers import PUBLISHERS
from downriver.plugins.registry import Registry

T = TypeVar("T")


def unusable_tables(settings: Settings) -> Iterator[str]:
    """Warn of each table that has a misspelt key, or whose plug-in is missing.

    That is no error, since the settings may be shared with a machine that has the plug-in.
    """
    for section, registry, tables in (
        ("receivers", NOTIFIERS, settings.all_receivers()),
        ("catalogs", PUBLISHERS, settings.all_catalogs()),
    ):
        for name, table in tables.items():
            try:
                registry.check_keys(table.kind, table.own, "its settings", *table.common_keys())
            except DownriverError as error:
                yield f"Nothing is sent to [{section}.{name}] from here: {error}"


def create(registry: Registry[T], table: PluginTable, *arguments: Any, is_dry: bool = False) -> T:
    """Construct a table's plug-in, or raise `InputError` if this process cannot use it."""
    # It brings in the HTTP client, which most commands do without.
    from downriver.sources.http import expanded

    def filled(text: str) -> str:
        try:
            return expanded(text)
        except InputError:
            # A dry run needs no credentials.
            if is_dry:
                return text
            raise

    own = map_strings(table.own, filled, change_key=str)
    try:
        registry.check_keys(table.kind, own, "its settings", *table.common_keys())
        return registry.create(table.kind, own, f"its settings for {table.kind}", *arguments)
    except DownriverError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        raise InputError(f"the plug-in {table.kind!r} raised {type(error).__name__}") from None


@contextmanager
def calling(kind: str) -> Iterator[None]:
    """Turn a plug-in's unexpected error into a refusal, which keeps the message for a retry."""
    try:
        yield
    except UndeliveredError:
        raise
    except Exception as error:
        raise RefusedError(f"the plug-in {kind!r} raised {type(error).__name__}") from None
