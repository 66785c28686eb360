"""The options that several commands share."""

import re
from datetime import timedelta
from typing import Annotated

from typer import Context, Option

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
    str | None,
    Option("--namespace", metavar="NAME", help="The namespace, where a name alone is ambiguous."),
]
Dialect = Annotated[
    str | None,
    Option("--dialect", metavar="NAME", help="The SQL dialect, such as postgres or snowflake."),
]
DefaultDatabase = Annotated[
    str | None,
    Option("--default-database", metavar="NAME", help="The database of tables that name none."),
]
DefaultSchema = Annotated[
    str | None,
    Option("--default-schema", metavar="NAME", help="The schema of tables that name none."),
]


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
