"""The same program for fewer calls: some of its sizes, or its arrays' strides, become known."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tdsl.lowering.ir.build import TRUE
from tdsl.lowering.ir.expr import const, size
from tdsl.lowering.ir.layout import Layout
from tdsl.lowering.ir.program import Buffer, Program
from tdsl.lowering.ir.rewrite import substitution


def with_sizes(program: Program, sizes: Mapping[str, int]) -> Program:
    """With `C = 3`, `y[i, c] in [N, C] = x[i, C - 1 - c]` becomes `y[i, c] in [N, 3] = x[i, 2 - c]`."""
    if not sizes:
        return program
    fixed = substitution({size(name): const(value) for name, value in sizes.items()})

    def resized(buffer: Buffer) -> Buffer:
        return replace(buffer, shape=tuple(map(fixed, buffer.shape)), layout=tuple(map(fixed, buffer.layout)))

    requirements = (replace(each, test=fixed(each.test)) for each in program.requirements)
    return replace(
        program,
        parameters=tuple(map(resized, program.parameters)),
        results=tuple(map(resized, program.results)),
        stages=tuple(stage.map(fixed) for stage in program.stages),
        requirements=tuple(each for each in requirements if each.test is not TRUE),
    )


def with_layouts(program: Program, layouts: Sequence[Layout]) -> Program:
    """`layouts` are those of the inputs, then the results. With none, all are dense."""
    buffers = [replace(buffer, layout=()) for buffer in (*program.inputs, *program.results)]
    buffers = [buffer.laid_out(layout) for buffer, layout in zip(buffers, layouts)] or buffers
    count = len(program.inputs)
    return replace(program, parameters=(*buffers[:count], *program.constants), results=tuple(buffers[count:]))
