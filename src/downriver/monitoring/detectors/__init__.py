"""The built-in detectors, and the loading of those that a store's settings name.

The settings live in the store, so that every process detects alike.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import msgspec

from downriver.model.anomalies import CAUSES_FIRST, cause_order
from downriver.model.errors import DownriverError, InputError
from downriver.model.settings import Settings
from downriver.plugins.detectors import DETECTORS, Detector
from downriver.plugins.registry import PluginError

SETTINGS_KEY = "tuning"
"""The name under which stores hold the `DetectionSettings`."""
ENABLED = "enabled"


class DetectorError(PluginError):
    """A detector from another package raised, or gave what cannot be stored."""

    def __init__(self, kind: str, error: Exception) -> None:
        self.kind = kind
        self.reason = f"it failed with {type(error).__name__}: {error}"[:300]
        super().__init__(f"the detector {kind!r} cannot be used: {self.reason}")


class DetectionSettings(msgspec.Struct, frozen=True):
    similarity_threshold: float = 0.6
    sensitivity: dict[str, float] = {}
    detectors: dict[str, dict[str, Any]] = {}
    """The table of each detector that was configured, or installed from another package."""

    def updated(self, given: Settings) -> "DetectionSettings":
        """Take over what this process was given or has installed, and keep the rest."""
        tables = given.plugins.get(DETECTORS.kind, {})
        for name, table in tables.items():
            if not isinstance(table.get(ENABLED, True), bool):
                raise InputError(f"[plugins.detectors.{name}]: `enabled` must be true or false")
            # A file of settings may be shared with a machine that lacks the package.
            if table.get(ENABLED, True) and self.detectors.get(name) != _as_stored(table):
                _create(name, table)
        installed: dict[str, Any] = {n: {} for n in DETECTORS.names() if n not in CAUSES_FIRST}
        threshold = given.similarity_threshold
        return DetectionSettings(
            self.similarity_threshold if threshold is None else threshold,
            self.sensitivity if given.sensitivity is None else given.sensitivity,
            installed | self.detectors | _as_stored(tables),
        )

    def sensitivity_of(self, name: str) -> float:
        """Look up a job or a dataset. Of the patterns that match, the longest counts."""
        matching = [pattern for pattern in self.sensitivity if matches(name, pattern)]
        return self.sensitivity[max(matching, key=len)] if matching else 1.0

    def load(self) -> tuple[dict[str, Detector[Any]], dict[str, str]]:
        """Return the detectors in the order in which they run, and why any other is unavailable."""
        return _load(msgspec.json.encode(self.detectors), frozenset(DETECTORS.names()))


def matches(name: str, pattern: str) -> bool:
    """Match a whole name or a dotted suffix of it. Only `*` is special in the pattern."""
    literal = pattern.replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(name, literal) or fnmatchcase(name, f"*.{literal}")


@lru_cache(maxsize=8)
def _load(
    encoded: bytes, installed: frozenset[str]
) -> tuple[dict[str, Detector[Any]], dict[str, str]]:
    tables = msgspec.json.decode(encoded)
    detectors, unavailable = {}, {}
    for name in sorted({*CAUSES_FIRST, *tables}, key=cause_order):
        if not (table := tables.get(name, {})).get(ENABLED, True):
            continue
        try:
            detectors[name] = _create(name, table)
        except DownriverError as error:
            unavailable[name] = str(error) if name in installed else "it is not installed here"
    return detectors, unavailable


def _create(name: str, table: Mapping[str, Any]) -> Detector[Any]:
    own = {key: value for key, value in table.items() if key != ENABLED}
    try:
        return DETECTORS.create(name, own, f"the settings [plugins.detectors.{name}]")
    except DownriverError:
        raise
    except Exception as error:
        raise DetectorError(name, error) from error


def _as_stored(table: Mapping[str, Any]) -> dict[str, Any]:
    """Turn TOML's dates into text, so that a table equals its stored copy."""
    return msgspec.json.decode(msgspec.json.encode(table), type=dict[str, Any])
