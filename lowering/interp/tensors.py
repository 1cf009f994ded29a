"""Runs a tensor-stage program, a whole stage at a time."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from tdsl.lowering.errors import Error
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.ops import (
    SEQUENTIAL_OPS,
    Array,
    contract,
    evaluate,
    identity,
    multiply_add,
    reduce_in_pairs,
    scatter_in_order,
)
from tdsl.lowering.ir.program import Buffer, Program, Requirement, Scan, Scatter, Stage, by_scan, size_sources
from tdsl.lowering.ir.types import DType


def value_of(root: Expr, variables: Mapping[str, Array | int], tensors: Mapping[str, Array] | None = None) -> Array:
    """An expression's value. Variables may be arrays, which broadcast."""
    nodes = list(walk(root, operands=_operands))
    uses_left = Counter(arg for node in nodes for arg in _operands(node))
    values: dict[Expr, Array] = {}
    for node in nodes:
        args = [values[arg] for arg in _operands(node)]
        if node.op == "reduce" and node.attr in SEQUENTIAL_OPS:
            nothing = np.asarray(identity(node.attr, node.dtype), node.dtype.numpy)
            values[node] = in_sequence(node, nothing, variables, lambda part, known: value_of(part, known, tensors))
        elif node.op == "reduce":
            values[node] = _reduce(node, args[0], variables, tensors)
        elif node.op == "read":
            values[node] = _read((tensors or {})[node.attr], args)
        elif args:
            values[node] = evaluate(node.op, node.dtype, *args)
        else:
            values[node] = np.asarray(node.attr if node.is_const else variables[node.attr], node.dtype.numpy)
        for arg in _operands(node):
            uses_left[arg] -= 1
            if not uses_left[arg]:
                del values[arg]
    return values[root]


def _operands(node: Expr) -> tuple[Expr, ...]:
    return node.args[2:] if node.op == "reduce" else node.args


def in_sequence(node: Expr, total: Array, variables: Mapping[str, Any], value: Callable[[Expr, Any], Array]) -> Array:
    """The total after the terms of a reduction of `SEQUENTIAL_OPS`, whose extent may vary."""
    term, axis, _ = node.args
    extent = value(node.args[2], variables)
    for position in range(extent.max(initial=0)):
        known = {**variables, axis.attr: position}
        if node.attr == "in_turn":
            following = evaluate("add", node.dtype, total, value(term, known))
        elif term.op == "product":
            following = multiply_add(value(term.args[0], known), value(term.args[1], known), total)
        else:
            following = in_sequence(term, total, known, value)
        total = np.where(position < extent, following, total)
    return total


def _reduce(
    node: Expr, extent: Array, variables: Mapping[str, Array | int], tensors: Mapping[str, Array] | None
) -> Array:
    """The reduced axis becomes the last of every array. Where the extent varies, identities fill the shorter ones."""
    term, axis, _ = node.args
    positions = np.arange(extent.max(initial=0))
    inner = {name: np.asarray(value)[..., None] for name, value in variables.items()} | {axis.attr: positions}
    nothing = np.asarray(identity(node.attr, node.dtype), node.dtype.numpy)
    terms = np.where(positions < extent[..., None], value_of(term, inner, tensors), nothing)
    return reduce_in_pairs(node.attr, node.dtype, terms)


def _read(tensor: Array, indices: list[Array]) -> Array:
    # Both sides of a `when` are evaluated here, and the one not chosen may be out of bounds.
    if tensor.size == 0:
        return np.zeros((), tensor.dtype)
    return np.asarray(tensor[tuple(np.clip(i, 0, extent - 1) for i, extent in zip(indices, tensor.shape))])


def shape_of(shape: Sequence[Expr], sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(int(value_of(extent, sizes)) for extent in shape)


def bind_sizes(
    parameters: tuple[Buffer, ...], requirements: Sequence[Requirement], arrays: Sequence[Array]
) -> dict[str, int]:
    """The value of each size, or an `Error` if the arrays do not suit the program."""
    if len(arrays) != len(parameters):
        raise Error(f"expected {len(parameters)} arguments, got {len(arrays)}")
    for parameter, array in zip(parameters, arrays):
        if (array.dtype, array.ndim) != (parameter.dtype.numpy, len(parameter.shape)):
            expected = f"{parameter.dtype} of rank {len(parameter.shape)}"
            raise Error(f"{parameter.name} must be {expected}, not {array.dtype} of rank {array.ndim}")
    sizes = {size.attr: arrays[position].shape[axis] for size, (position, axis) in size_sources(parameters).items()}
    for parameter, array in zip(parameters, arrays):
        if array.shape != (shape := shape_of(parameter.shape, sizes)):
            raise Error(f"{parameter.name} must have shape {shape}, not {array.shape}")
    for requirement in requirements:
        if not value_of(requirement.test, sizes):
            raise Error(requirement.message)
    return sizes


def run_program(program: Program, arrays: Sequence[Array]) -> list[Array]:
    """The results for one array per input."""
    sizes = bind_sizes(program.inputs, program.requirements, arrays)
    tensors = {parameter.name: array for parameter, array in zip(program.inputs, arrays)}
    tensors |= {constant.name: constant.array for constant in program.constants}
    tensors |= {result: tensors[parameter].copy() for result, parameter in program.in_place}
    run_stages(program.stages, sizes, tensors)
    return [np.array(tensors[result.name], order="C") for result in program.results]


def run_stages(stages: Sequence[Stage], sizes: dict[str, int], tensors: dict[str, Array], depth: int = 0) -> None:
    """Adds their values to `tensors`. They lie within `depth` scans, whose steps are among the `sizes`."""
    for scan, run in by_scan(stages, depth):
        if scan:
            _run_scan(scan, run, sizes, tensors, depth + 1)
            continue
        for stage in run:
            values = run_stage(stage, sizes, tensors)
            if stage.origin is None:
                tensors[stage.name] = values
            else:
                box = tuple(slice(start, start + n) for start, n in zip(shape_of(stage.origin, sizes), values.shape))
                tensors[stage.name][box] = values


def _run_scan(scan: Scan, stages: list[Stage], sizes: dict[str, int], tensors: dict[str, Array], depth: int) -> None:
    own = [stage for stage in stages if len(stage.scans) == depth]
    followers = [stage.with_body(stage.following) for stage in own if stage.following]
    stacks = [(stage, stage.axes.index(scan.step)) for stage in own if stage.is_stack]
    slices = [replace(s, axes=s.axes[:k] + s.axes[k + 1 :], shape=s.shape[:k] + s.shape[k + 1 :]) for s, k in stacks]
    tensors |= {stage.name: run_stage(stage, sizes, tensors) for stage in own if stage.following}
    tensors |= {stage.name: np.empty(shape_of(stage.shape, sizes), stage.dtype.numpy) for stage, _ in stacks}
    step = [stage for stage in stages if len(stage.scans) > depth or not (stage.following or stage.is_stack)]
    for position in range(int(value_of(scan.length, sizes)))[:: -1 if scan.reverse else 1]:
        known = sizes | {scan.step.attr: position}
        run_stages(step, known, tensors, depth)
        for stage, (_, axis) in zip(slices, stacks):
            tensors[stage.name][(slice(None),) * axis + (position,)] = run_stage(stage, known, tensors)
        tensors |= {stage.name: run_stage(stage, known, tensors) for stage in followers}


def _scattered(
    values: Array, dtype: DType, scatter: Scatter, sizes: dict[str, int], tensors: dict[str, Array]
) -> Array:
    *position, updates = (
        run_stage(Stage("", scatter.axes, scatter.shape, root), sizes, tensors).ravel()
        for root in (*scatter.position, scatter.update)
    )
    is_inside, places = np.ones(len(updates), bool), np.zeros(len(updates), np.int64)
    for index, extent in zip(position, values.shape):
        is_inside &= (index >= 0) & (index < extent)
        places = places * extent + np.where(is_inside, index, 0)
    flat = scatter_in_order(scatter.op, dtype, values.ravel(), places[is_inside], updates[is_inside])
    return flat.reshape(values.shape)


def run_stage(stage: Stage, sizes: dict[str, int], tensors: dict[str, Array]) -> Array:
    extents = stage.extents
    shape = shape_of(list(extents.values()), sizes)
    axes = {axis.attr: positions for axis, positions in zip(extents, np.indices(shape, np.int64, sparse=True))}
    if stage.reduction and stage.reduction.op == "dot":
        a, b = (_terms(value_of(each, {**sizes, **axes}, tensors), shape, len(stage.axes)) for each in stage.body.args)
        return np.broadcast_to(contract(a, b), shape[: len(stage.axes)])
    values = np.broadcast_to(value_of(stage.body, {**sizes, **axes}, tensors), shape)
    if stage.scatter:
        return _scattered(values, stage.dtype, stage.scatter, sizes, tensors)
    return reduce_in_pairs(stage.reduction.op, stage.dtype, values) if stage.reduction else values


def _terms(operand: Array, shape: tuple[int, ...], rank: int) -> Array:
    """With the summed axes as one, and still not repeated along the others."""
    kept = np.broadcast_shapes(operand.shape, (1,) * len(shape))[:rank]
    return np.broadcast_to(operand, kept + shape[rank:]).reshape(*kept, prod(shape[rank:]))
