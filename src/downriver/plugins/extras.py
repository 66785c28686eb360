"""Names the command that installs an optional extra, from wherever this copy of Downriver came.

Many modules import this one and few call it, so what is slow to import waits until then.
"""

import json
import shlex
from urllib.parse import urlsplit


def needs_extra(what: str, extra: str) -> str:
    from importlib.metadata import distribution

    origin = distribution("downriver").read_text("direct_url.json")
    return f"{what} needs the {extra} extra: {install_command(extra, origin)}"


def install_command(extra: str, origin: str | None) -> str:
    """Build the command from `origin`, as in PEP 610. No package index has Downriver."""
    from urllib.request import url2pathname

    record = json.loads(origin or "{}")
    url = record.get("url")
    if not url:
        return f"pip install '.[{extra}]', in a clone of Downriver"
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if not url.startswith("file:"):
        return shlex.join(["pip", "install", f"downriver[{extra}] @ {url}"])
    editable = ["--editable"] if record.get("dir_info", {}).get("editable") else []
    return shlex.join(["pip", "install", *editable, f"{url2pathname(urlsplit(url).path)}[{extra}]"])
