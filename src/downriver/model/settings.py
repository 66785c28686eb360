"""What a user can configure."""

from enum import StrEnum
from typing import Annotated, Any, Literal, Self

import msgspec

from downriver.model.anomalies import Severity

TableName = Annotated[str, msgspec.Meta(pattern=r"^[\w.-]{1,64}$")]
PluginKind = Annotated[str, msgspec.Meta(pattern=r"^(sources|connectors|detectors)$")]
Table = dict[str, Any]


class Topic(StrEnum):
    LINEAGE = "lineage"
    PROFILES = "profiles"
    INCIDENTS = "incidents"
    EVENTS = "events"
    """Those that `serve` received, relayed."""


class PluginTable(msgspec.Struct, frozen=True):
    """A table of `downriver.toml` whose `kind` names a plug-in."""

    kind: str
    own: Table
    """The rest of the table, which is the plug-in's settings."""

    @classmethod
    def common_keys(cls) -> list[str]:
        return [name for name in cls.__struct_fields__ if name != "own"]

    @classmethod
    def of(cls, table: Table) -> Self:
        own = {key: value for key, value in table.items() if key not in cls.common_keys()}
        return msgspec.convert({**table, "own": own}, cls)


class Receiver(PluginTable, frozen=True):
    """Where alerts go, and which of them."""

    severity: Severity = Severity.LOW
    """The mildest that it is sent."""
    owners: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()


class CatalogSettings(PluginTable, frozen=True):
    """Where to publish, and what."""

    send: frozenset[Topic] = frozenset(Topic) - {Topic.EVENTS}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """All the settings. The manual's reference is made from their notes, hence the links."""

    store: str | None = None
    """The [store](store.md): a file, or a `postgresql://` URL."""
    url: str | None = None
    """A server for [`watch`](watch.md) to send to, in place of the store."""
    token: str | None = None
    """The [token](access.md#tokens) that `watch` sends there."""
    spool: str | None = None
    """Where `watch` keeps what it could not deliver. By default, in the user's state folder."""
    host: str = "127.0.0.1"
    """Where `serve` listens. Any but loopback needs [tokens](access.md)."""
    port: Annotated[int, msgspec.Meta(ge=0, le=65_535)] = 7575
    """0 takes any that is free."""
    log_format: Literal["text", "json"] = "text"
    """Or `json`, for the server's [log](operating.md#logs)."""
    namespaces: dict[str, str] | None = None
    """[Namespaces that are one system](lineage.md#one-dataset-several-names), each mapped to the
    one to use."""
    literal_key: str | None = None
    """Hash every literal of SQL under [this key](redaction.md#the-key), in place of the store's
    own. It is not stored, and applies to what is ingested from then on."""
    production_targets: tuple[str, ...] | None = None
    """The [dbt targets](dbt.md) whose runs make up production baselines."""
    table_patterns: tuple[str, ...] = ()
    """How paths [name the tables](sql-files.md#names) of files that are only a query."""
    similarity_threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    """A run less like its history than this is [an anomaly](anomalies.md#similarity). It is 0.6
    until it is set."""
    sensitivity: dict[str, Annotated[float, msgspec.Meta(ge=0.1, le=10)]] | None = None
    """How readily each job, by name or pattern, is [found abnormal](anomalies.md#settings)."""
    receivers: dict[TableName, Table] = {}
    """Where [alerts](alerts.md#receivers) go, and which."""
    slack_url: str | None = None
    """Short for a receiver named `slack` that gets every alert."""
    webhook_url: str | None = None
    """The same, named `webhook`."""
    webhook_secret: str = ""
    """Its signing secret."""
    page_url: Annotated[str, msgspec.Meta(pattern=r"^https?://[^\s<>|#]+$")] | None = None
    """Where people reach the page, for the links in alerts. By default, `host` and `port`."""
    alert_wait_seconds: Annotated[float, msgspec.Meta(ge=0, le=3_600)] = 30
    """How long a new incident gathers its symptoms before it alerts."""
    alert_age_hours: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 24
    """What was older than this when a receiver was set up does not alert, unless it is severe."""
    retention_days: Annotated[int, msgspec.Meta(ge=1, le=36_500)] | None = None
    """Each day, `serve` [prunes](store.md#retention) what is older."""
    catalogs: dict[TableName, Table] = {}
    """The [other catalogs](catalogs.md#publishing) to publish to."""
    plugins: dict[PluginKind, dict[str, Table]] = {}
    """The settings of each [plug-in](plugins.md), by its kind and name."""

    def all_receivers(self) -> dict[str, Receiver]:
        """List the receivers, with those of the short settings. A table keeps its conditions."""
        tables = dict(self.receivers)
        if self.slack_url:
            tables["slack"] = tables.get("slack", {}) | {"kind": "slack", "url": self.slack_url}
        if self.webhook_url:
            given = {"kind": "webhook", "url": self.webhook_url, "secret": self.webhook_secret}
            tables["webhook"] = tables.get("webhook", {}) | {k: v for k, v in given.items() if v}
        return {name: Receiver.of(table) for name, table in tables.items()}

    def all_catalogs(self) -> dict[str, CatalogSettings]:
        return {name: CatalogSettings.of(table) for name, table in self.catalogs.items()}

    def page_address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{(self.page_url or f'http://{host}:{self.port}').rstrip('/')}/"
