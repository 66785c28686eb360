"""Finds plug-ins by entry point, imports each on first use, and checks its settings.

Built-ins are listed in `pyproject.toml`, exactly as an outside package lists its own.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any, Generic, TypeVar, cast

import msgspec

from downriver.model.errors import DownriverError, InputError
from downriver.model.settings import Settings

T = TypeVar("T")

# Any setting may be a secret, so an error names its place and never its value.
QUOTED_VALUE = re.compile(r"(?:(?<=Invalid value)|(?<=Invalid enum value)).*?(?= - at `|$)", re.S)


class PluginError(DownriverError):
    """An installed plug-in cannot be used."""


class NoSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The settings of a plug-in that declares none."""


class Registry(Generic[T]):
    """The installed plug-ins of one kind, from the entry point group `downriver.<kind>`.

    An entry point names a class. One that has a `Settings` attribute, a msgspec struct or a
    dataclass, is constructed with its settings as the keyword argument `settings`.
    """

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._group = f"downriver.{kind}"
        self._noun = kind.removesuffix("s")

    def names(self) -> list[str]:
        """List the plug-ins by name, without importing any."""
        return sorted(_installed().select(group=self._group).names)

    def is_built_in(self, name: str) -> bool:
        return _package_of(self._entry_point(name)) == "downriver"

    def load(self, name: str) -> type[T]:
        """Import a plug-in's class."""
        entry_point = self._entry_point(name)
        try:
            return cast(type[T], entry_point.load())
        except DownriverError:
            raise
        except Exception as error:
            raise PluginError(
                f"the {self._noun} {name!r} of the package {_package_of(entry_point)} "
                f"cannot be loaded: {type(error).__name__}: {error}"
            ) from error

    def setting_names(self, name: str) -> list[str]:
        described = msgspec.inspect.type_info(getattr(self.load(name), "Settings", NoSettings))
        return [field.encode_name for field in getattr(described, "fields", ())]

    def check_keys(self, name: str, keys: Iterable[str], place: str, *common: str) -> None:
        """Refuse a key that is neither the plug-in's own nor `common` to its kind."""
        known = [*common, *self.setting_names(name)]
        if unknown := set(keys).difference(known):
            hint = f"the settings are {', '.join(known)}" if known else "it has none"
            raise InputError(f"{place}: {min(unknown)!r} is not a setting of {name}; {hint}")

    def create(self, name: str, table: Mapping[str, Any], place: str, *arguments: Any) -> T:
        """Construct a plug-in with the settings in `table`. An error names them by `place`."""
        self.check_keys(name, table, place)
        plugin: Any = self.load(name)
        settings_type = getattr(plugin, "Settings", NoSettings)
        try:
            settings = msgspec.convert(table, settings_type)
        except msgspec.ValidationError as error:
            raise InputError(f"{place}: {QUOTED_VALUE.sub('', str(error))}") from None
        keywords = {} if settings_type is NoSettings else {"settings": settings}
        return cast(T, plugin(*arguments, **keywords))

    def configured(self, name: str, settings: Settings) -> T:
        """Construct a plug-in with its table `[plugins.<kind>.<name>]` of `downriver.toml`."""
        table = settings.plugins.get(self.kind, {}).get(name, {})
        return self.create(name, table, f"the settings [plugins.{self.kind}.{name}]")

    def check_names(self, settings: Settings) -> None:
        """Refuse a table with a misspelt name, which would leave its plug-in with the defaults."""
        for name in settings.plugins.get(self.kind, {}):
            self._entry_point(name)

    def _entry_point(self, name: str) -> EntryPoint:
        found = list(_installed().select(group=self._group, name=name))
        if not found:
            known = ", ".join(self.names())
            raise InputError(f"no {self._noun} is named {name!r}. These are installed: {known}")
        if len(found) > 1:
            packages = " and ".join(sorted(map(_package_of, found)))
            raise PluginError(f"{packages} each add a {self._noun} named {name!r}. Uninstall one.")
        return found[0]


@cache
def _installed() -> EntryPoints:
    """Scan the installed packages once, since each scan reads every package's metadata."""
    everything = entry_points()
    groups = (group for group in everything.groups if group.startswith("downriver."))
    return EntryPoints(point for group in groups for point in everything.select(group=group))


def _package_of(entry_point: EntryPoint) -> str:
    return entry_point.dist.name if entry_point.dist else entry_point.module
