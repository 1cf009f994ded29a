"""A test for each pattern of each rewrite rule, derived from the pattern."""

from itertools import islice

import pytest
from instances import TYPES, assert_same_value, instances

from tdsl.backends.emit.masks import MASKS
from tdsl.lowering.ir.pattern import matches
from tdsl.lowering.ir.types import BY_NAME, INDEX
from tdsl.lowering.tensor.simplify import ALGEBRA
from tdsl.lowering.vector.expand import EXPAND
from tdsl.lowering.vector.lift import LIFT

# Each set, with the lane counts that it meets.
RULES = {"algebra": (ALGEBRA, [1]), "lift": (LIFT, [1]), "expand": (EXPAND, [1, 32]), "masks": (MASKS, [32])}
ATTEMPTS, ENOUGH = (2_000, 20_000), 20  # the longer search is for a rule that the shorter never fired


def spelled(pattern):
    args = f"({','.join(map(spelled, pattern.args))})" if pattern.args else ""
    return f"{pattern.head}{'.' * bool(pattern.dtype)}{pattern.dtype}{args}"


CASES = {
    f"{name}-{action.__name__}-{spelled(pattern)}": (rules, lanes, pattern, action)
    for name, (rules, lanes) in RULES.items()
    for entries in rules.by_op.values()
    for pattern, action in entries
}


def rewritten(node, pattern, action):
    results = (action(node, **bindings) for bindings in matches(pattern, node, {}))
    return next((result for result in results if result not in (None, node)), None)


def firings(attempts, rules, lanes, pattern, action):
    """Where the rule applies, and none before it does."""
    types = [BY_NAME[pattern.dtype]] if pattern.dtype else [t for t in TYPES if t is not INDEX or rules is LIFT]
    for node in instances(pattern, types, lanes, attempts):
        for entry in rules.by_op[node.op]:
            if result := rewritten(node, *entry):
                yield from [(node, result)] * (entry == (pattern, action))
                break


@pytest.mark.parametrize("case", CASES)
def test_a_rule_fires_and_changes_no_value(case):
    found = list(islice(firings(ATTEMPTS[0], *CASES[case]), ENOUGH))
    found = found or list(islice(firings(ATTEMPTS[1], *CASES[case]), 2))
    assert found
    for before, after in found:
        assert_same_value(before, after)
