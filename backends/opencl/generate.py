"""A vector-stage kernel as OpenCL C, with all that the host needs to launch it."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from math import inf
from typing import Any, NamedTuple

from tdsl.backends.opencl.arguments import Arguments
from tdsl.backends.opencl.body import Body
from tdsl.backends.opencl.legalize import legalizer
from tdsl.backends.opencl.manifest import Entrance, IndexRanges, Manifest
from tdsl.backends.opencl.names import Names, Place
from tdsl.backends.opencl.nodes import limits_of
from tdsl.backends.opencl.operations import Value, memory_type
from tdsl.backends.opencl.pairs import in_words
from tdsl.backends.sizes import Formulas
from tdsl.lowering.analysis.ranges import range_of
from tdsl.lowering.graph.arena import plan_arena
from tdsl.lowering.graph.constants import ConstantBlock
from tdsl.lowering.ir import labels, loops
from tdsl.lowering.ir.expr import Expr, const, read, size, var, walk
from tdsl.lowering.ir.program import Buffer, Program, Scan, Stage, size_sources
from tdsl.lowering.ir.types import F64, INDEX, integer
from tdsl.lowering.pipeline import Lowered

_SPACES = {"call": "global", "group": "local", "item": "private"}
_RING_OPS = ("const", "add", "sub", "mul", "neg")


class Function(NamedTuple):
    """One launch of a `__kernel`."""

    text: str  # empty if an earlier launch has the same kernel
    entrance: Entrance
    groups: Expr
    numbers: tuple[Expr, ...]  # its arguments that the host works out from sizes and strides
    divisors: tuple[Expr, ...]
    scans: tuple[Scan, ...]  # its first numbers are their lengths, in place of which each launch gets their steps


def generate(lowered: Lowered, argument_bytes: float = inf) -> Manifest:
    kernel, functions = lowered.kernel, functions_of(lowered, Names().fresh(lowered.kernel.name), argument_bytes)
    sizes = tuple((extent.attr, *source) for extent, source in size_sources(kernel.inputs).items())
    strides = tuple(
        (stride.attr, position, axis)
        for position, buffer in enumerate((*kernel.inputs, *kernel.results))
        for axis, stride in enumerate(buffer.strides)
        if stride.op == "var"
    )
    slots = plan_arena(kernel)
    slot_of = {name: k for k, slot in enumerate(slots) for name in slot.names}
    scratch = Formulas.of([slot.size for slot in slots]), tuple(slot_of[memory.name] for memory in scratch_of(kernel))
    source = "\n".join([prelude(), *(function.text for function in functions if function.text)])
    offsets = ConstantBlock().offsets_of(kernel.constants)
    constants = tuple((offset, offset + len(each.values or b"")) for offset, each in zip(offsets, kernel.constants))
    return Manifest(source, sizes, strides, *scratch, tuple(function.entrance for function in functions), constants)


def prelude() -> str:
    return files(__package__).joinpath("prelude.cl").read_text(encoding="utf-8")


def copy_program(itemsize: int, rank: int) -> Program:
    """Copies a dense array to one with any strides."""
    dtype = integer(8 * itemsize, False)
    shape, axes = tuple(size(f"n{k}") for k in range(rank)), tuple(var(f"i{k}") for k in range(rank))
    stage = Stage("to", axes, shape, read("from", dtype, axes))
    source, destination = Buffer("from", dtype, shape), Buffer("to", dtype, shape).laid_out("strided")
    return Program("copy", (source,), (destination,), (stage,))


def uses_f64(kernel: loops.LoopProgram) -> bool:
    return any(node.dtype is F64 for node in walk(*loops.expressions(*kernel.passes)))


def scratch_of(kernel: loops.LoopProgram) -> list[loops.Memory]:
    return [memory for memory in kernel.memories if memory.scope == "call"]


def operands_of(kernel: loops.LoopProgram) -> list[Buffer | loops.Memory]:
    """All that lies in global memory, as launches number it."""
    return [*kernel.inputs, *kernel.results, *kernel.constants, *scratch_of(kernel)]


def functions_of(lowered: Lowered, prefix: str, argument_bytes: float = inf) -> list[Function]:
    legalize = legalizer()
    with labels.recording(dict(lowered.labels)):
        launches = [loops.transform(each, expr=legalize, node=in_words) for each in lowered.kernel.passes]
        kernels = [
            _function(lowered.kernel, each, lowered.kernel.scans_around(k), f"{prefix}pass{k}", argument_bytes)
            for k, each in enumerate(launches)
            if isinstance(each, loops.Launch)
        ]
    names = [operand.name for operand in operands_of(lowered.kernel)]
    positions, functions = {name: k for k, name in enumerate(names)}, []
    for call in lowered.kernel.sequence:
        function = kernels[call.kernel]
        buffers = tuple(positions[call.memory_for(names[k])] for k in function.entrance.buffers)
        functions.append(function._replace(entrance=function.entrance._replace(buffers=buffers)))
        kernels[call.kernel] = function._replace(text="")
    return functions


def _function(
    kernel: loops.LoopProgram, launch: loops.Launch, scans: tuple[Scan, ...], title: str, argument_bytes: float
) -> Function:
    (group,), (item,), (groups,), (group_size,) = launch.group, launch.item, launch.group_counts, launch.group_shape
    names, used = Names(), loops.memories_in(launch)
    pointers, opening, memories, positions = {}, [], {}, []
    parameters = {buffer.name for buffer in kernel.parameters}
    for position, buffer in enumerate(operands_of(kernel)):
        if buffer.name in used:
            name = names.fresh(buffer.name)
            qualifier = "const " * (buffer.name in parameters)
            pointers[f"{name}origin"] = f"{qualifier}__global {memory_type(buffer.dtype)} *{name}"
            memories[buffer.name] = Place(name, "global", f"{name}origin")
            positions.append(position)
    for memory in kernel.memories:
        if memory.name in used and memory.scope != "call":
            name, space, _ = memories[memory.name] = Place(names.fresh(memory.name), _SPACES[memory.scope])
            aligned = " __attribute__((aligned(16)))" * (space == "local")
            opening.append(f"__{space} {memory_type(memory.dtype)} {name}[{memory.size.attr}]{aligned};")

    for_loops = [node for node in loops.descendants(launch) if isinstance(node, loops.For)]
    steps = tuple(scan.step for scan in scans)
    varying = (group, item, *steps, *(loop.variable for loop in for_loops))
    uniform, divisors = _from_the_host(launch, {variable.attr for variable in varying})
    numbers = (*steps, *uniform)
    known = {node: Value(names.fresh("n" if node.args else node.attr), "INDEX") for node in (*numbers, group, item)}
    reciprocals = {divisor: names.fresh("reciprocal") for divisor in divisors}
    opening.append(f"const INDEX {known[group].text} = get_group_id(0), {known[item].text} = get_local_id(0);")
    body = Body(names, known, memories, reciprocals)
    body.block(launch.body)

    arguments = Arguments(pointers, [known[node].text for node in numbers], list(reciprocals.values()))
    takes_table = arguments.size > argument_bytes
    signature = arguments.with_table() if takes_table else arguments.one_by_one()
    opening += arguments.from_table() if takes_table else []
    heading = f"__attribute__((reqd_work_group_size({group_size}, 1, 1)))\n__kernel void {title}(\n    {signature})\n{{"
    text = "\n".join([heading, *(f"    {line}" for line in opening), *body.lines, "}\n"])
    limits = {group: [groups], item: [const(group_size)]} | {scan.step: [scan.length] for scan in scans}
    numbers = (*(scan.length for scan in scans), *uniform)
    for loop in for_loops:
        limits.setdefault(loop.variable, []).append(loop.stop)
    indices = _index_ranges([*body.indices, *numbers], [groups, *numbers], limits)
    formulas = Formulas.of([groups, *numbers, *divisors])
    step_names = tuple(step.attr for step in steps)
    entrance = Entrance(title, group_size, tuple(positions), len(numbers), formulas, indices, takes_table, step_names)
    return Function(text, entrance, groups, numbers, divisors, scans)


def _from_the_host(launch: loops.Launch, own: set[str]) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
    """The indices that are the same for all items and take more than sums and products, and the divisors."""

    def is_uniform(node: Expr) -> bool:
        return node.dtype is INDEX and node.lanes == 1 and not node.reads_memory and not node.free & own

    def is_number(node: Expr) -> bool:
        return is_uniform(node) and node.op not in _RING_OPS

    nodes = list(walk(*loops.expressions(*launch.body), operands=lambda node: () if is_number(node) else node.args))
    divisors = [node.args[1] for node in nodes if node.op in ("floordiv", "mod") and not is_number(node)]
    divisors = [node.args[0] if node.op == "splat" else node for node in divisors]
    return tuple(filter(is_number, nodes)), tuple(
        dict.fromkeys(d for d in divisors if is_uniform(d) and not d.is_const)
    )


def _index_ranges(indices: list[Expr], formulas: list[Expr], limits: dict[Expr, list[Expr]]) -> IndexRanges:
    """The host knows the values of `formulas`, and each variable runs from 0 to one of its limits."""
    given = {formula: k for k, formula in reversed(list(enumerate(formulas)))}

    @cache
    def operands(node: Expr) -> Sequence[Expr]:
        if node in given or node.op in ("cast", "popcount"):
            return ()
        return limits.get(node) or limits_of(node) or [arg for arg in node.args if arg.dtype is INDEX]

    at: dict[Expr, int] = {}
    steps: list[tuple[str, Any, tuple[int, ...]]] = []
    for node in walk(*indices, operands=operands):
        args = tuple(at[arg] for arg in operands(node))
        if node in given:
            steps.append(("given", given[node], ()))
        elif not args:
            steps.append(("within", (0, 64) if node.op == "popcount" else range_of(node), ()))
        elif node in limits:
            steps.append(("within", (0,), args))
        else:
            is_choice = node.op in ("select", "when", "splat") or limits_of(node)
            steps.append(("within", (), args) if is_choice else (node.op, None, args))
        at[node] = len(at)
    return IndexRanges(tuple(steps))
