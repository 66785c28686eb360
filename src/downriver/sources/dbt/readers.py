"""Describe what reads a dbt project's tables and builds none: tests, metrics and project hooks.

Where dbt compiles no SQL for one, it gets a query that names just the columns that it needs.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from sqlglot import exp

from downriver.model.builds import HOOKS, Build, Check, Rows, UnitTest
from downriver.model.definitions import Definition
from downriver.model.gaps import Gap
from downriver.model.lineage import DatasetKind
from downriver.model.names import Name, id_of
from downriver.model.reports import Problem
from downriver.sources.dbt.configuration import COLUMN, build_of, is_housekeeping
from downriver.sources.dbt.formats import Fixture, Node
from downriver.sources.dbt.macros import Code, digest_of
from downriver.sources.dbt.project import (
    BUILT,
    BUILT_IN_TESTS,
    OWN_NAMESPACE,
    Project,
    resource_type,
)

REFERENCE = re.compile(r"\b(?:ref|source)\(([^()=]*)")
VERSION = re.compile(r"""\b(?:v|version)\s*=\s*['"]?([\w.]+)""")
QUOTED_NAME = re.compile(r"""['"]([^'"]+)['"]""")
# As in `{{ Dimension('order__status') }}`, in a metric's filter or a saved query.
ELEMENT = re.compile(r"""\b(?:Dimension|TimeDimension|Entity)\(\s*\\?['"](?:\w*__)?(\w+)""")
TEST_SETTINGS = ("severity", "error_if", "warn_if", "fail_calc", "limit", "where")
METRIC_FIELDS = (
    *("type", "type_params", "filter", "query_params", "defaults", "measures", "dimensions"),
    *("entities", "expression", "calculation_method", "filters"),
)
RUNS_FIRST = "its on-run-start hook may bear on any model, and is not followed"
ABOUT = ("description", "label", "config", "metadata", "meta")

Needed = Mapping[str, Iterable[str]]
"""SQL expressions, by the key of the node that they are about. No expression means `*`."""


class Readers:
    def __init__(self, project: Project) -> None:
        self._project = project

    def definitions(self) -> Iterator[Definition]:
        makers = {"test": self._test, "unit_test": self._unit_test, "operation": self._hook}
        makers |= dict.fromkeys(("semantic_model", "metric", "saved_query"), self._metric)
        taken = set()
        for key, node in sorted(self._project.nodes.items()):
            kind = resource_type(key)
            if kind not in makers or (kind == "operation" and is_housekeeping(node.raw_code or "")):
                continue
            # With its kind in it, the name cannot be taken for a table's.
            name = f"{node.package_name}.{kind}:{node.name.replace('.', '_')}"
            if kind == "unit_test" or name.lower() in taken:
                name = f"{node.package_name}.{kind}:{_short(key)}"
            taken.add(name.lower())
            plain = replace(
                self._project.definition(key),
                target=Name(OWN_NAMESPACE, name),
                kind=DatasetKind.METRIC if makers[kind] == self._metric else DatasetKind.CHECK,
                relation=None,
                checksum="",
            )
            yield makers[kind](key, node, plain)

    def for_the_graph(self) -> dict[str, Definition]:
        """Give the readers that a stored graph has, by their jobs' names.

        A table's contract and its keys count as checks of it, since a build fails without them.
        """
        found = []
        for one in self.definitions():
            key = one.key or ""
            if sql := self.built_in_query(key):
                # Only some commands compile the tests, and the job should not change with that.
                found.append(replace(one, sql=sql))
            elif resource_type(key) != "operation":
                found.append(replace(one, checksum=id_of(self._project.nodes[key].checksum)))
        for key, node in self._project.built.items():
            build = build_of(node, self._project.config(key), self._project.macros)
            keys = {column for need in build.needs if need.is_certain for column in need.columns}
            promised = {c for c in build.contract.types if "." not in c} if build.contract else None
            for kind, columns in (("keys", keys), ("contract", promised)):
                if columns and (sql := self.query({key: self.quoted(columns)})):
                    table = self._project.definition(key)
                    name = Name(OWN_NAMESPACE, f"{node.package_name}.{kind}:{_short(key)}")
                    check = replace(table, sql=sql, inputs=(table.target,), gaps=(), branches={})
                    found.append(replace(check, target=name, kind=DatasetKind.CHECK))
        return {one.target.name: one for one in found if one.inputs}

    def query(self, needed: Needed) -> str | None:
        """Write a query that names these expressions. None if one's table cannot be named."""
        parts: list[str] = []
        for key, expressions in needed.items():
            if (relation := self._relation(key)) is None:
                return None
            listed = ", ".join(f"{one} as c{len(parts)}_{n}" for n, one in enumerate(expressions))
            parts.append(f"(select {listed or '*'} from {relation}) as t{len(parts)}")
        return f"select * from {', '.join(parts)}" if parts else None

    def quoted(self, columns: Iterable[str]) -> list[str]:
        """Name columns so that neither their case nor a reserved word matters."""
        dialect = self._project.dialect
        folded = (c.upper() if dialect == "snowflake" else c.lower() for c in columns)
        return [exp.to_identifier(name, quoted=True).sql(dialect) for name in sorted(set(folded))]

    def built_in_query(self, key: str) -> str | None:
        """Name the columns of one of dbt's own four tests, whether or not it was compiled."""
        return self.query(_needed_by_built_in_test(self._project.nodes[key]))

    def _relation(self, key: str) -> str | None:
        node = self._project.nodes.get(key)
        if node and node.config.materialized == "ephemeral":
            return node.compiled_code and f"(\n{node.compiled_code}\n) as ephemeral"
        return node.relation_name if node else None

    def _test(self, key: str, node: Node, plain: Definition) -> Definition:
        config, generic = plain.config, node.test_metadata
        settings = {name: id_of(str(config.get(name)).lower()) for name in TEST_SETTINGS}
        about = tested(node)
        table = self._project.tables.get(about[0]) if len(about) == 1 else None
        warns_only = str(config.get("severity")).lower() == "warn"
        check = Check(table, plain.sql is not None, warns_only)
        if generic:
            check = _asserted(check, generic.name, generic.kwargs, config)
        if plain.sql is None:
            plain = replace(plain, sql=self.built_in_query(key))
        gaps = tuple(node.unrendered) if plain.sql else plain.gaps
        owners = plain.owners or (tuple(self._project.owners(about[0])) if table else ())
        return replace(plain, build=Build(settings), check=check, gaps=gaps, owners=owners)

    def _unit_test(self, key: str, node: Node, plain: Definition) -> Definition:
        project = self._project
        model_key = next(iter(node.parents), "")
        if (model := project.nodes.get(model_key)) is None:
            return replace(plain, gaps=())
        given = {self._resolve(one.input, model_key): one for one in node.given}
        needed = {k: self.quoted(_columns(one)) for k, one in given.items() if k and _columns(one)}
        needed[model_key] = self.quoted(_columns(node.expect))
        overrides = {name: value for name, value in (node.overrides or {}).items() if value}
        macros = overrides.get("macros")
        is_incremental = macros == {"is_incremental": True}
        if is_incremental or macros == {"is_incremental": False}:
            del overrides["macros"]
        hooks = str([project.config(model_key).get(name) for name in HOOKS])
        lacking = [
            project.nodes[parent].name
            for parent in model.parents
            if parent not in given and resource_type(parent) in (*BUILT, "source")
            if parent in project.nodes and project.nodes[parent].name not in hooks
        ]
        error = plain.error
        if lacking and not overrides and None not in given:
            error = error or Problem(plain.where, f"it has no `given` for {', '.join(lacking)}")
        fixtures = {project.tables[k]: _rows(f) for k, f in given.items() if k in project.tables}
        can_run = not overrides and len(fixtures) == len(given) and node.expect is not None
        unit_test = UnitTest(fixtures, _rows(node.expect), is_incremental) if can_run else None
        entry = project.entry(key)
        return replace(
            plain,
            sql=self.query(needed),
            inputs=tuple(sorted({t for k in needed for t in project.tables_of(k)})),
            gaps=(),
            error=error,
            owners=tuple(project.owners(model_key)),
            build=Build(
                {name: id_of(entry.get(name)) for name in ("given", "expect", "overrides")}
            ),
            check=Check(project.tables.get(model_key), unit_test=unit_test),
        )

    def _resolve(self, reference: str, model: str) -> str | None:
        """Find the node that a unit test's `input` names, among the model's parents if it can."""
        if reference.strip() == "this":
            return model
        found, version = REFERENCE.search(reference), VERSION.search(reference)
        names = QUOTED_NAME.findall(found[1]) if found else []
        nodes, is_source = self._project.nodes, reference.lstrip().startswith("source")
        for key in (*nodes[model].parents, *self._project.tables):
            if key in nodes and names[-1:] == [nodes[key].name]:
                is_like = key.endswith(f".{'.'.join(names)}") if is_source else True
                is_version = not version or str(nodes[key].version) == version[1]
                if is_like and is_version and is_source == (resource_type(key) == "source"):
                    return key
        return None

    def _hook(self, key: str, node: Node, plain: Definition) -> Definition:
        """Describe an `on-run-start` or `on-run-end`, which may name a table without `ref`."""
        code = Code(node.raw_code or "")
        called = self._project.macros.used_by(code)
        named = self._project.tables_named(node.compiled_code or code.text, plain.inputs)
        inputs = tuple(sorted({*plain.inputs, *named}))
        settings = {"SQL": digest_of([code, *called])}
        hooks = {node.name: node.compiled_code or (None if "{" in code.text else code.text)}
        build = Build(settings, hooks=hooks)
        gaps = (Gap(plain.where, RUNS_FIRST),) if "on-run-start" in node.name else ()
        return replace(plain, sql=None, inputs=inputs, gaps=gaps, build=build)

    def _metric(self, key: str, node: Node, plain: Definition) -> Definition:
        needed: defaultdict[str, list[str]] = defaultdict(list)
        for model, expression in self._elements(key, set()):
            if expression not in needed[model]:
                needed[model].append(expression)
        entry = self._project.entry(key)
        return replace(
            plain,
            sql=self.query(needed),
            inputs=tuple(
                sorted({*plain.inputs, *(t for k in needed for t in self._project.tables_of(k))})
            ),
            gaps=(),
            build=Build({"definition": id_of(_essence([entry.get(f) for f in METRIC_FIELDS]))}),
        )

    def _elements(self, key: str, seen: set[str]) -> Iterator[tuple[str, str]]:
        """Yield the expressions that a metric or its like rests on, each with its model's key."""
        node, entry = self._project.nodes[key], self._project.entry(key)
        seen.add(key)
        if resource_type(key) == "semantic_model":
            for element in (*node.entities, *node.dimensions, *node.measures):
                yield from ((model, element.sql) for model in node.parents[:1])
            return
        parents = [parent for parent in node.parents if parent in self._project.nodes]
        measures = set(_measure_names(entry.get("type_params")))
        filters = ELEMENT.findall(str([entry.get(field) for field in METRIC_FIELDS]))
        for parent in parents:
            if resource_type(parent) == "metric" and parent not in seen:
                yield from self._elements(parent, seen)
            elif resource_type(parent) == "semantic_model":
                semantic = self._project.nodes[parent]
                default = (semantic.defaults or {}).get("agg_time_dimension")
                used = [one for one in semantic.measures if one.name in measures]
                times = {one.agg_time_dimension or default for one in used}
                used += [one for one in semantic.dimensions if one.name in times]
                yield from ((model, one.sql) for one in used for model in semantic.parents[:1])
        for name in filters:
            homes = self._dimensions.get(name, {})
            own = [homes[parent] for parent in parents if parent in homes]
            yield from own or (homes.values() if len(homes) == 1 else ())

    @cached_property
    def _dimensions(self) -> dict[str, dict[str, tuple[str, str]]]:
        """Index the dimensions and entities by name, and then by their semantic model."""
        found: defaultdict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
        for key, node in self._project.nodes.items():
            if resource_type(key) == "semantic_model" and node.parents:
                for element in (*node.entities, *node.dimensions):
                    found[element.name][key] = node.parents[0], element.sql
        return dict(found)


def tested(test: Node) -> list[str]:
    """Find what a test is about: one table for a generic test, else all that it reads."""
    if test.attached_node:
        return [test.attached_node]
    if test.test_metadata is None:
        return list(dict.fromkeys(test.parents))
    reference = REFERENCE.search(str(test.test_metadata.kwargs.get("model")))
    names = QUOTED_NAME.findall(reference[1]) if reference else []
    named = [key for key in test.parents if names and key.endswith("." + ".".join(names))]
    return (named or test.parents)[-1:]


def _short(key: str) -> str:
    return "_".join(key.split(".")[2:])


def _asserted(
    check: Check, test: str, arguments: Mapping[str, object], config: Mapping[str, object]
) -> Check:
    found = COLUMN.fullmatch(str(arguments.get("column_name") or ""))
    column, values = found[1].lower() if found else None, arguments.get("values")
    if config.get("where"):
        return check
    if test == "unique" and column:
        return replace(check, unique=(column,))
    if isinstance(columns := arguments.get("combination_of_columns"), list):
        return replace(check, unique=tuple(str(one).lower() for one in columns))
    threshold = str(config.get("error_if") or "!=0").replace(" ", "")
    if check.warns_only or threshold not in ("!=0", ">0") or config.get("limit") == 0:
        return check
    if config.get("fail_calc") not in (None, "count(*)"):
        return check
    if test == "accepted_values" and isinstance(values, list) and "{" not in str(values):
        is_text = arguments.get("quote", True) and all(isinstance(one, str) for one in values)
        return replace(check, column=column, allowed=frozenset(values)) if is_text else check
    return replace(check, column=column) if test == "not_null" else check


def _needed_by_built_in_test(node: Node) -> Needed:
    generic, about, where = node.test_metadata, tested(node), node.config.where
    if not generic or generic.name not in BUILT_IN_TESTS or generic.namespace or not about:
        return {}
    expressions = [generic.kwargs.get("column_name")]
    expressions += [f"case when {where} then 1 end"] if where else []
    needed = {about[0]: expressions}
    if generic.name == "relationships":
        other = next((key for key in node.parents if key != about[0]), about[0])
        needed.setdefault(other, []).append(generic.kwargs.get("field"))
    is_plain = all(isinstance(e, str) and "{" not in e for each in needed.values() for e in each)
    return {key: list(map(str, each)) for key, each in needed.items()} if is_plain else {}


def _rows(fixture: Fixture | None) -> Rows:
    rows = fixture.rows if fixture else None
    return rows if isinstance(rows, str) else tuple(rows or ())


def _columns(fixture: Fixture | None) -> set[str]:
    rows = _rows(fixture)
    return set() if isinstance(rows, str) else {column for row in rows for column in row}


def _measure_names(value: object, is_measure: bool = False) -> Iterator[str]:
    if isinstance(value, list):
        yield from (name for one in value for name in _measure_names(one, is_measure))
    elif isinstance(value, dict):
        yield from [str(value["name"])] if is_measure and "name" in value else ()
        for field, one in value.items():
            yield from _measure_names(one, "measure" in field)


def _essence(value: object) -> object:
    """Leave out what only describes a metric, and the empty fields that versions of dbt add."""
    if isinstance(value, dict):
        return {k: _essence(one) for k, one in value.items() if one and k not in ABOUT}
    return list(map(_essence, value)) if isinstance(value, list) else value
