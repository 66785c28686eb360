"""Routes for incidents."""

from datetime import timedelta
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from downriver.model.incidents import (
    Incident,
    IncidentDetails,
    IncidentList,
    IncidentStatus,
    Note,
    Silence,
    SilenceList,
    SilenceRequest,
)
from downriver.server.bodies import read_value
from downriver.server.responses import answers, as_json
from downriver.server.routes.dependencies import Actor, OpenCatalog

router = APIRouter()


@router.get("/incidents", openapi_extra=answers(IncidentList))
def incidents(
    catalog: OpenCatalog,
    status: IncidentStatus | None = None,
    limit: Annotated[int, Query(ge=1)] = 100,
) -> Response:
    """List anomalies grouped by root cause, open ones first."""
    return as_json(IncidentList(tuple(catalog.incidents(status=status, limit=limit))))


@router.get("/incidents/{incident_id}", openapi_extra=answers(IncidentDetails))
def incident(catalog: OpenCatalog, incident_id: str) -> Response:
    """Show one incident, with the part of the graph that it touches."""
    return as_json(catalog.incident(incident_id))


@router.post("/incidents/{incident_id}/acknowledge", openapi_extra=answers(Incident, given=Note))
async def acknowledge(
    catalog: OpenCatalog, incident_id: str, request: Request, by: Actor
) -> Response:
    """Record that someone is on it."""
    given = await read_value(request, Note)
    return as_json(
        await run_in_threadpool(catalog.acknowledge, incident_id, note=given.note, by=by)
    )


@router.post("/incidents/{incident_id}/accept", openapi_extra=answers(Incident, given=Note))
async def accept(catalog: OpenCatalog, incident_id: str, request: Request, by: Actor) -> Response:
    """Record that it was expected. It is resolved, and similar runs will no longer alert."""
    given = await read_value(request, Note)
    return as_json(await run_in_threadpool(catalog.accept, incident_id, note=given.note, by=by))


@router.post("/incidents/{incident_id}/resolve", openapi_extra=answers(Incident, given=Note))
async def resolve(catalog: OpenCatalog, incident_id: str, request: Request, by: Actor) -> Response:
    """Record that it is over. Similar runs will still alert."""
    given = await read_value(request, Note)
    return as_json(await run_in_threadpool(catalog.resolve, incident_id, note=given.note, by=by))


@router.get("/silences", openapi_extra=answers(SilenceList))
def silences(catalog: OpenCatalog) -> Response:
    """List the silences in force."""
    return as_json(SilenceList(tuple(catalog.silences())))


@router.post("/silences", openapi_extra=answers(Silence, given=SilenceRequest))
async def silence(catalog: OpenCatalog, request: Request, by: Actor) -> Response:
    """Send no alerts for a while: for an incident's cause, or for jobs by name or pattern."""
    given = await read_value(request, SilenceRequest)
    made = await run_in_threadpool(
        catalog.silence,
        given.incident_id,
        job=given.job,
        namespace=given.namespace,
        kind=given.kind,
        duration=timedelta(hours=given.hours),
        note=given.note,
        by=by,
    )
    return as_json(made)


@router.delete("/silences/{silence_id}", openapi_extra=answers(Silence))
def unsilence(catalog: OpenCatalog, silence_id: str, by: Actor) -> Response:
    """End a silence now."""
    return as_json(catalog.unsilence(silence_id, by=by))
