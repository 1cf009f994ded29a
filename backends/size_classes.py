"""Which sizes of a call are worth compiling in as constants. It is plain data, so a cached start needs no IR."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import prod
from typing import TYPE_CHECKING, NamedTuple

from tdsl.backends.sizes import Formulas

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program

# From this many elements on, a loop fills its vectors well enough without knowing its extent.
LONG_EXTENT = 128

# A stage with this many times fewer steps than the largest is not worth a variant, however slow its steps are.
_NEGLIGIBLE = 64
_LARGEST_FACTOR = 8


class _Loop(NamedTuple):
    """An `inner_loops.Loop`, with one formula for each expression."""

    extent: Formulas
    strides: tuple[Formulas, ...]
    periods: tuple[Formulas, ...]
    reduces: bool


class SizeClasses(NamedTuple):
    stages: tuple[tuple[_Loop, ...], ...]  # each one's loops, from the innermost out
    resampled: tuple[tuple[str, int], ...]  # a size, and a constant length to which it is resampled
    group_widths: tuple[Formulas, ...]

    @staticmethod
    def of(program: Program) -> SizeClasses:
        from tdsl.lowering.analysis.inner_loops import Loop, group_widths, inner_loops, resampled_sizes

        def plain(loop: Loop) -> _Loop:
            strides, periods = (tuple(Formulas.of([x]) for x in part) for part in (loop.strides, loop.periods))
            return _Loop(Formulas.of([loop.extent]), strides, periods, loop.reduces)

        stages = dict.fromkeys(tuple(map(plain, loops)) for loops in inner_loops(program))
        widths = tuple(Formulas.of([width]) for width in group_widths(program))
        return SizeClasses(tuple(stages), tuple(resampled_sizes(program)), widths)

    def short_sizes(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Of a call's sizes, those that are short and decide an inner loop, or are resampled by a whole factor."""
        # A contraction of one row lists a loop of 0.
        steps = [prod(max(loop.extent(sizes)[0], 1) for loop in loops) for loops in self.stages]
        busy = [loops for loops, count in zip(self.stages, steps) if count * _NEGLIGIBLE >= max(steps)]
        names = {name for name, length in self.resampled if _is_whole_factor(sizes[name], length)}
        names.update(name for width in self.group_widths if width(sizes)[0] < LONG_EXTENT for name in width.names)
        for formula in (formula for loops in busy for formula in _short_formulas(loops, sizes)):
            if all(0 < sizes[name] < LONG_EXTENT for name in formula.names):
                names.update(formula.names)
        return {name: value for name, value in sizes.items() if name in names}


def _is_whole_factor(a: int, b: int) -> bool:
    return any(max(a, b) == factor * min(a, b) for factor in range(1, _LARGEST_FACTOR + 1))


def _short_formulas(loops: tuple[_Loop, ...], sizes: Mapping[str, int]) -> Iterator[Formulas]:
    """Goes outwards until the loops make a long run between them. A reduction's extent matters wherever it is."""

    def is_short(formula: Formulas, times: int = 1) -> bool:
        return abs(formula(sizes)[0]) * times < LONG_EXTENT

    yield from (loop.extent for loop in loops if loop.reduces and is_short(loop.extent))
    inside = 1
    for loop in loops:
        yield from filter(is_short, loop.strides)
        yield from (period for period in loop.periods if is_short(period, inside))
        if not is_short(loop.extent, inside):
            return
        yield loop.extent
        inside *= loop.extent(sizes)[0]
