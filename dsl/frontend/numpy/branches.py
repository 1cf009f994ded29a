"""`if` in NumPy code, on what is not known at compile time.

A test on sizes goes the way that it does in this call, and a call in which it goes the other way compiles again.
A test on data runs both sides, and selects between what they leave.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tdsl.frontend.arithmetic import apply, convert
from tdsl.frontend.captured import Unusable
from tdsl.frontend.functions import Returned, Scope
from tdsl.frontend.graph import Graph
from tdsl.frontend.numpy import assignment
from tdsl.frontend.statics import exact, like, static, text, truth
from tdsl.frontend.syntax import Node
from tdsl.frontend.values import LITERALS, Tensor, Value, shape_of
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import BOOL


def decided(graph: Graph, value: Value) -> bool | Tensor:
    """Whether the value is true or, if the data decides that, the test."""
    if not isinstance(value, Tensor) or value.shape or graph.positions_in(value.body):
        return truth(graph, value)
    if not isinstance(value := static(graph, exact(graph, value)), Tensor):
        return bool(value)
    test = convert(graph, "cast", value, BOOL)
    if test.body.reads_memory:
        return test
    holds = graph.sizes.needed(test.body, "the test of an `if`")
    graph.sizes.require(test.body if holds else ~test.body, "these sizes take the other side of an `if`")
    return bool(holds)


def merged(graph: Graph, test: Tensor, a: Value, b: Value) -> Value:
    if a is b or (isinstance(a, str) and a == b):
        return a
    if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
        return like(a, tuple(merged(graph, test, x, y) for x, y in zip(a, b)))
    are_numeric = all(isinstance(x, (Tensor, *LITERALS)) for x in (a, b))
    if are_numeric and len(shape_of(a)) == len(shape_of(b)) and len({x.dtype for x in (a, b) if type(x) is Tensor}) < 2:
        for left, right in zip(shape_of(a), shape_of(b)):
            graph.sizes.unify(left, right, "the two sides of an `if` on data must give one shape")
        chosen = apply(graph, "select", test, a, b)
        if isinstance(chosen, Tensor) and chosen.shape:
            graph.aliases.sources[chosen] = [x for x in (a, b) if isinstance(x, Tensor)]
        return chosen
    raise Error(
        f"an `if` on data gives {text(graph, a)} on one side and {text(graph, b)} on the other",
        hint="give both sides one type and shape, with .astype(...) before the `if`",
    )


def both_ways(
    graph: Graph, scope: Scope, test: Tensor, sides: Sequence[Node], run: Callable[[Node, Scope], Returned | None]
) -> Returned | None:
    names, latest = scope.names, graph.aliases.latest
    going_on = []
    for holds, side in zip((test, apply(graph, "not", test)), sides):
        scope.names, graph.aliases.latest, earlier = dict(names), dict(latest), scope.early_returns
        returned = run(side, scope)
        if returned and returned[1].data != "return":
            raise Error(f"the data cannot decide a `{returned[1].data}`", hint="put the rest of the loop under an `if`")
        inner = [(apply(graph, "and", holds, other), value) for other, value in scope.early_returns[len(earlier) :]]
        scope.early_returns = (*earlier, *inner, *([(holds, returned[0])] if returned else []))
        if not returned:
            going_on.append((scope.names, graph.aliases.latest))
    if not going_on:
        scope.early_returns = scope.early_returns[:-1]
        return returned
    scope.names, graph.aliases.latest = going_on[0]
    if len(going_on) == 2:
        _join(graph, scope, test, latest, *going_on[1])
    return None


def _join(
    graph: Graph,
    scope: Scope,
    test: Tensor,
    before: dict[Tensor, Tensor],
    other_names: dict[str, Value],
    other_latest: dict[Tensor, Tensor],
) -> None:
    """The scope and the graph are as the first side left them."""
    aliases, latest = graph.aliases, graph.aliases.latest

    def either(a: Value, b: Value, name: str) -> Value:
        aliases.latest = latest
        a = assignment.current(graph, a, name)
        aliases.latest = other_latest
        return merged(graph, test, a, assignment.current(graph, b, name))

    for name in [*scope.names, *(name for name in other_names if name not in scope.names)]:
        if name not in scope.names or name not in other_names:
            scope.names[name] = Unusable("is given a value on only one side of an `if` on data")
        elif scope.names[name] is not other_names[name]:
            try:
                scope.names[name] = either(scope.names[name], other_names[name], name)
            except Error as error:
                scope.names[name] = Unusable(f"cannot be used here: {error.message}", error.hint)
    # A view is left out, since it follows the array that it is a view of.
    changed = [old for old in {**latest, **other_latest} if old not in before and old not in aliases.views]
    aliases.latest = before | {old: replace(either(old, old, "an array")) for old in changed}


def with_early_returns(graph: Graph, scope: Scope, value: Value) -> Value:
    """A function's result. What it did to its arguments depends on where it returned, which is not followed."""
    for test, early in reversed(scope.early_returns):
        value = merged(graph, test, early, value)
    for argument in scope.arguments:
        if isinstance(argument, Tensor) and argument in graph.aliases.written:
            graph.aliases.latest.pop(argument, None)
            graph.aliases.lost.add(argument)
    return value
