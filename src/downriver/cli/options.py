"""Declares options, and those that several commands share."""

import re
from datetime import timedelta
from typing import Annotated, Any

from typer import Argument, Context, Option

from downriver.model.errors import InputError

UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

Store = Annotated[
    str | None,
    Option(
        "--store",
        metavar="STORE",
        help="A file path or a postgresql:// URL. By default, the nearest .downriver folder.",
    ),
]
Limit = Annotated[int, Option(metavar="N", min=1, help="The most to list.")]
Yes = Annotated[bool, Option("--yes", "-y", help="At a terminal, do not ask first.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, and nothing else.")]
Namespace = Annotated[
    str | None, Option(metavar="NAME", help="The namespace, where a name alone is ambiguous.")
]
Dialect = Annotated[
    str | None, Option(metavar="NAME", help="The SQL dialect, such as postgres or snowflake.")
]
DefaultDatabase = Annotated[
    str | None, Option(metavar="NAME", help="The database of tables that name none.")
]
DefaultSchema = Annotated[
    str | None, Option(metavar="NAME", help="The schema of tables that name none.")
]


def argument(metavar: str, help: str, *, default: object = ...) -> Any:
    """Declare an argument. With no default, it is required."""
    return Argument(default, metavar=metavar, help=help)


def option(
    metavar: str | None, help: str, *names: str, default: object = None, **limits: Any
) -> Any:
    """Declare an option that takes a value. With no `names`, it is named after its parameter."""
    return Option(default, *names, metavar=metavar, help=help, **limits)


def flag(name: str, help: str) -> Any:
    return Option(False, name, help=help)


def hand_down(context: Context, **given: object) -> bool:
    """Pass a group's options on to its subcommand, and return whether there is one."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: given}
    return context.invoked_subcommand is not None


def duration_of(text: str, option: str) -> timedelta:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) *([mhdw])(?:in(?:ute)?|our|ay|eek)?s?", text.lower())
    if found is None:
        raise InputError(f"{option} takes a length of time such as 30m, 4h or 2d, not {text!r}")
    return timedelta(**{UNITS[found[2]]: float(found[1])})
