"""Any OpenLineage receiver. Conclusions are Job events, the standard's form for what stands."""

import re
from collections import defaultdict
from http import HTTPStatus
from typing import ClassVar

from msgspec.structs import replace

from downriver.delivery.publishers import payloads
from downriver.delivery.publishers.client import Client
from downriver.delivery.publishers.payloads import (
    BUILDER,
    Asset,
    Health,
    JobLineage,
    Letter,
    Output,
)
from downriver.delivery.sending import RefusedError
from downriver.model.delivery import Request
from downriver.model.events import Document, Facets
from downriver.model.lineage import Column, DatasetKind
from downriver.model.names import Name
from downriver.model.settings import CatalogSettings

# MERGED outbound.publishers.openlineage

DATASET_TYPES = {DatasetKind.ML_MODEL: "MODEL"}


class OpenLineagePublisher:
    route: ClassVar[str] = "/api/v1/lineage"
    kinds: ClassVar[frozenset[DatasetKind]] = frozenset(DatasetKind)
    keeps_jobs: ClassVar[bool] = True

    def __init__(self, client: Client, catalog: CatalogSettings) -> None:
        self._client = client

    @staticmethod
    def why_not_relay(event: Document) -> str | None:
        return None

    def relay(self, event: Document) -> None:
        answer = self._client.call(Request("POST", self.route, event))
        if answer.body.get("status") in ("failure", "partial_success"):
            raise RefusedError(f"it answered {answer.status}, but with {answer.body['status']}")

    def send_lineage(self, letter: Letter, lineage: JobLineage) -> None:
        inputs = [BUILDER.dataset(asset.name, _described(asset)) for asset in lineage.inputs]
        outputs = [BUILDER.dataset(o.asset.name, _with_origins(o)) for o in lineage.outputs]
        facets = payloads.job_facets(lineage)
        self.relay(BUILDER.job_event(letter.time, lineage.job, facets, inputs, outputs))

    def send_health(self, letter: Letter, health: Health) -> None:
        inputs = [payloads.checked_dataset(letter, health)]
        self.relay(BUILDER.job_event(letter.time, payloads.checker_of(health), inputs=inputs))


def _described(asset: Asset) -> Facets:
    kind = DATASET_TYPES.get(asset.kind, asset.kind.upper())
    return payloads.described(asset) | {"datasetType": {"datasetType": kind}}


def _with_origins(output: Output) -> Facets:
    """Without the `lineage` facet, every input would seem to feed every output."""
    sources = [{"type": "DATASET", **source.to_dict()} for source in output.sources]
    return (
        _described(output.asset)
        | payloads.column_lineage(output)
        | {"lineage": {"inputs": sources}}
    )


# MERGED outbound.publishers.marquez
# Marquez. It keeps column lineage only from a run, and only between fields of stated schemas.

# Marquez stores a dataset's namespace unchecked, and cannot read back one that holds these.
NOT_IN_A_NAMESPACE = re.compile(r"[^a-zA-Z0-9:/_.@+-]")


class MarquezPublisher(OpenLineagePublisher):
    def relay(self, event: Document) -> None:
        answer = self._client.call(Request("POST", self.route, event), status=HTTPStatus.CREATED)
        if answer.status != HTTPStatus.CREATED:
            raise RefusedError(f"it answered {answer.status}, which means that it skipped it")

    def send_lineage(self, letter: Letter, lineage: JobLineage) -> None:
        used = _columns_used(lineage)
        inputs = [
            BUILDER.dataset(a.name, _described_marquez(a, used[a.name])) for a in lineage.inputs
        ]
        outputs = [
            BUILDER.dataset(
                o.asset.name,
                _described_marquez(o.asset, used[o.asset.name]) | payloads.column_lineage(o),
            )
            for o in lineage.outputs
        ]
        facets = payloads.job_facets(lineage)
        self._send(payloads.mirror_run(letter, lineage.job, facets, inputs, outputs))

    def send_health(self, letter: Letter, health: Health) -> None:
        """As a reader, since a Dataset event would make a version with no schema or lineage."""
        inputs = [payloads.checked_dataset(letter, health)]
        self._send(payloads.mirror_run(letter, payloads.checker_of(health), {}, inputs))

    def _send(self, event: Document) -> None:
        self.relay(payloads.with_datasets_renamed(event, _storable))


def _columns_used(lineage: JobLineage) -> defaultdict[Name, set[str]]:
    used: defaultdict[Name, set[str]] = defaultdict(set)
    for output in lineage.outputs:
        for flow in output.flows:
            if flow.target_column is not None:
                used[flow.source].add(flow.source_column)
                used[output.asset.name].add(flow.target_column)
    return used


def _described_marquez(asset: Asset, used: set[str]) -> Document:
    missing = sorted(used - {column.name for column in asset.columns})
    columns = (*asset.columns, *(Column(name, None) for name in missing))
    return payloads.described(replace(asset, columns=columns))


def _storable(name: Name) -> Name:
    return Name(NOT_IN_A_NAMESPACE.sub("_", name.namespace), name.name)
