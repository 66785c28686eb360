"""Make notifiers and publishers from their tables in `downriver.toml`.

Any setting may be a secret, so no error here quotes a value, or the text of an unexpected error.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec

from downriver.model.anomalies import Severity
from downriver.model.delivery import RefusedError, UndeliveredError
from downriver.model.errors import DownriverError, InputError
from downriver.model.settings import CatalogSettings, PluginTable, Receiver, Settings, Topic
from downriver.plugins.notifiers import NOTIFIERS
from downriver.plugins.publishers import PUBLISHERS
from downriver.plugins.registry import Registry

T = TypeVar("T")

CHOICES = {"`$.severity`": Severity, "`$.send[": Topic}


def check_tables(settings: Settings) -> None:
    """Refuse a table with a misspelt key. One whose plug-in is missing here is left to others."""
    sections: list[tuple[str, Registry[Any], type[PluginTable]]] = [
        ("receivers", NOTIFIERS, Receiver),
        ("catalogs", PUBLISHERS, CatalogSettings),
    ]
    for section, registry, common in sections:
        for name, given in getattr(settings, section).items():
            try:
                table, keys = common.of(given), None
            except msgspec.ValidationError as error:
                choices = next((c for at, c in CHOICES.items() if at in str(error)), None)
                hint = f"; it is one of {', '.join(choices)}" if choices else ""
                raise InputError(f"the settings [{section}.{name}]: {error}{hint}") from None
            with suppress(DownriverError):
                keys = [*common.common_keys(), *registry.setting_names(table.kind)]
            if keys and (unknown := table.own.keys() - keys):
                raise InputError(
                    f"the settings [{section}.{name}]: {min(unknown)!r} is not a setting of "
                    f"{table.kind}; the settings are {', '.join(keys)}"
                )


def create(
    registry: Registry[T], table: PluginTable, *arguments: Any, is_dry_run: bool = False
) -> T:
    """Construct a table's plug-in, or raise `InputError` if this process cannot use it."""
    # It brings in the HTTP client, which most commands do without.
    from downriver.sources.http import expanded

    def filled(text: str) -> str:
        try:
            return expanded(text)
        except InputError:
            if is_dry_run:
                return text
            raise

    own = _with_strings(table.own, filled)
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


def _with_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
