"""The `interp` target: the program as elaborated, run by NumPy, with no passes and nothing to build."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NoReturn

from tdsl.backends.host import host
from tdsl.backends.interface import Array, Backend, Executable, Invoker, Operand, Status
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import PORTABLE

if TYPE_CHECKING:
    from tdsl.lowering.ir.program import Program


class Interpreter(Backend):
    machine = PORTABLE
    fingerprint = "interp"

    def source(self, *_: object) -> NoReturn:
        raise Error("the interp target generates no code", hint='ir("tensor") shows what it runs')

    build = load = source  # type: ignore[assignment]


class Interpreted(Executable):
    def __init__(self, program: Program) -> None:
        self._program = program

    def prepare(self, inputs: Sequence[Operand], outputs: Sequence[Operand], in_place: bool) -> Invoker:
        return self._run

    def _run(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> list[Array]:
        from tdsl.lowering.interp.tensors import run_program

        with host.ieee_arithmetic():
            results = run_program(self._program, inputs)
        for result, output in zip(results, outputs):
            if output is not None:
                output[...] = result
        return [result if output is None else output for result, output in zip(results, outputs)]


def status(name: str) -> Status:
    return Status(True, "the IR run by NumPy")


@cache
def backend(name: str) -> Backend:
    return Interpreter()
