"""Exported MLIR, compiled and run by MLIR's tools, gives the interpreter's bits."""

import numpy as np
import pytest
from text.mlir_runner import wrong_result
from text.samples import DUMPS

from tdsl.lowering.interp.tensors import run_program
from tdsl.lowering.ir.expr import Expr, const, read, size, var
from tdsl.lowering.ir.ops import OPS, REDUCING_OPS
from tdsl.lowering.ir.program import Buffer, Program, Reduction, Stage
from tdsl.lowering.ir.types import BOOL, ELEMENT_TYPES, F32
from tdsl.lowering.text.parser import parse

N, i, j = size("N"), var("i"), var("j")


def program_of(parameter, stages):
    return Program("f", (parameter,), tuple(Buffer(s.name, s.dtype, s.shape) for s in stages), tuple(stages))


def edges(dtype):
    if dtype.is_float:
        values = [0.0, -0.0, 0.5, -1.5, 2.5, 0.1, 255.9, -129, 2**31, -(2**63), 2**64, 1e-7, 1e-40, np.inf, np.nan]
    else:
        values = [0, 1, 2, -1, -7, 7, dtype.bits - 1, dtype.bits, 300, dtype.min, dtype.min + 1, dtype.max]
    return np.array([const(value, dtype).attr for value in values], dtype.numpy)


def every_operation(dtype):
    a, b = read("x", dtype, [i]), read("x", dtype, [j])
    for op, entry in OPS.items():
        if dtype.numpy.kind not in entry.kinds or (op == "popcount" and dtype.is_signed):
            continue
        if entry.form == "convert":
            fitting = [
                t for t in ELEMENT_TYPES if t.numpy.kind in entry.kinds and (op != "bitcast" or t.bits == dtype.bits)
            ]
            yield from (Expr(op, target, (a,)) for target in fitting)
        elif entry.form == "choice":
            yield Expr(op, dtype, (Expr("lt", BOOL, (i, j)), a, b))
        else:
            args = (a, const(3, dtype)) if op == "rounding_shr" else (a, b, a)[: entry.arity]
            yield Expr(op, BOOL if entry.form == "compare" else dtype, args)


@pytest.mark.parametrize("dtype", ELEMENT_TYPES, ids=str)
def test_every_operation_on_edge_values(dtype):
    stages = [Stage(f"{body.op}.{body.dtype}", (i, j), (N, N), body) for body in every_operation(dtype)]
    program, arrays = program_of(Buffer("x", dtype, (N,)), stages), [edges(dtype)]
    assert wrong_result(program, arrays, run_program(program, arrays)) is None


@pytest.mark.parametrize("length", [0, 1, 45])
def test_reductions_keep_their_order(length):
    stages = [Stage(op, (), (), read("x", F32, [i]), Reduction(op, i, N)) for op in REDUCING_OPS]
    program = program_of(Buffer("x", F32, (N,)), stages)
    x = np.random.default_rng(2).normal(size=length).astype(np.float32)
    expected = run_program(program, [x])
    assert wrong_result(program, [x], expected) is None
    if length > 1:
        assert wrong_result(program, [x], [np.cumsum(x)[-1], *expected[1:]]) == "add"


@pytest.mark.parametrize("name", ["every_feature", "in_place"])
def test_stored_programs(name):
    program = parse(DUMPS[name])
    arrays = [np.arange(0, 252, 9, np.uint8).reshape(4, 7), np.array(0.3, np.float32)][: len(program.parameters)]
    expected = run_program(program, arrays)
    assert wrong_result(program, arrays, expected) is None
    expected[0][-1, -1] += 1
    assert wrong_result(program, arrays, expected) == program.results[0].name
