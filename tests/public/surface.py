"""What the manual shows, and so what programs may rely on.

Run as a module, this adds to `surface.txt` whatever the manual has come to show.
"""

import inspect
import re
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from starlette.routing import Route
from typer.main import get_command

import downriver
from downriver.cli.app import app
from downriver.model.settings import CatalogSettings, Receiver, Settings
from downriver.plugins.notifiers import NOTIFIERS
from downriver.plugins.publishers import PUBLISHERS
from downriver.server.app import create_app, intake_readers
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store
from tests.public.manual import PAGES

PINNED = Path(__file__).with_name("surface.txt")


def commands(command=None, name="downriver"):
    command = command or get_command(app)
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def offered():
    """Map each name that the program offers to its parts.

    A part with a position has it as a prefix, and one that is required ends in `!`.
    """
    return dict([*_python(), *_commands(), *_http(), *_settings()])


def shown(surface, pages=PAGES):
    """Keep the names and parts that the manual shows as code, and the parts that are required."""
    text = "\n".join(page.read_text() for page in pages)
    code = "\n".join(re.findall(r"^```.*?^```|`[^`]+`", text, re.MULTILINE | re.DOTALL))
    words = set(re.findall(r"-*\w[\w-]*", code))
    kept = {}
    for name, parts in surface.items():
        rest = name.partition(" ")[2]
        if not rest and name not in ("downriver", "downriver.__all__"):
            if calls := re.findall(rf"\b{name.rpartition('.')[2]}\(([^()]*)", code):
                kept[name] = _shown_parameters(parts, calls)
        elif "/" not in rest or re.sub(r"/\{\w+\}", "", rest) in re.sub(r"/\{\w+\}", "", code):
            kept[name] = [p for p in parts if p[0].isdigit() or p[-1] == "!" or p in words]
    return kept


def _shown_parameters(parts, calls):
    named = {word for call in calls for word in re.findall(r"(\w+)=", call)}
    positions = max(
        len(re.findall(r"[^,]+", re.split(r"\w+=|…", call)[0].strip())) for call in calls
    )

    def is_shown(part):
        place, _, name = part.rpartition("=")
        return part[-1] == "!" or name in named or (place and int(place) <= positions)

    return list(filter(is_shown, parts))


def pinned():
    lines = (line.partition(":") for line in PINNED.read_text().splitlines())
    return {name: parts.split() for name, _, parts in lines}


def breaks(released, now):
    """List what a program that was written against `released` would miss, or not know to give."""
    for name, parts in released.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        present = {*now[name], *(part.removesuffix("!") for part in now[name])}
        yield from (f"{name} lost {p}" for p in parts if p.removesuffix("!") not in present)
        yield from (f"{name} now needs {p}" for p in now[name] if p[-1] == "!" and p not in parts)


def extended(pins, more):
    """Add to the pins. Nothing leaves them, since an earlier manual may have shown it."""
    return pins | {name: [*dict.fromkeys(pins.get(name, []) + more[name])] for name in more}


def write_pins(pins):
    lines = (" ".join([f"{name}:", *parts]) for name, parts in sorted(pins.items()))
    PINNED.write_text("\n".join(lines) + "\n")


def _python():
    yield "downriver.__all__", downriver.__all__
    functions = {f"downriver.{name}": getattr(downriver, name) for name in downriver.__all__}
    methods = {f"Catalog.{n}": m for n, m in inspect.getmembers(downriver.Catalog) if n[0] != "_"}
    for name, member in (functions | methods).items():
        if inspect.isfunction(member):
            given = [p for p in inspect.signature(member).parameters.values() if p.name != "self"]
            yield name, [_parameter(place, p) for place, p in enumerate(given, 1)]


def _parameter(place, parameter):
    if parameter.kind is parameter.VAR_POSITIONAL:
        return f"{place}=*"
    prefix = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}="
    return prefix + parameter.name + "!" * (parameter.default is parameter.empty)


def _commands():
    for name, command in commands():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        parts = [f"{place}{'!' * p.required}" for place, p in enumerate(arguments, 1)]
        for option in (p for p in command.params if p not in arguments):
            parts += [flag + "!" * option.required for flag in option.opts + option.secondary_opts]
        yield name, parts


def _http():
    with TemporaryDirectory() as folder, closing(Store(Path(folder, "store.db"))) as store:
        server = create_app(store, Settings())
    yield from ((f"POST {path}", []) for path in intake_readers(Scrubber()))
    for route in (route for route in server.routes if type(route) is Route):
        yield from ((f"{method} {route.path}", []) for method in sorted(route.methods - {"HEAD"}))
    document = server.openapi()
    for path, operations in sorted(document["paths"].items()):
        for method, operation in operations.items():
            given = [p for p in operation.get("parameters", ()) if p["in"] == "query"]
            yield f"{method.upper()} {path}", [p["name"] + "!" * p["required"] for p in given]
            bodies = [operation["responses"]["200"], operation.get("requestBody")]
            keys = _json_keys(bodies, document["components"]["schemas"], set())
            yield f"JSON-{method.upper()} {path}", sorted(set(keys))


def _json_keys(schema, components, seen):
    """Yield the keys of a body at any depth. The names of its types are no part of the JSON."""
    if isinstance(schema, dict):
        yield from schema.get("properties", ())
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
            seen.add(name)
            yield from _json_keys(components[name], components, seen)
        schema = [v for k, v in schema.items() if k != "properties"] + [
            *schema.get("properties", {}).values()
        ]
    for part in schema if isinstance(schema, list) else ():
        yield from _json_keys(part, components, seen)


def _settings():
    yield "TOML settings", [field.name for field in msgspec.structs.fields(Settings)]
    for table, plugins in ((Receiver, NOTIFIERS), (CatalogSettings, PUBLISHERS)):
        for kind in plugins.names():
            yield f"TOML {kind}", [*table.common_keys(), *plugins.setting_names(kind)]


if __name__ == "__main__":
    surface = offered()
    if broken := list(breaks(pinned(), surface)):
        sys.exit("\n".join(broken))
    write_pins(extended(pinned(), shown(surface)))
