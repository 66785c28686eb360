"""What a user can configure."""

from enum import StrEnum
from typing import Annotated, Any, Literal

import msgspec

from downriver.model.anomalies import Severity

ReceiverName = Annotated[str, msgspec.Meta(pattern=r"^[\w.-]{1,64}$")]


class ReceiverKind(StrEnum):
    SLACK = "slack"
    WEBHOOK = "webhook"
    APPRISE = "apprise"


class Receiver(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where alerts go, and which. In `url` and `secret`, `${NAME}` is an environment variable."""

    kind: ReceiverKind
    url: str
    secret: str = ""
    severity: Severity = Severity.LOW
    """The mildest that it is told of."""
    owners: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()


class CatalogKind(StrEnum):
    OPENLINEAGE = "openlineage"
    MARQUEZ = "marquez"
    DATAHUB = "datahub"
    OPENMETADATA = "openmetadata"


class Topic(StrEnum):
    LINEAGE = "lineage"
    PROFILES = "profiles"
    INCIDENTS = "incidents"
    EVENTS = "events"
    """Those that `serve` received, relayed."""


class CatalogSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where to publish, and what. In `url` and `token`, `${NAME}` is an environment variable."""

    kind: CatalogKind
    url: str
    token: str = ""
    send: frozenset[Topic] = frozenset(Topic) - {Topic.EVENTS}
    env: Annotated[str, msgspec.Meta(pattern=r"^[A-Z_]+$")] = "PROD"
    """The last part of DataHub's dataset URNs."""


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The manual's reference is made from these notes, so they link to its pages."""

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
    similarity_threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    """A run less like its history than this is [an anomaly](anomalies.md#similarity). It is 0.6
    until it is set."""
    sensitivity: dict[str, Annotated[float, msgspec.Meta(ge=0.1, le=10)]] | None = None
    """How readily each job, by name or pattern, is [judged abnormal](anomalies.md#settings)."""
    receivers: dict[ReceiverName, Receiver] = {}
    """Where [alerts](alerts.md#receivers) go, and which."""
    slack_url: str | None = None
    """Short for a receiver named `slack` that is told of everything."""
    webhook_url: str | None = None
    """The same, named `webhook`."""
    webhook_secret: str = ""
    """Its signing secret."""
    page_url: Annotated[str, msgspec.Meta(pattern=r"^https?://[^\s<>|#]+$")] | None = None
    """Where people reach the page, for the links in alerts. By default, `host` and `port`."""
    alert_wait_seconds: Annotated[float, msgspec.Meta(ge=0, le=3_600)] = 30
    """How long a new incident gathers its symptoms before it is announced."""
    alert_age_hours: Annotated[float, msgspec.Meta(gt=0, le=1e6)] = 24
    """What was older than this when a receiver was set up is not announced, but for outages."""
    retention_days: Annotated[int, msgspec.Meta(ge=1, le=36_500)] | None = None
    """Each day, `serve` [prunes](store.md#retention) what is older."""
    catalogs: dict[ReceiverName, CatalogSettings] = {}
    """The [other catalogs](catalogs.md#publishing) to publish to."""
    plugins: dict[str, dict[str, dict[str, Any]]] = {}
    """The settings of each [plug-in](plugins.md), by its kind and name."""

    def all_receivers(self) -> dict[str, Receiver]:
        short = {
            "slack": Receiver(ReceiverKind.SLACK, self.slack_url or ""),
            "webhook": Receiver(ReceiverKind.WEBHOOK, self.webhook_url or "", self.webhook_secret),
        }
        found = dict(self.receivers)
        for name, given in short.items():
            if given.url:
                found[name] = _with_address(found.get(name, given), given)
        return found

    def page_address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{(self.page_url or f'http://{host}:{self.port}').rstrip('/')}/"


def _with_address(receiver: Receiver, given: Receiver) -> Receiver:
    """A table of the same name keeps its route."""
    secret = given.secret or receiver.secret
    return msgspec.structs.replace(receiver, kind=given.kind, url=given.url, secret=secret)
