"""Which window of its inputs a program needs to compute one piece of its results, along one size.

The window comes from following the program's reads backwards. It is then proved: every index and every test on an
index is evaluated both for the whole arrays and for the window, and must come out the same. So there are no seams.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from tdsl.backends.sizes import Formulas
from tdsl.lowering.interp.tensors import value_of
from tdsl.lowering.ir import index
from tdsl.lowering.ir.expr import Expr, walk
from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.types import INDEX

Range = tuple[int, int]

# A program that strides, or that treats odd and even positions differently, needs windows that start on a multiple.
_ALIGNMENTS = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
# One that refuses short inputs needs more than it reads.
_MARGINS = (0, 16, 1024)
_MAX_TAPS = 4096


class CannotSplit(Exception):
    """With the reason, worded to follow "because"."""


class Split:
    """A program along one size. `others` are the sizes that are split too; `sizes` has every size's whole value."""

    def __init__(self, program: Program, size: str, others: frozenset[str], sizes: Mapping[str, int]) -> None:
        self.program, self.size, self.sizes, self.whole = program, size, dict(sizes), sizes[size]
        self.axes: dict[str, int] = {}  # of each tensor, the axis that follows the size
        self._extents: dict[str, Formulas] = {}
        tensors: list[Buffer | Stage] = [*program.parameters, *program.stages]
        for tensor in tensors:
            following = [k for k, extent in enumerate(tensor.shape) if size in extent.free]
            for axis in following:
                extent = tensor.shape[axis]
                if len(following) > 1 or extent.free & others:
                    raise CannotSplit("it is merged with, or tied to, another axis")
                self.axes[tensor.name], self._extents[tensor.name] = axis, Formulas.of([extent])
        if any(size in scan.length.free for stage in program.stages for scan in stage.scans):
            raise CannotSplit("a scan goes along it")
        for stage in (stage for stage in program.stages if stage.scatter):
            sizes_used = (extent.free for extent in (*stage.shape, *stage.all_extents, *stage.roots))
            if any(size in names for names in sizes_used) or any(node.attr in self.axes for node in stage.reads):
                raise CannotSplit("a scatter goes over it")
        self._in_scans = {stage.name for stage in program.stages if stage.scans}
        reductions = [stage.reduction for stage in program.stages if stage.reduction]
        if any(size in extent.free for each in reductions for extent in each.extents.values()):
            raise CannotSplit("it is reduced")
        if any(result.name not in self.axes for result in program.results):
            raise CannotSplit("a result has no axis that follows it")
        self._requirements = Formulas.of([r.test for r in program.requirements if size in r.test.free])
        self._uses = {stage.name: list(self._find_uses(stage, others)) for stage in program.stages}

    def extent(self, name: str, size: int) -> int:
        return self._extents[name]({**self.sizes, self.size: size})[0]

    def offset(self, name: str, start: int) -> int:
        """Where a tensor's part starts, in a window that starts here."""
        return self.extent(name, self.whole) - self.extent(name, self.whole - start)

    def part(self, name: str, window: Range) -> Range:
        offset = self.offset(name, window[0])
        return offset, offset + self.extent(name, window[1] - window[0])

    def cores(self, piece: Range) -> dict[str, Range]:
        """The range of each result that belongs to this range of the size."""

        def position(name: str, cut: int) -> int:
            extent = self.extent(name, self.whole)
            return extent if cut == self.whole else min(self.offset(name, cut), extent)

        return {r.name: (position(r.name, piece[0]), position(r.name, piece[1])) for r in self.program.results}

    def window(self, piece: Range) -> Range:
        """The range of the size, around this piece, from which its cores can be computed."""
        needs, whole = self._needs(self.cores(piece)), self.whole

        def starts_late(start: int) -> bool:
            return any(self.offset(name, start) > low for name, (low, _) in needs.items())

        def covers(start: int, stop: int) -> bool:
            return all(self.part(name, (start, stop))[1] >= high for name, (_, high) in needs.items())

        latest = bisect_right(range(piece[0] + 1), False, key=starts_late) - 1
        for margin, alignment in product(_MARGINS, _ALIGNMENTS):
            start = max(latest - margin, 0) // alignment * alignment
            stop = piece[1] + bisect_left(range(piece[1], whole), True, key=partial(covers, start))
            window = start, whole - max(whole - stop - margin, 0) // alignment * alignment
            if not starts_late(start) and covers(*window) and self._is_exact(needs, window):
                return window
        raise CannotSplit("the result depends on the position along it, on its length, or on far parts of it")

    def _find_uses(self, stage: Stage, others: frozenset[str]) -> Iterator[tuple[Expr, str | None]]:
        """Each index along the size, with the tensor that it reads, and each other value made from such indices."""
        ours = {self.size, *(axis.attr for axis, extent in stage.extents.items() if self.size in extent.free)}
        theirs = others | {axis.attr for axis, extent in stage.extents.items() if extent.free & others}

        def is_on_indices(node: Expr) -> bool:
            return not node.reads_memory and INDEX in (node.dtype, *(arg.dtype for arg in node.args[:1]))

        def operands(node: Expr) -> list[Expr]:
            skipped = self.axes.get(node.attr) if node.op == "read" else None
            return [] if is_on_indices(node) else [arg for k, arg in enumerate(node.args) if k != skipped]

        for node in walk(*stage.roots, operands=operands):
            if node.op == "read" and node.attr in self.axes:
                value, name = node.args[self.axes[node.attr]], node.attr
            elif is_on_indices(node) and node.free & ours:
                value, name = node, None
            else:
                continue
            if value.reads_memory:
                raise CannotSplit("it is indexed by computed values")
            is_moved = stage.scans and name in self._in_scans and value not in stage.axes
            if is_moved or value.uses_any(scan.step for scan in stage.scans):
                raise CannotSplit("the steps of a scan move along it")
            if value.free & theirs:
                raise CannotSplit("its indices are mixed with those of another chunked axis")
            yield value, name

    def _positions(self, stage: Stage, value: Expr, needed: Range | None) -> dict[str, Any]:
        """A grid over the variables that a value uses. The two ends stand for all of a straight line."""
        ranges = {}
        for axis, extent in stage.extents.items():
            if value.uses(axis):
                low, high = needed if needed and self.size in extent.free else (0, int(value_of(extent, self.sizes)))
                ranges[axis.attr] = [low, high - 1] if low < high and index.linear(value, axis) else range(low, high)
        lengths = sorted(map(len, ranges.values()))
        if prod(lengths[:-1]) > _MAX_TAPS:
            raise CannotSplit("its indices are mixed with those of another long axis")
        arrays = [np.arange(r.start, r.stop) if isinstance(r, range) else np.array(r) for r in ranges.values()]
        return dict(zip(ranges, np.ix_(*arrays)))

    def _needed_stages(self, needs: Mapping[str, Range]) -> Iterator[Stage]:
        return (stage for stage in reversed(self.program.stages) if stage.name in needs or stage.name not in self.axes)

    def _needs(self, wanted: Mapping[str, Range]) -> dict[str, Range]:
        needs = dict(wanted)
        for stage in self._needed_stages(needs):
            for value, name in self._uses[stage.name]:
                if name:
                    at = value_of(value, self.sizes | self._positions(stage, value, needs.get(stage.name)))
                    # An index outside the tensor belongs to a read that a test skips.
                    low, high = (max(int(at.min()), 0), int(at.max()) + 1) if at.size else (0, 0)
                    if low < (high := min(high, self.extent(name, self.whole))):
                        before = needs.get(name, (low, high))
                        needs[name] = min(low, before[0]), max(high, before[1])
        return self._needs(needs) if self._in_scans and needs != wanted else needs  # a carry reads later stages

    def _is_exact(self, needs: Mapping[str, Range], window: Range) -> bool:
        local_sizes = self.sizes | {self.size: window[1] - window[0]}
        if not all(self._requirements(local_sizes)):
            return False
        for stage in self._needed_stages(needs):
            for value, name in self._uses[stage.name]:
                whole = self._positions(stage, value, needs.get(stage.name))
                local = dict(whole)
                if stage.name in self.axes and (axis := stage.axes[self.axes[stage.name]].attr) in whole:
                    local[axis] = whole[axis] - self.offset(stage.name, window[0])
                found = value_of(value, local_sizes | local)
                if np.any(
                    (found + self.offset(name, window[0]) if name else found) != value_of(value, self.sizes | whole)
                ):
                    return False
        return True
