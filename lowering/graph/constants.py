"""A stage that depends only on constants becomes one, so a pass makes a constant by adding a stage with `place=store`.

    parameter w: f32[K, C] values=...
    stage packed[b, c, k] in [K // 8, C, 8] place=store      ->      parameter packed: f32[K // 8, C, 8] values=...
      yield w[8 * b + k, c]

The interpreter does the work, so the bits are those that any target would have computed.
"""

from collections.abc import Iterator
from dataclasses import replace

from tdsl.lowering.ir.program import Buffer, Program, Stage
from tdsl.lowering.ir.values import Values
from tdsl.lowering.machine import CACHE_LINE, Machine
from tdsl.lowering.tensor.fold_constants import worked_out


def precompute(program: Program, machine: Machine) -> Program:
    """New constants follow the parameters, and those that nothing reads any more are gone."""
    constants = {buffer.name: buffer for buffer in program.constants}
    results, left = program.result_names, []
    for stage in program.stages:
        sources = {node.attr for node in stage.reads}
        is_wanted = (sources or stage.place == "store") and stage.name not in results
        if is_wanted and sources <= constants.keys() and _has_no_sizes(stage):
            constants[stage.name] = worked_out(stage, constants)
        else:
            left.append(stage)
    read = {node.attr for stage in left for node in stage.reads}
    kept = (buffer for buffer in constants.values() if buffer.name in read)
    return replace(program, parameters=(*program.inputs, *kept), stages=tuple(left))


def _has_no_sizes(stage: Stage) -> bool:
    """Nor the step of a scan."""
    return all(n.is_const for n in stage.extents.values()) and stage.body.free <= {axis.attr for axis in stage.extents}


class ConstantBlock:
    """The values of one or more kernels' constants, end to end. Each starts a cache line, and equal ones are one."""

    def __init__(self) -> None:
        self._offsets: dict[Values, int] = {}
        self.size = 0

    def offset_of(self, constant: Buffer) -> int:
        """Adds it, if it is new."""
        values = constant.values or Values(b"")
        if values not in self._offsets:
            self._offsets[values] = self.size
            self.size += len(values) + -len(values) % CACHE_LINE
        return self._offsets[values]

    def offsets_of(self, constants: tuple[Buffer, ...]) -> list[int]:
        return list(map(self.offset_of, constants))

    def pieces(self) -> Iterator[bytes]:
        for values in self._offsets:
            yield from values.pieces()
            yield bytes(-len(values) % CACHE_LINE)
