"""`scan` and `scatter`: the two operations whose elements depend on an order."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tdsl.frontend.arithmetic import adopt, as_index
from tdsl.frontend.builtins import builtin
from tdsl.frontend.graph import OUTER_REDUCED, Graph, axes, stored
from tdsl.frontend.sizes import ONE
from tdsl.frontend.statics import integer, like, truth
from tdsl.frontend.values import LITERALS, Shape, Tensor, Value, default_type, describe, shape_of
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import Expr, read
from tdsl.lowering.ir.program import Scan, Scatter, Stage


@builtin("_scatter")
def _scatter(graph: Graph, x: Tensor, position: tuple[Value, ...], updates: Tensor, op: str) -> Value:
    """For each axis of `x`, `position` has the axis of `updates` that it follows, or integers of their shape."""
    own = OUTER_REDUCED[: len(updates.shape)]
    renamed = dict(zip(axes(len(own)), own))
    indices = tuple(
        graph.substitute(as_index(graph, each).body, renamed) if isinstance(each, Tensor) else own[each]
        for each in position
    )
    update, body = graph.substitute(stored(graph.body(updates)), renamed), stored(graph.body(x))
    _check_outside_compute(graph, "scatter", body, update, *indices)
    scatter = Scatter(op, own, updates.shape, indices, update)
    return _whole(graph.add(Stage("", axes(len(x.shape)), x.shape, body, scatter=scatter)), x)


@builtin("_scan")
def _scan(graph: Graph, step: Value, init: Value, xs: Value, axis: Value, reverse: Value) -> Value:
    along = integer(graph, axis, "the axis of scan")
    inputs = [adopt(graph, x) for x in _leaves(xs)]
    if not inputs:
        raise Error("scan needs a tensor to go along", hint="for n steps with no input, pass arange(n)")
    length, *others = (x.shape[_axis(along, len(x.shape), "an input")] for x in inputs)
    for other in others:
        length = graph.sizes.unify(length, other, "the inputs of scan must be equally long")
    scan, known = Scan(graph.step(), length, truth(graph, reverse)), len(graph.drafts)
    slices = _filled(xs, iter([_slice(graph, x, along, scan.step) for x in inputs]))
    stepper = _Stepper(graph, step, init, slices, len(inputs[0].shape) - 1)

    firsts = stepper.first_carries()
    # `following` is set at once, so that the step never takes a carry for the constant that it starts as.
    starts = [(x.shape, stored(graph.body(x))) for x in firsts]
    carries = [graph.add(Stage("", axes(len(shape)), shape, body, following=body)) for shape, body in starts]
    followers, ys = stepper.run([_whole(stage, x) for stage, x in zip(carries, firsts)])
    for stage, first, follower in zip(carries, firsts, followers):
        graph.drafts[stage.name].stage = replace(stage, following=_following(graph, first, follower))
    outputs = [adopt(graph, y) for y in _leaves(ys)]
    stacks = [_stack(graph, y, along, scan) for y in outputs]
    _enclose(graph, scan, list(graph.drafts)[known:], {stage.name for stage in (*carries, *stacks)})

    # A stage of its own tells the last value from the one within a step.
    lasts = [graph.add(Stage("", c.axes, c.shape, read(c.name, c.dtype, c.axes))) for c in carries]
    return _filled(init, map(_whole, lasts, firsts)), _filled(ys, map(_whole, stacks, outputs))


class _Stepper:
    """Calls the user's step, with the carry as a flat list."""

    def __init__(self, graph: Graph, step: Value, init: Value, slices: Value, rank: int) -> None:
        self.graph, self.step, self.init, self.slices, self.rank = graph, step, init, slices, rank

    def run(self, carries: Sequence[Value]) -> tuple[list[Value], Value]:
        returned = self.graph.call(self.step, _filled(self.init, iter(carries)), self.slices)
        if not isinstance(returned, tuple) or len(returned) != 2:
            hint = "end it with `return carry, y`; y may be None"
            raise Error(f"the step of scan must give the next carry and an output, not {describe(returned)}", hint=hint)
        if _outline(returned[0]) != _outline(self.init):
            raise Error(f"the carry of scan starts as {_outline(self.init)}, but a step gives {_outline(returned[0])}")
        return _leaves(returned[0]), returned[1]

    def first_carries(self) -> list[Tensor]:
        """Literals get the shape and type that steps give them, which may take a step for each to spread."""
        graph, firsts = self.graph, _leaves(self.init)
        carries = list(firsts)
        for _ in range(sum(isinstance(first, LITERALS) for first in firsts)):
            before = [_kind(graph, carry) for carry in carries]
            for k, follower in enumerate(self.trial(carries)):
                if isinstance(firsts[k], LITERALS):
                    carries[k] = _spread(graph, firsts[k], follower)
            if before == [_kind(graph, carry) for carry in carries]:
                break
        return [adopt(graph, carry) for carry in carries]

    def trial(self, carries: list[Value]) -> list[Value]:
        """A step that needs axes, as a matmul does, is tried again with sizes that it is free to decide."""
        try:
            with self.graph.sizes.supposing():
                return self.run(carries)[0]
        except Error:
            for rank in dict.fromkeys((max(self.rank, 1), 2, 1)):
                if followers := self.trial_with_axes(carries, rank):
                    return followers
            raise

    def trial_with_axes(self, carries: list[Value], rank: int) -> list[Value] | None:
        graph, sizes = self.graph, self.graph.sizes
        is_number = [isinstance(carry, LITERALS) and not shape_of(carry) for carry in carries]
        if not any(is_number):
            return None
        floats = [x.dtype for x in _leaves(self.slices) if x.body.dtype.is_float]
        try:
            with sizes.supposing():
                known, guesses = set(sizes.spellings), list(carries)
                for k in (k for k, holds in enumerate(is_number) if holds):
                    dtype = floats[0] if floats else default_type(carries[k])
                    shape = tuple(sizes.declare(f"?{len(sizes.spellings)}", "?", None) for _ in range(rank))
                    guesses[k] = replace(adopt(graph, carries[k], dtype), shape=shape)
                followers = [adopt(graph, follower) for follower in self.run(guesses)[0]]
                shapes = [map(sizes.resolve, follower.shape) for follower in followers]
                return [
                    replace(follower, shape=tuple(extent if extent.free <= known else ONE for extent in shape))
                    for follower, shape in zip(followers, shapes)
                ]
        except Error:
            return None


def _leaves(tree: Value) -> list[Value]:
    if isinstance(tree, tuple):
        return [leaf for item in tree for leaf in _leaves(item)]
    if not (tree is None or isinstance(tree, (Tensor, *LITERALS))):
        raise Error(f"scan takes tensors, numbers and tuples of them, not {describe(tree)}")
    return [] if tree is None else [tree]


def _filled(tree: Value, leaves: Iterator[Value]) -> Value:
    """The same tuples, around other leaves."""
    if isinstance(tree, tuple):
        return like(tree, tuple(_filled(item, leaves) for item in tree))
    return None if tree is None else next(leaves)


def _outline(tree: Value) -> str:
    if isinstance(tree, tuple):
        return f"({', '.join(map(_outline, tree))}{',' * (len(tree) == 1)})"
    return "None" if tree is None else "tensor"


def _axis(axis: int, rank: int, what: str) -> int:
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of range for {what} of scan, which has rank {rank}")
    return axis % rank


def _whole(stage: Stage, typed: Tensor) -> Tensor:
    return Tensor(stage.shape, read(stage.name, stage.dtype, axes(len(stage.shape))), typed.dtype)


def _slice(graph: Graph, x: Tensor, axis: int, step: Expr) -> Tensor:
    k, own = axis % len(x.shape), axes(len(x.shape) - 1)
    return replace(x, shape=x.shape[:k] + x.shape[k + 1 :], body=graph.at(x, (*own[:k], step, *own[k:])))


def _stack(graph: Graph, y: Tensor, axis: int, scan: Scan) -> Stage:
    k, own = _axis(axis, len(y.shape) + 1, "a stacked output"), axes(len(y.shape))
    shape = (*y.shape[:k], scan.length, *y.shape[k:])
    graph.sizes.check_elements(shape)
    return graph.add(Stage("", (*own[:k], scan.step, *own[k:]), shape, stored(graph.body(y))))


def _kind(graph: Graph, value: Value) -> tuple[object, Shape]:
    return getattr(value, "dtype", None), tuple(map(graph.sizes.resolve, shape_of(value)))


def _spread(graph: Graph, literal: Value, like: Value) -> Value:
    """A literal with another value's type, and the shape that both broadcast to."""
    if isinstance(like, Tensor):
        literal = adopt(graph, literal, like.dtype)
    elif shape_of(like) or default_type(literal, like) is not default_type(literal):
        literal = adopt(graph, literal, default_type(literal, like))
    else:
        return literal
    shape = graph.sizes.broadcast([literal.shape, shape_of(like)])
    return replace(literal, shape=shape, body=graph.stretched(literal, shape))


def _following(graph: Graph, first: Tensor, follower: Value) -> Expr:
    """The next value of a carry, which must be like its first."""
    sizes = graph.sizes
    if isinstance(follower, LITERALS):
        follower = _spread(graph, follower, first)
    before, after = (f"{x.dtype}{sizes.show_shape(x.shape)}" for x in (first, follower))
    message = f"the carry of scan starts as {before}, but a step gives {after}"
    if first.dtype != follower.dtype or len(first.shape) != len(follower.shape):
        raise Error(message, hint="a number in init takes whatever shape and type the step gives")
    for a, b in zip(first.shape, follower.shape):
        sizes.unify(a, b, message)
    return stored(graph.body(follower))


def _enclose(graph: Graph, scan: Scan, names: list[str], inside: set[str]) -> None:
    """Puts in the scan those of the new stages that change from step to step. The others go before it."""
    stages = [graph.drafts[name].stage for name in names]
    count = -1
    while count < (count := len(inside)):
        nested = {stage.scans[0] for stage in stages if stage.scans and stage.name in inside}
        for stage in stages:
            moves = any(root.uses(scan.step) for root in stage.roots) or nested.intersection(stage.scans)
            if moves or any(node.attr in inside for node in stage.reads):
                inside.add(stage.name)
    extents = [extent for stage in stages for extent in stage.all_extents]
    if any(each.uses(scan.step) for each in (*extents, *graph.sizes.requirements)):
        raise Error("a shape cannot change from one step of scan to the next", hint="mask the elements with select()")
    for stage in stages:
        if stage.name in inside:
            _check_outside_compute(graph, "scan", *stage.roots)
            graph.drafts[stage.name] = draft = graph.drafts.pop(stage.name)
            draft.stage = replace(stage, scans=(scan, *stage.scans))


def _check_outside_compute(graph: Graph, name: str, *bodies: Expr) -> None:
    if graph.positions_in(*bodies):
        raise Error(f"{name} cannot depend on a position of compute()", hint="apply it to the whole tensor instead")
