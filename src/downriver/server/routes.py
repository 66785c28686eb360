"""The API. Each route answers with the JSON of the matching command."""

from datetime import timedelta
from time import monotonic
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from downriver.api.access import SESSION_LASTS, begin_session, end_session
from downriver.api.catalog import Catalog
from downriver.model.access import ActionList, Caller, SignIn, TokenScope
from downriver.model.changes import Change, Impact, read_change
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
from downriver.model.inference import Flow, FlowRequest, InferenceReport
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
from downriver.model.profiles import Bottlenecks, Comparison, RunHistory, TransformationProfile
from downriver.model.reports import Status
from downriver.model.training import Evaluation, Patterns
from downriver.model.values import Value
from downriver.server.bodies import read_json, read_value
from downriver.server.guard import CALLER, COOKIE, Keyring
from downriver.server.responses import ForbiddenError, UnknownCallerError, answers, as_json

PREFIX = "/api/v1"
MAX_SIGN_IN_BYTES = 4 << 10

router = APIRouter()
access = APIRouter()
ROUTERS = (router, access)


def app_for(catalog: Catalog, **options: Any) -> FastAPI:
    """Make an application that has these routes. The options are FastAPI's."""
    app = FastAPI(
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        **options,
    )
    app.state.catalog = catalog
    for routes in ROUTERS:
        app.include_router(routes, prefix=PREFIX)
    return app


async def _catalog(request: Request) -> Any:
    return request.app.state.catalog


async def _actor(request: Request) -> Any:
    return request.scope[CALLER].actor


def _body(kind: type[Value]) -> Any:
    """Inject the request's body as a value, so that the route itself can run in a thread."""

    async def read(request: Request) -> Any:
        return await read_value(request, kind)

    return Depends(read)


OpenCatalog = Annotated[Catalog, Depends(_catalog)]
Actor = Annotated[str, Depends(_actor)]
GivenNote = Annotated[Note, _body(Note)]
GivenSilence = Annotated[SilenceRequest, _body(SilenceRequest)]
GivenFlow = Annotated[FlowRequest, _body(FlowRequest)]
PageSize = Annotated[int, Query(ge=1, le=10_000)]
Limit = Annotated[int, Query(ge=1, le=1_000)]


@router.get("/status", openapi_extra=answers(Status))
def status(catalog: OpenCatalog) -> Response:
    """What is loaded, and what was not resolved."""
    return as_json(catalog.status())


@router.get("/search", openapi_extra=answers(MatchList))
def search(catalog: OpenCatalog, q: str, limit: Limit = 20) -> Response:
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
    found = catalog.lineage(
        name,
        namespace=namespace,
        columns=columns,
        upstream=upstream,
        downstream=downstream,
        depth=depth,
        at=at,
    )
    return as_json(found)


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
    found = catalog.neighbourhood(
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
    return as_json(found)


@router.get("/edges/{source_id}/{target_id}", openapi_extra=answers(Lineage))
def edge(catalog: OpenCatalog, source_id: str, target_id: str, at: str | None = None) -> Response:
    """The edges from one dataset straight to another, with their columns."""
    return as_json(catalog.edge(source_id, target_id, at=at))


@router.get("/recent-changes", openapi_extra=answers(GraphChanges))
def recent_changes(catalog: OpenCatalog, limit: Limit = 50) -> Response:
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
    limit: PageSize = 100,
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
    limit: PageSize = 100,
) -> Response:
    """A page of the jobs, by name. `after` is the `next` of the page before."""
    return as_json(catalog.jobs(namespace=namespace, after=after, limit=limit))


@router.get("/jobs/{job_id}", openapi_extra=answers(JobDetails))
def job(catalog: OpenCatalog, job_id: str) -> Response:
    """A job's pipeline, tasks, latest SQL and recent runs."""
    return as_json(catalog.job(job_id))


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
def acknowledge(catalog: OpenCatalog, incident_id: str, given: GivenNote, by: Actor) -> Response:
    """Record that someone is on it."""
    return as_json(catalog.acknowledge(incident_id, note=given.note, by=by))


@router.post("/incidents/{incident_id}/accept", openapi_extra=answers(Incident, given=Note))
def accept(catalog: OpenCatalog, incident_id: str, given: GivenNote, by: Actor) -> Response:
    """Record that it was expected. It is resolved, and similar runs will no longer alert."""
    return as_json(catalog.accept(incident_id, note=given.note, by=by))


@router.post("/incidents/{incident_id}/resolve", openapi_extra=answers(Incident, given=Note))
def resolve(catalog: OpenCatalog, incident_id: str, given: GivenNote, by: Actor) -> Response:
    """Record that it is over. Similar runs will still alert."""
    return as_json(catalog.resolve(incident_id, note=given.note, by=by))


@router.get("/silences", openapi_extra=answers(SilenceList))
def silences(catalog: OpenCatalog) -> Response:
    """List the silences in force."""
    return as_json(SilenceList(tuple(catalog.silences())))


@router.post("/silences", openapi_extra=answers(Silence, given=SilenceRequest))
def silence(catalog: OpenCatalog, given: GivenSilence, by: Actor) -> Response:
    """Send no alerts for a while: for an incident's cause, or for jobs by name or pattern."""
    made = catalog.silence(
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
def confirm_flow(catalog: OpenCatalog, edge: GivenFlow, by: Actor) -> Response:
    """Confirm an inferred edge and its direction."""
    return as_json(catalog.confirm_flow(edge.source, edge.target, columns=edge.columns, by=by))


@router.post("/inferred/reject", openapi_extra=answers(Flow, given=FlowRequest))
def reject_flow(catalog: OpenCatalog, edge: GivenFlow, by: Actor) -> Response:
    """Take an inferred edge out of the graph."""
    return as_json(catalog.reject_flow(edge.source, edge.target, columns=edge.columns, by=by))


@router.post("/inferred/restore", openapi_extra=answers(Flow, given=FlowRequest))
def restore_flow(catalog: OpenCatalog, edge: GivenFlow, by: Actor) -> Response:
    """Undo a confirmation or a rejection."""
    return as_json(catalog.restore_flow(edge.source, edge.target, columns=edge.columns, by=by))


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
def bottlenecks(catalog: OpenCatalog, dataset: str | None = None, limit: Limit = 10) -> Response:
    """Show where the time goes, on the way to one dataset or in all."""
    return as_json(catalog.bottlenecks(dataset, limit=limit))


@access.get("/session", openapi_extra=answers(Caller))
async def session(request: Request) -> Response:
    """Who is calling, and what they may do."""
    return as_json(request.scope[CALLER])


@access.post("/session", openapi_extra=answers(Caller, given=SignIn))
async def sign_in(request: Request) -> Response:
    """Trade a token for a cookie, so that the browser need not keep the token."""
    token = (await read_value(request, SignIn, MAX_SIGN_IN_BYTES)).token.strip()
    keyring: Keyring = request.app.state.keyring
    caller = await keyring.caller(token)
    if caller.name is None:
        raise UnknownCallerError(keyring.refusal(token) or "that is not a valid token")
    if caller.scope is TokenScope.SEND:
        raise ForbiddenError("that token only sends events; the page needs one that reads")
    secret = await run_in_threadpool(begin_session, request.app.state.store, token)
    request.scope[CALLER] = caller
    answer = as_json(caller)
    answer.set_cookie(
        COOKIE,
        secret,
        max_age=int(SESSION_LASTS.total_seconds()),
        path=PREFIX,
        # Behind a proxy, only the browser knows that it came over TLS.
        secure=request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return answer


@access.delete("/session", openapi_extra=answers(Caller))
async def sign_out(request: Request) -> Response:
    """End the session, so that a copy of its cookie is worth nothing."""
    keyring: Keyring = request.app.state.keyring
    if request.scope[CALLER].name and (secret := request.cookies.get(COOKIE)):
        await run_in_threadpool(end_session, request.app.state.store, secret)
        await keyring.refresh(since=monotonic())
    answer = as_json(await keyring.caller())
    answer.delete_cookie(COOKIE, path=PREFIX)
    return answer


@access.get("/audit", openapi_extra=answers(ActionList))
def audit(catalog: OpenCatalog, limit: Annotated[int, Query(ge=1)] = 100) -> Response:
    """Who decided what, and who made and revoked tokens. The latest first."""
    return as_json(ActionList(tuple(catalog.audit(limit=limit))))
