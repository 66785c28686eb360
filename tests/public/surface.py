"""All that programs may rely on. Run as a module, this adds what is new to `surface.txt`."""

import inspect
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
from downriver.server.app import create_app, intake_readers
from downriver.store.scrubbing import Scrubber
from downriver.store.store import Store

PINNED = Path(__file__).with_name("surface.txt")


def commands(command=None, name="downriver"):
    command = command or get_command(app)
    yield name, command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def current():
    """For each name, its parts. One with a position has it as a prefix, and one that is required
    ends in `!`."""
    return dict([*_python(), *_commands(), *_http(), *_settings()])


def pinned():
    lines = (line.partition(":") for line in PINNED.read_text().splitlines())
    return {name: parts.split() for name, _, parts in lines}


def breaks(released, now):
    """What a program that was written against `released` would miss, or not know to give."""
    for name, parts in released.items():
        if name not in now:
            yield f"{name} is gone"
            continue
        offered = {*now[name], *(part.removesuffix("!") for part in now[name])}
        yield from (f"{name} lost {p}" for p in parts if p.removesuffix("!") not in offered)
        yield from (f"{name} now needs {p}" for p in now[name] if p[-1] == "!" and p not in parts)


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
    for name, schema in sorted(document["components"]["schemas"].items()):
        yield f"JSON {name}", list(schema.get("properties") or schema.get("enum") or ())


def _settings():
    for table in (Settings, Receiver, CatalogSettings):
        fields = msgspec.structs.fields(table)
        yield f"TOML {table.__name__}", [field.name + "!" * field.required for field in fields]


if __name__ == "__main__":
    surface = current()
    if broken := list(breaks(pinned(), surface)):
        sys.exit("\n".join(broken))
    lines = [" ".join([f"{name}:", *parts]) for name, parts in surface.items()]
    PINNED.write_text("\n".join(lines) + "\n")
