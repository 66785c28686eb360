"""The dependencies that FastAPI injects into routes."""

from typing import Annotated, Any

from fastapi import Depends, Request

from downriver.api.catalog import Catalog
from downriver.server.guard import CALLER


async def _catalog(request: Request) -> Any:
    return request.app.state.catalog


async def _actor(request: Request) -> Any:
    return request.scope[CALLER].actor


OpenCatalog = Annotated[Catalog, Depends(_catalog)]
Actor = Annotated[str, Depends(_actor)]
