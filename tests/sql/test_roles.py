from itertools import product

import pytest

from downriver.model.roles import WHOLE_RESULT_ROLES, Role, compose


def test_the_grouping_of_steps_does_not_matter():
    """SQL composes from the outside in, and Spark's plans from the inside out."""
    for first, second, third in product(Role, repeat=3):
        assert compose(compose(first, second), third) is compose(first, compose(second, third))


@pytest.mark.parametrize("role", Role)
def test_a_copy_changes_no_role(role):
    assert compose(role, Role.IDENTITY) is compose(Role.IDENTITY, role) is role


@pytest.mark.parametrize("outer", [Role.CONDITIONAL, Role.WINDOW, Role.AGGREGATION])
def test_what_bears_on_the_whole_result_is_never_narrowed_to_one_column(outer):
    assert all(compose(inner, outer) is inner for inner in WHOLE_RESULT_ROLES)


def test_a_condition_does_not_flow_into_the_value_that_it_chooses():
    assert compose(Role.CONDITIONAL, Role.AGGREGATION) is Role.CONDITIONAL
    assert compose(Role.AGGREGATION, Role.CONDITIONAL) is Role.CONDITIONAL
