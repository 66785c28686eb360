"""Loads the settings from `DOWNRIVER_*` variables, over those of the nearest `downriver.toml`."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from downriver.model.anomalies import Severity
from downriver.model.errors import InputError, StoreError
from downriver.model.settings import CatalogSettings, Receiver, Settings, Topic
from downriver.store.private_files import DEFAULT_FOLDER

FILE_NAME = "downriver.toml"
PREFIX = "DOWNRIVER_"
FILE_IN_FOLDER = "store.db"
CHOICES = {"`$.severity`": Severity, "`$.send[": Topic}


def load_settings() -> Settings:
    values = _from_file()
    for name in Settings.__struct_fields__:
        variable = PREFIX + name.upper()
        if text := os.environ.get(variable):
            values |= _checked({name: _from_text(name, text)}, variable)
    settings = msgspec.convert(values, Settings, strict=False)
    _check_common_keys(settings)
    return settings


def locate(store: str | os.PathLike[str] | None, settings: Settings) -> Path | str:
    """Find the store's file or URL."""
    given = os.fspath(store) if store else settings.store
    if not given:
        return (_nearest(DEFAULT_FOLDER) or Path(DEFAULT_FOLDER)) / FILE_IN_FOLDER
    if "://" in given:
        return given
    path = _expanded(given)
    try:
        return path / FILE_IN_FOLDER if path.is_dir() or given.endswith(("/", os.sep)) else path
    except OSError as error:
        raise StoreError(f"{path} cannot be a store: {error.strerror}") from None


def _expanded(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        raise InputError(f"{path}: no user has that home folder") from None


def _nearest(name: str) -> Path | None:
    """Find a name in the current folder, or in the nearest one above it."""
    here = Path.cwd()
    return next((f / name for f in (here, *here.parents) if (f / name).exists()), None)


def _from_file() -> dict[str, Any]:
    path = _nearest(FILE_NAME)
    if path is None:
        return {}
    from downriver.sources.files import InputFile

    try:
        values = tomllib.loads(InputFile(str(path), path).read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    for name in _checked(values, str(path)).keys() & {"store", "spool"}:
        if values[name] and "://" not in values[name]:
            values[name] = str(path.parent / _expanded(values[name]))
    return values


def _from_text(name: str, text: str) -> object:
    if name in ("receivers", "catalogs", "plugins"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise InputError(f"{PREFIX}{name.upper()} is not JSON: {error}") from None
    items = [item.strip() for item in text.split(",")]
    if name in ("namespaces", "sensitivity"):
        pairs = [item.partition("=") for item in items]
        return {old.strip(): new.strip() or None for old, _, new in pairs}
    return items if name in ("production_targets", "table_patterns") else text


def _check_common_keys(settings: Settings) -> None:
    """Check the receivers and catalogs. A plug-in's own keys wait until it is imported."""
    for section, common in (("receivers", Receiver), ("catalogs", CatalogSettings)):
        for name, table in getattr(settings, section).items():
            try:
                common.of(table)
            except msgspec.ValidationError as error:
                choices = next((c for at, c in CHOICES.items() if at in str(error)), None)
                hint = f"; it is one of {', '.join(choices)}" if choices else ""
                raise InputError(f"the settings [{section}.{name}]: {error}{hint}") from None


def _checked(values: dict[str, Any], where: str) -> dict[str, Any]:
    try:
        msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        is_unknown = "unknown field" in str(error) and " - at " not in str(error)
        hint = f"; the settings are {', '.join(Settings.__struct_fields__)}" if is_unknown else ""
        raise InputError(f"{where}: {error}{hint}") from None
    return values
