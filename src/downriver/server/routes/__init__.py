"""The API. Each route answers with the JSON of the matching command."""

from downriver.server.routes import access, impact, incidents, lineage

PREFIX = "/api/v1"
AREAS = (lineage, incidents, impact, access)
ROUTERS = tuple(area.router for area in AREAS)
