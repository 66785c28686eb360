"""The web application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Route
from starlette.staticfiles import StaticFiles

from downriver.api.catalog import Catalog
from downriver.api.worker import Worker, WorkerProcess
from downriver.model.errors import DownriverError
from downriver.model.settings import Settings
from downriver.server import observability
from downriver.server.guard import BATCH, ONE_EVENT, TRACES, Guard, Keyring
from downriver.server.intake import (
    CommitQueue,
    IntakeRoutes,
    Reader,
    read_batch,
    read_one,
    read_traces,
)
from downriver.server.observability import Metrics, Recording
from downriver.server.responses import answer_to, complete_document, failure
from downriver.server.routes import app_for
from downriver.sources.spans import SpanReader
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store

PAGE = Path(__file__).with_name("static")


def create_app(
    store: Store,
    settings: Settings,
    *,
    is_exposed: bool = False,
    process: WorkerProcess | None = None,
) -> FastAPI:
    """Make the application. With no `process` for background work, a thread does that.

    One that is exposed beyond loopback asks for tokens, even where the store has none.
    """
    keyring = Keyring(store, is_exposed=is_exposed)
    queue = CommitQueue(store, settings.literal_key)
    scrubber = Scrubber(store.hasher(settings.literal_key))
    worker = process or Worker(store, settings, is_serving=True)
    metrics = Metrics(store, queue, lambda: process.restarts if process else 0)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        worker.start()
        yield
        await queue.close()
        await run_in_threadpool(worker.finish)

    app = app_for(
        Catalog(store, settings, has_worker=True),
        title="Downriver",
        version=version("downriver"),
        lifespan=lifespan,
        middleware=[
            Middleware(Recording, metrics),
            Middleware(Guard, keyring, settings.page_url or ""),
            Middleware(IntakeRoutes, queue, intake_readers(scrubber)),
        ],
        openapi_url="/api/v1/openapi.json",
        # Those two pages load their scripts from other sites.
        docs_url=None,
        redoc_url=None,
    )
    app.state.store, app.state.keyring = store, keyring
    app.router.routes += [
        Route("/healthz", observability.Readiness(store).route),
        Route("/livez", observability.alive),
        Route("/metrics", metrics.route),
    ]
    app.mount("/", StaticFiles(directory=PAGE, html=True))
    app.add_exception_handler(DownriverError, _on_error)
    app.add_exception_handler(RequestValidationError, _on_bad_parameter)
    app.add_exception_handler(HTTPException, _on_no_route)
    complete_document(app)
    return app


def intake_readers(scrubber: Scrubber) -> dict[str, Reader]:
    return {
        ONE_EVENT: partial(read_one, scrubber),
        BATCH: partial(read_batch, scrubber),
        TRACES: partial(read_traces, scrubber, SpanReader()),
    }


async def _on_error(request: Request, error: Exception) -> Response:
    return answer_to(error, request.scope)


def _on_bad_parameter(_: Request, error: Exception) -> Response:
    problems = error.errors() if isinstance(error, RequestValidationError) else []
    return failure("; ".join(f"{found['loc'][-1]}: {found['msg']}" for found in problems), 400)


def _on_no_route(request: Request, _: Exception) -> Response:
    return failure(f"there is no route {request.method} {request.url.path}", 404)
