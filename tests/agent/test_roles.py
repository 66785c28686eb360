from itertools import product

from downriver.agent import traces
from downriver.model.roles import Role, compose


def test_the_agent_composes_roles_as_everything_else_does():
    pairs = list(product(Role, repeat=2))
    assert [traces.compose(a.value, b.value) for a, b in pairs] == [compose(*p) for p in pairs]
