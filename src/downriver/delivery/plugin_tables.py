"""Make notifiers and publishers from their tables in `downriver.toml`.

Any setting may be a secret, so no error here quotes a value, or the text of an unexpected error.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from downriver.model.anomalies import Severity
from downriver.model.delivery import RefusedError, UndeliveredError
from downriver.model.errors import DownriverError, InputError
from downriver.model.events import map_strings
from downriver.model.settings import CatalogSettings, PluginTable, Receiver, Settings, Topic
from downriver.plugins.notifiers import NOTIFIERS
from downriver.plugins.publishers import PUBLISHERS
from downriver.plugins.registry import Registry

T = TypeVar("T")

SECTIONS: dict[str, tuple[Registry[Any], type[PluginTable]]] = {
    "receivers": (NOTIFIERS, Receiver),
    "catalogs": (PUBLISHERS, CatalogSettings),
}
CHOICES = {"`$.severity`": Severity, "`$.send[": Topic}


def check_tables(settings: Settings) -> list[str]:
    """Refuse a table with a misspelt key, and return a warning for each whose plug-in is missing.

    That is no error, since the settings may be shared with a machine that has the plug-in.
    """
    warnings = []
    for section, (registry, common) in SECTIONS.items():
        for name, given in getattr(settings, section).items():
            place = f"[{section}.{name}]"
            try:
                kind = common.of(given).kind
                registry.load(kind)
            except msgspec.ValidationError as error:
                choices = next((c for at, c in CHOICES.items() if at in str(error)), None)
                hint = f"; it is one of {', '.join(choices)}" if choices else ""
                raise InputError(f"the settings {place}: {error}{hint}") from None
            except DownriverError as error:
                warnings.append(f"Nothing is sent to {place} from here: {error}")
            else:
                registry.check_keys(kind, given, f"the settings {place}", *common.common_keys())
    return warnings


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
