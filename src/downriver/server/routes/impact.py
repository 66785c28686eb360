"""Routes for impact, patterns, inferred lineage, and the profiles of jobs."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from downriver.model.changes import Change, Impact, read_change
from downriver.model.inference import Flow, FlowRequest, InferenceReport
from downriver.model.profiles import Bottlenecks, Comparison, RunHistory, TransformationProfile
from downriver.model.training import Evaluation, Patterns
from downriver.server.bodies import read_json, read_value
from downriver.server.responses import answers, as_json
from downriver.server.routes.dependencies import Actor, OpenCatalog

router = APIRouter()


@router.post("/impact", openapi_extra=answers(Impact, given=Change))
async def impact(catalog: OpenCatalog, request: Request) -> Response:
    """Predict what a change would do. Nothing is stored."""
    change = read_change(await read_json(request))
    return as_json(await run_in_threadpool(catalog.impact, change))


@router.get("/impact/evaluation", openapi_extra=answers(Evaluation))
def evaluation(catalog: OpenCatalog) -> Response:
    """Give the latest training's evaluation, or else the shipped model's."""
    return as_json(catalog.evaluation())


@router.get("/patterns", openapi_extra=answers(Patterns))
def patterns(catalog: OpenCatalog, limit: int = 10) -> Response:
    """List what recurs in the lineage, in failures and in changes, each with its support."""
    return as_json(catalog.patterns(limit=limit))


@router.get("/inferred", openapi_extra=answers(InferenceReport))
def inferred(
    catalog: OpenCatalog, database: Annotated[list[str] | None, Query()] = None
) -> Response:
    """Give the keys, flows and redundancy last found among some databases, or among all."""
    return as_json(catalog.inferred(*database or ()))


@router.post("/inferred/confirm", openapi_extra=answers(Flow, given=FlowRequest))
async def confirm_flow(catalog: OpenCatalog, request: Request, by: Actor) -> Response:
    """Confirm an inferred edge and its direction."""
    return await _review(catalog.confirm_flow, request, by)


@router.post("/inferred/reject", openapi_extra=answers(Flow, given=FlowRequest))
async def reject_flow(catalog: OpenCatalog, request: Request, by: Actor) -> Response:
    """Take an inferred edge out of the graph."""
    return await _review(catalog.reject_flow, request, by)


@router.post("/inferred/restore", openapi_extra=answers(Flow, given=FlowRequest))
async def restore_flow(catalog: OpenCatalog, request: Request, by: Actor) -> Response:
    """Undo a confirmation or a rejection."""
    return await _review(catalog.restore_flow, request, by)


async def _review(method: Callable[..., Flow], request: Request, by: str) -> Response:
    edge = await read_value(request, FlowRequest)
    flow = await run_in_threadpool(method, edge.source, edge.target, columns=edge.columns, by=by)
    return as_json(flow)


@router.get("/jobs/{job_id}/profile", openapi_extra=answers(TransformationProfile))
def profile(catalog: OpenCatalog, job_id: str) -> Response:
    """Describe how a job behaves. Each edge of the graph has its `job_id`."""
    return as_json(catalog.profile(job_id))


@router.get("/jobs/{job_id}/runs", openapi_extra=answers(RunHistory))
def runs(
    catalog: OpenCatalog,
    job_id: str,
    limit: Annotated[int, Query(ge=1, le=2_000)] = 60,
    until: str | None = None,
) -> Response:
    """List a job's runs, oldest first, each beside what was expected of it."""
    return as_json(RunHistory(tuple(catalog.runs(job_id, limit=limit, until=until))))


@router.get("/jobs/{job_id}/comparison", openapi_extra=answers(Comparison))
def comparison(catalog: OpenCatalog, job_id: str, before: str, after: str) -> Response:
    """Compare two runs or periods of a job."""
    return as_json(catalog.compare(job_id, before, after))


@router.get("/bottlenecks", openapi_extra=answers(Bottlenecks))
def bottlenecks(
    catalog: OpenCatalog,
    dataset: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1_000)] = 10,
) -> Response:
    """Show where the time goes, on the way to one dataset or in all."""
    return as_json(catalog.bottlenecks(dataset, limit=limit))
