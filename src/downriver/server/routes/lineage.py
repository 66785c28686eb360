"""Routes for the graph and its assets."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from downriver.model.lineage import (
    DatasetDetails,
    DatasetPage,
    GraphChanges,
    JobDetails,
    JobPage,
    Lineage,
    MatchList,
    Neighbourhood,
    Overview,
)
from downriver.model.reports import Status
from downriver.server.responses import answers, as_json
from downriver.server.routes.dependencies import OpenCatalog

router = APIRouter()


@router.get("/status", openapi_extra=answers(Status))
def status(catalog: OpenCatalog) -> Response:
    """What is loaded, and what was not resolved."""
    return as_json(catalog.status())


@router.get("/search", openapi_extra=answers(MatchList))
def search(
    catalog: OpenCatalog, q: str, limit: Annotated[int, Query(ge=1, le=1_000)] = 20
) -> Response:
    """The datasets, jobs and columns whose names hold every word of `q`."""
    return as_json(MatchList(tuple(catalog.search(q, limit=limit))))


@router.get("/lineage", openapi_extra=answers(Lineage))
def lineage(
    catalog: OpenCatalog,
    name: str | None = None,
    namespace: str | None = None,
    columns: bool = False,
    upstream: bool = False,
    downstream: bool = False,
    depth: int | None = None,
    at: str | None = None,
) -> Response:
    """The graph around a dataset or job, given by name or id; all of it with no `name`."""
    return as_json(
        catalog.lineage(
            name,
            namespace=namespace,
            columns=columns,
            upstream=upstream,
            downstream=downstream,
            depth=depth,
            at=at,
        )
    )


@router.get("/neighbourhood", openapi_extra=answers(Neighbourhood))
def neighbourhood(
    catalog: OpenCatalog,
    name: str | None = None,
    namespace: str | None = None,
    depth: int | None = None,
    fan: Annotated[int, Query(le=1_000)] = 10,
    limit: Annotated[int, Query(le=5_000)] = 150,
    expand: Annotated[
        tuple[str, ...], Query(max_length=200, description="`upstream:ID` or `downstream:ID`")
    ] = (),
    trace: Annotated[str | None, Query(description="`ID:COLUMN`")] = None,
    without: Annotated[tuple[str, ...], Query()] = (),
    at: str | None = None,
    since: str | None = None,
) -> Response:
    """A part of the graph that is small enough to draw, with counts of what it leaves out."""
    traced, _, column = (trace or "").partition(":")
    return as_json(
        catalog.neighbourhood(
            name,
            namespace=namespace,
            depth=depth,
            fan=fan,
            limit=limit,
            expand=[(node, way) for step in expand for way, _, node in [step.partition(":")]],
            trace=(traced, column) if trace else None,
            without=without,
            at=at,
            since=since,
        )
    )


@router.get("/edges/{source_id}/{target_id}", openapi_extra=answers(Lineage))
def edge(catalog: OpenCatalog, source_id: str, target_id: str, at: str | None = None) -> Response:
    """The edges from one dataset straight to another, with their columns."""
    return as_json(catalog.edge(source_id, target_id, at=at))


@router.get("/recent-changes", openapi_extra=answers(GraphChanges))
def recent_changes(
    catalog: OpenCatalog, limit: Annotated[int, Query(ge=1, le=1_000)] = 50
) -> Response:
    """New jobs, new and vanished edges, and changed schemas, in the latest two weeks."""
    return as_json(catalog.recent_changes(limit=limit))


@router.get("/overview", openapi_extra=answers(Overview))
def overview(catalog: OpenCatalog) -> Response:
    """How many datasets and jobs there are, and the datasets with most readers."""
    return as_json(catalog.overview())


@router.get("/datasets", openapi_extra=answers(DatasetPage))
def datasets(
    catalog: OpenCatalog,
    namespace: str | None = None,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """A page of the datasets, by name. `after` is the `next` of the page before."""
    return as_json(catalog.datasets(namespace=namespace, after=after, limit=limit))


@router.get("/datasets/{dataset_id}", openapi_extra=answers(DatasetDetails))
def dataset(catalog: OpenCatalog, dataset_id: str) -> Response:
    """A dataset's columns, schema history, quality checks and readers."""
    return as_json(catalog.dataset(dataset_id))


@router.get("/jobs", openapi_extra=answers(JobPage))
def jobs(
    catalog: OpenCatalog,
    namespace: str | None = None,
    after: str | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 100,
) -> Response:
    """A page of the jobs, by name. `after` is the `next` of the page before."""
    return as_json(catalog.jobs(namespace=namespace, after=after, limit=limit))


@router.get("/jobs/{job_id}", openapi_extra=answers(JobDetails))
def job(catalog: OpenCatalog, job_id: str) -> Response:
    """A job's pipeline, tasks, latest SQL and recent runs."""
    return as_json(catalog.job(job_id))
