"""Rendering untrusted Jinja."""

import pytest

from downriver.sources.jinja_sandbox import MAX_BRANCHES
from downriver.sources.templates import render_template

DOUBLING = "{% set ns = namespace(a=START) %}{% for _ in range(99) %}{% set ns.a = STEP %}"


def doubled(start, step):
    return DOUBLING.replace("START", start).replace("STEP", step) + "{% endfor %}{{ ns.a }}"


@pytest.mark.parametrize(
    "source",
    [
        "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
        "{% set text %}{% for a in range(9999) %}" + "x" * 9999 + "{% endfor %}{% endset %}",
        "{% set a = [1] %}{% for _ in a %}{% do a.append(1) %}{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(40) }}",
        doubled("'x'", "ns.a ~ ns.a"),
        doubled("'x'", "ns.a + ns.a"),
        doubled("[1]", "[ns.a, ns.a]"),
        doubled("3", "ns.a * ns.a"),
        doubled("'xx'", "ns.a.replace('x', ns.a)"),
        doubled("'xx'", "ns.a | join(ns.a)"),
        doubled("[1]", "[ns.a, ns.a]").replace("{{ ns.a }}", "{{ ns.a == [] }}"),
        doubled("(1,)", "(ns.a, ns.a)").replace("{{ ns.a }}", "{% set _ = {ns.a: 1} %}"),
        doubled("[1]", "[ns.a, ns.a]").replace("{{ ns.a }}", "{% do ns.a.count(1) %}"),
        doubled("day", "f(ns.a, ns.a)"),
    ],
    ids=lambda source: source[-60:],
)
def test_a_costly_template_is_stopped(source):
    assert "loops too long, or makes too much text" in render_template(source, None).gap


@pytest.mark.parametrize(
    "source",
    [
        "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
        "{{ 'x' * 9999999999 }}",
        "{{ 9 ** 9999999999 }}",
        "{{ '%9999999999d' % 1 }}",
        "{{ '{:9999999999}'.format(1) }}",
        "{{ '{:{}}'.format(1, 9999999999) }}",
        "{{ '%*d' | format(9999999999, 1) }}",
        "{{ 'a\nb' | indent(9999999999) }}",
        "{{ '{0.__class__.__mro__}'.format('') }}",
        "{{ 'x'.ljust(9999999999) }}",
        "{{ 'x' | center(9999999999) }}",
        "{{ ''.__class__.__mro__ }}",
        "{% include 'secrets.sql' %}",
        "{% if a %}",
    ],
    ids=lambda source: source[-60:],
)
def test_a_template_that_is_unsafe_or_wrong_is_a_gap(source):
    rendering = render_template(source, None)
    assert rendering.branches == {"": source}
    assert "cannot be rendered" in rendering.gap


def test_a_macro_with_side_effects_is_not_run():
    rendering = render_template("{% do run_query('drop table t') %}select 1", None)
    assert rendering.branches == {"": "select 1"}
    assert rendering.gap == "not rendered: the macro run_query"


def test_one_condition_holds_throughout_a_branch():
    source = "{% if a == 1 %}({% endif %}x{% if a == 1 %}){% endif %}"
    assert render_template(source, None).branches == {"": "(x)", "a == 1": "x"}


def test_branches_are_bounded():
    source = "".join(f"{{% if a{n} %}}x{{% endif %}}" for n in range(MAX_BRANCHES))
    rendering = render_template(source, None)
    assert len(rendering.branches) == MAX_BRANCHES
    assert "the branches after" in rendering.gap


def test_a_computed_reference_is_an_input():
    source = "{% for n in range(2) %}{{ ref('stg_' ~ n) }}{% endfor %}"
    rendering = render_template(source, None)
    assert rendering.branches == {"": "{{ ref('stg_0') }}{{ ref('stg_1') }}"}
    assert rendering.gap is None


def test_an_orchestrators_values_are_no_gap():
    source = "{% if a %}'{{ macros.ds_add(ds, -1) }}', '{{ day | ds }}', {{ t.strftime('%Y') }}"
    assert render_template(source + "{% endif %}", None).gap is None
