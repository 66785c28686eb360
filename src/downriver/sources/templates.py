"""Render the Jinja in a SQL file that stands alone, outside a dbt project.

Loops, `set` and the file's own macros are evaluated in the sandbox. Every other name, such as
`var`, `ds` or a macro from elsewhere, is unknown.
"""

import re
from dataclasses import dataclass
from typing import Any

from jinja2 import nodes
from sqlglot import exp

from downriver.model.formatting import format_list
from downriver.sources.jinja_sandbox import JinjaSandbox, Unknown, describe_failure

# The calls of dbt and Airflow that give a value or a table's name, and so no SQL.
VALUE_CALL = r"(?:ref|source|config|var|env_var|is_incremental|macros\.[\w.]+|(?:\w+\.)?type_\w+)"
# The SQL parser reads plain placeholders by itself.
NEEDS_RENDERING = re.compile(
    rf"\{{%[-+]?\s*(?:if|for|set|macro)\b|\{{\{{-?\s*(?!{VALUE_CALL}\()[\w.]+\("
)


@dataclass
class Rendering:
    branches: dict[str, str]
    """The SQL, by the conditions that were taken to be false. The first has none: its key is ""."""
    gap: str | None = None
    """Why the SQL may not be all that the template makes."""


def render_template(source: str, dialect: str | None) -> Rendering:
    """Render each branch of a template. One that cannot be rendered is kept as it is, with a gap.

    >>> render_template("{% for c in 'ab' %}{{ c }}, {% endfor %}{{ day }}", None).branches
    {'': 'a, b, {{ day }}'}
    """
    sandbox = _FileSandbox(dialect)
    try:
        tree = sandbox.tree_of(source)
        names = {name.name for name in tree.find_all(nodes.Name)} - sandbox.globals.keys()
        template, unknowns = sandbox.template_of(tree), {n: Unknown(n, sandbox) for n in names}
        branches = dict(sandbox.branches(lambda: template.render(unknowns)))
    except Exception as error:  # A template can raise anything that Python can.
        return Rendering({"": source}, describe_failure(error))
    left_out = sorted(sandbox.unexpanded)
    return Rendering(branches, f"not rendered: {format_list(left_out)}" if left_out else None)


class _FileSandbox(JinjaSandbox):
    def __init__(self, dialect: str | None) -> None:
        super().__init__()
        self._dialect = dialect

    def call_unknown(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name == "adapter.quote" and isinstance(args[0], str):
            return exp.to_identifier(args[0], quoted=True).sql(self._dialect)
        is_computed = name in ("ref", "source") and not all(isinstance(arg, str) for arg in args)
        if is_computed or not (re.fullmatch(VALUE_CALL, name) or name.endswith(".strftime")):
            self.unexpanded.add(f"the macro {name.partition('(')[0]}")
        return super().call_unknown(name, *args, **kwargs)
