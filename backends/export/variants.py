"""Which kernels of a function are worth exporting. Each costs code, so one is kept only if its loops are better."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tdsl.backends.size_classes import SizeClasses
from tdsl.lowering.analysis.cost import TYPICAL_SIZE, typical_count
from tdsl.lowering.analysis.inner_loops import fused, inner_loops
from tdsl.lowering.ir import index
from tdsl.lowering.ir.build import FALSE
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.layout import named_layout
from tdsl.lowering.ir.program import Buffer, Program, size_sources
from tdsl.lowering.tensor.in_place import aliasing
from tdsl.lowering.tensor.specialize import with_sizes

_COMMON_LENGTHS = (1, 2, 3, 4)
_MOST_SIZES_COVERED = 2
_LEAST_SHARE = 0.25  # of the work that is on the caller's arrays, for which their layouts get kernels of their own
_GENERAL = "for rows at any distance"

Cover = Mapping[str, Sequence[int]]  # the lengths that get kernels of their own, by the name of the size


class Variant(NamedTuple):
    purpose: str
    program: Program
    alias: int = 0  # 0, or the number of the alias that it is made for
    is_small: bool = False  # then it is not unrolled, which would make its code two or three times as long

    @property
    def packed(self) -> list[int]:
        return [packed_count(buffer) for buffer in (*self.program.inputs, *self.program.results)]


class Alias(NamedTuple):
    """A result that may be the very same memory as a parameter, by their positions among all the tensors."""

    result: int
    parameter: int
    number: int  # 0 unless it takes a variant of its own


def packed_count(buffer: Buffer) -> int:
    """How many of its last axes have no gaps."""
    return sum(stride.op != "var" for stride in buffer.strides)


def _laid_out(program: Program, more_axes: int) -> Program:
    """Each tensor has no gaps within a row, nor within this many axes more. Its other strides are free."""

    def one(buffer: Buffer) -> Buffer:
        rank = len(buffer.shape)
        free = max(0, rank - packed_count(buffer.laid_out("pitched")) - more_axes)
        return buffer.laid_out((None,) * free + named_layout("dense", rank)[free:])

    inputs, results = (tuple(map(one, buffers)) for buffers in (program.inputs, program.results))
    return replace(program, parameters=(*inputs, *program.constants), results=results, in_place=())


def _dense(program: Program) -> Program:
    return _laid_out(program, max(len(buffer.shape) for buffer in (*program.inputs, *program.results)))


def aliases_of(program: Program) -> list[Alias]:
    buffers = (*program.inputs, *program.results)
    at = {buffer.name: k for k, buffer in enumerate(buffers)}
    pairs = aliasing(_dense(program)).items()
    return [
        Alias(at[result], at[parameter], number if verdict == "variant" else 0)
        for number, ((result, parameter), verdict) in enumerate(pairs, 1)
    ]


def _in_place_variants(program: Program, aliases: Sequence[Alias]) -> Iterator[Variant]:
    names = [buffer.name for buffer in (*program.inputs, *program.results)]
    program = replace(program, schedule=replace(program.schedule, store=(), keep=()))  # it must be one pass
    for result, parameter, number in aliases:
        if number:
            in_place = replace(_laid_out(program, 0), in_place=((names[result], names[parameter]),))
            yield Variant(f"in place on {names[parameter]}", in_place, number)


def gpu_variants(program: Program, aliases: Sequence[Alias]) -> list[Variant]:
    """Best first."""
    usual, general = Variant("for dense tensors", _dense(program)), Variant(_GENERAL, _laid_out(program, 0))
    if _is_mostly_inside(program):
        usual = general
    return [usual, *[general] * (general.packed != usual.packed), *_in_place_variants(program, aliases)]


def cpu_variants(program: Program, aliases: Sequence[Alias], cover: Cover | None, small: bool) -> list[Variant]:
    """Best first. With `small`, only those that are needed or asked for."""
    needs_one = small or _is_mostly_inside(program)
    layouts = [Variant(_GENERAL, _laid_out(program, 0))] if needs_one else _layout_variants(program)
    lengths = _short_variants(program, (cover or {}) if needs_one else cover)
    variants = [*lengths, *layouts, *_in_place_variants(program, aliases)]
    return [variant._replace(is_small=variant.is_small or small) for variant in variants]


def _is_mostly_inside(program: Program) -> bool:
    """Whether little of its work is on the caller's arrays, as in a network. A second copy would then gain little."""
    arrays = {buffer.name for buffer in (*program.inputs, *program.results)}
    work = {stage: typical_count(stage.extents) for stage in program.stages}
    outside = (stage for stage in work if not arrays.isdisjoint([stage.name, *(node.attr for node in stage.reads)]))
    has_layers = sum(stage.contracts for stage in work) > 1
    return has_layers and sum(map(work.__getitem__, outside)) < _LEAST_SHARE * sum(work.values())


def _layout_variants(program: Program) -> list[Variant]:
    """Best first. The last is for rows at any distance, and serves every call."""
    kept = [Variant(_GENERAL, _laid_out(program, 0))]
    joined, whole = _laid_out(program, 1), _dense(program)
    if joined != whole and _loop_count(joined) < _loop_count(kept[0].program):
        kept = [Variant("for rows that join up", joined), kept[0]._replace(is_small=True)]
    if _loop_count(whole) < _loop_count(kept[0].program) or _gathers_bytes(kept[0].program):
        kept.insert(0, Variant("for dense tensors", whole))
    return kept


def _gathers_bytes(program: Program) -> bool:
    """A pixel's bytes are gathered as one word only from a dense tensor, whose end is known."""
    with_gaps = {each.name for each in program.inputs if each.dtype.itemsize == 1 and not each.is_dense}
    reads = (node for stage in fused(program).stages for node in stage.reads if node.attr in with_gaps)
    return any(node.op == "cast" for read in reads for node in walk(*read.args))


def _loop_count(program: Program) -> int:
    """Axes with no gap between them make one loop, and a reshape of them needs no division."""
    return sum(1 + len(loop.periods) for loops in inner_loops(program) for loop in loops)


def _short_variants(program: Program, cover: Cover | None) -> Iterator[Variant]:
    """With no `cover`, the common lengths of the sizes that are likely to be short and to decide an inner loop."""
    sizes = {size.attr for size in size_sources(program.inputs)}
    for name, lengths in (dict.fromkeys(_likely_short(program), _COMMON_LENGTHS) if cover is None else cover).items():
        for length in lengths if name in sizes else ():
            fixed = with_sizes(program, {name: length})
            if all(requirement.test is not FALSE for requirement in fixed.requirements):
                yield Variant(f"for {name} = {length}", _laid_out(fixed, 0), is_small=True)


def _likely_short(program: Program) -> list[str]:
    """The last axes of parameters, such as channels, but not of a lone vector and not the width of an image."""
    names = [size.attr for size in size_sources(program.inputs)]
    last_axes = dict.fromkeys(buffer.shape[-1] for buffer in program.inputs if buffer.shape)
    candidates = [size for size in last_axes if size.op == "size" and not _is_spatial(size, program)]
    if not candidates or len(names) < 2:
        return []
    classes = SizeClasses.of(_dense(program))
    probes = {size.attr: dict.fromkeys(names, TYPICAL_SIZE) | {size.attr: max(_COMMON_LENGTHS)} for size in candidates}
    return [name for name, probe in probes.items() if name in classes.short_sizes(probe)][:_MOST_SIZES_COVERED]


def _is_spatial(size: Expr, program: Program) -> bool:
    """Whether it counts pixels, which have channels, or the program pads, crops or halves along it."""
    buffers = (*program.inputs, *program.results)
    if any(len(buffer.shape) > 2 and buffer.has_short_last_axis and buffer.shape[-2] is size for buffer in buffers):
        return True
    extents = {extent for stage in program.stages for extent in stage.shape if extent.free == size.free}
    return any(not ((line := index.linear(extent, size)) and line[1].equals(0)) for extent in extents)
