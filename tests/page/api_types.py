"""The page's types for the API. Run as a module, this writes them."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import FastAPI

from downriver.server.responses import complete_document
from downriver.server.routes import PREFIX, ROUTERS

WEB = Path(__file__).parents[2] / "web"
COMMITTED = WEB / "src/api/schema.d.ts"


def api_types():
    app = FastAPI(
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
    )
    for router in ROUTERS:
        app.include_router(router, prefix=PREFIX)
    complete_document(app)
    with TemporaryDirectory() as folder:
        document = Path(folder, "openapi.json")
        document.write_text(json.dumps(app.openapi()))
        command = ["npm", "--silent", "--prefix", WEB, "run", "api-types", "--", document]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout


if __name__ == "__main__":
    COMMITTED.write_bytes(api_types())
