"""What calls need to know about a program, as plain data that the cache can hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tdsl.api.arguments import Arguments
from tdsl.api.scalars import scalar_array
from tdsl.backends.sizes import Formulas
from tdsl.frontend.interface import Calling, TensorFeed
from tdsl.lowering.ir.types import DType

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program

Shape = tuple[int, ...]


class Port(NamedTuple):
    """A parameter or a result."""

    name: str
    dtype: DType
    rank: int
    has_short_last_axis: bool


class Elaboration(NamedTuple):
    """A function elaborated once. It serves every call of the same kind whose sizes and numbers suit it."""

    identity: str
    kind: tuple[Any, ...]
    examples: dict[str, Any]  # elaborating with these gives the program again
    calling: Calling
    parameters: tuple[Port, ...]
    results: tuple[Port, ...]
    sizes: dict[str, tuple[int, int]]  # the parameter and axis that each is read from
    formulas: Formulas  # the parameters' extents, the requirements, then the results' extents
    messages: tuple[str, ...]  # of the requirements
    volumes: Formulas  # the number of positions in each stage

    @staticmethod
    def of(
        identity: str, kind: tuple[Any, ...], examples: dict[str, Any], program: Program, calling: Calling
    ) -> Elaboration:
        from tdsl.lowering.ir.build import product
        from tdsl.lowering.ir.program import size_sources

        parameters, results = (
            tuple(Port(b.name, b.dtype, len(b.shape), b.has_short_last_axis) for b in buffers)
            for buffers in (program.inputs, program.results)
        )
        roots = [extent for buffer in program.inputs for extent in buffer.shape]
        roots += [requirement.test for requirement in program.requirements]
        roots += [extent for buffer in program.results for extent in buffer.shape]
        sizes = {size.attr: source for size, source in size_sources(program.inputs).items()}
        messages = tuple(requirement.message for requirement in program.requirements)
        extents = dict.fromkeys(tuple(stage.all_extents) for stage in program.stages)
        formulas, volumes = Formulas.of(roots), Formulas.of([product(each) for each in extents])
        return Elaboration(identity, kind, examples, calling, parameters, results, sizes, formulas, messages, volumes)

    def sizes_of(self, shapes: Sequence[Shape]) -> dict[str, int]:
        return {name: shapes[k][axis] for name, (k, axis) in self.sizes.items()}

    def inputs(self, arguments: Arguments) -> list[Any] | None:
        """An array for each parameter, or None if the call's numbers need another elaboration."""
        calling = self.calling
        numbers = calling.numbers(arguments.numbers) if arguments.numbers else []
        if numbers is None:
            return None
        rest = iter(numbers)
        return [
            arguments.arrays[feed.argument, feed.path]
            if isinstance(feed, TensorFeed)
            else scalar_array(next(rest), feed.dtype)
            for feed in calling.feeds
        ]

    def is_outgrown_by(self, arguments: Arguments) -> bool:
        """Whether a call that this elaboration serves would gain by another."""
        tests = self.calling.outgrown
        return bool(tests.roots) and any(tests(self.sizes_of([x.shape for x in self.inputs(arguments) or []])))

    def measure(self, arguments: Arguments) -> list[Shape] | str:
        """The results' shapes, or why this elaboration does not serve the call."""
        inputs = self.inputs(arguments)
        if inputs is None:
            return f"the numbers {arguments.numbers} do not fit the types that they meet"
        shapes = [array.shape for array in inputs]
        values = iter(self.formulas(self.sizes_of(shapes)))
        for parameter, shape in zip(self.parameters, shapes):
            if shape != (expected := tuple(next(values) for _ in shape)):
                return f"{parameter.name} must have shape {expected}, not {shape}"
        for message in self.messages:
            if not next(values):
                return message
        return [tuple(next(values) for _ in range(result.rank)) for result in self.results]
