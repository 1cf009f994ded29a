#!/usr/bin/env python3
"""Measure the worst error of each math function against f64, over every f32 or every `--step`-th one.

A function of two operands gets as many random pairs. The exit status is 1 if a function is out of its bound.
"""

import argparse
import functools
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

import tdsl

Array = NDArray[Any]
CHUNK = 1 << 16


class Function(NamedTuple):
    """`ulps` is the bound of a math function. An activation has none: its unit and bound are 1e-6 + 1e-6 |value|."""

    call: str
    exact: Callable[..., Array]
    ulps: float | None = None

    @property
    def takes_pairs(self) -> bool:
        return self.call.endswith("(x, y)")


FUNCTIONS = {
    "exp": Function("exp(x)", np.exp, 2),
    "log": Function("log(x)", np.log, 2),
    "sin": Function("sin(x)", np.sin, 2),
    "cos": Function("cos(x)", np.cos, 2),
    "tanh": Function("tanh(x)", np.tanh, 2),
    "sigmoid": Function("sigmoid(x)", special.expit, 4),
    "erf": Function("erf(x)", special.erf, 2),
    "rsqrt": Function("rsqrt(x)", lambda x: 1 / np.sqrt(x), 2),
    "pow": Function("pow(x, y)", np.power, 4),
    "exp2": Function("exp2(x)", np.exp2, 2),
    "expm1": Function("expm1(x)", np.expm1, 2),
    "log2": Function("log2(x)", np.log2, 2),
    "log10": Function("log10(x)", np.log10, 2),
    "log1p": Function("log1p(x)", np.log1p, 2),
    "cbrt": Function("cbrt(x)", np.cbrt, 2),
    "tan": Function("tan(x)", np.tan, 3),
    "asin": Function("asin(x)", np.arcsin, 2),
    "acos": Function("acos(x)", np.arccos, 2),
    "atan": Function("atan(x)", np.arctan, 2),
    "sinh": Function("sinh(x)", np.sinh, 2),
    "cosh": Function("cosh(x)", np.cosh, 2),
    "asinh": Function("asinh(x)", np.arcsinh, 2),
    "acosh": Function("acosh(x)", np.arccosh, 2),
    "atanh": Function("atanh(x)", np.arctanh, 2),
    "atan2": Function("atan2(x, y)", np.arctan2, 3),
    "hypot": Function("hypot(x, y)", np.hypot, 2),
    "logistic": Function("activation(x, 'logistic')", special.expit),
    "soft_relu": Function("activation(x, 'soft_relu')", lambda x: np.logaddexp(0, x)),
    "elu": Function("activation(x, 'elu', a=1)", lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0))),
    "swish": Function("activation(x, 'swish', a=1)", lambda x: x * special.expit(x)),
    "hard_swish": Function("activation(x, 'hard_swish')", lambda x: x * np.clip(x + 3, 0, 6) / 6),
    "gelu": Function("activation(x, 'gelu')", lambda x: np.where(x == -np.inf, 0, x * special.ndtr(x))),
}


def exact_values(name: str, *operands: Array) -> Array:
    return FUNCTIONS[name].exact(*(operand.astype(np.float64) for operand in operands))


def differ(a: Array, b: Array) -> Array:
    """Where two f32 arrays have other bits. All NaNs count as one."""
    return np.asarray((a.view(np.uint32) != b.view(np.uint32)) & ~(np.isnan(a) & np.isnan(b)))


def errors(name: str, got: Array, *operands: Array) -> Array:
    """The error of each f32 or f16 result. A wrong NaN, or a zero of the wrong sign, is infinitely wrong."""
    function, limits = FUNCTIONS[name], np.finfo(got.dtype)
    with np.errstate(all="ignore"):
        exact = exact_values(name, *operands)
        # Infinity counts as the number after the largest finite one.
        top = 2.0**limits.maxexp
        value, exact = np.clip(got.astype(np.float64), -top, top), np.clip(exact, -top, top)
        if function.ulps:
            binade = (exact.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64)
            unit = np.clip(binade, float(limits.tiny), top / 2) * float(limits.eps)
            unit[(exact == 0) & ((value != 0) | (np.signbit(value) != np.signbit(exact)))] = np.nan
        else:
            unit = 1e-6 + 1e-6 * np.abs(exact)
        error = np.abs(value - exact) / unit
    return np.where(np.isnan(error), np.where(np.isnan(value) & np.isnan(exact), 0, np.inf), error)


def power_operands(seed: int, count: int) -> tuple[Array, Array]:
    """Bases of any size, or near 1, or negative, with powers that spread the results over the whole range."""
    rng = np.random.default_rng(seed)
    anywhere = rng.integers(1, 0x7F800000, count, np.uint32).view(np.float32)
    x = np.where(rng.random(count) < 0.5, anywhere, rng.uniform(0.5, 2, count).astype(np.float32))
    with np.errstate(all="ignore"):
        y = (rng.uniform(-106, 91, count) / np.log(x)).astype(np.float32)
    negative = np.arange(count) < count // 8
    return np.where(negative, -x, x), np.where(negative, np.rint(y), y)


def point_operands(seed: int, count: int) -> tuple[Array, Array]:
    """Points of any size and sign. An eighth have any bits at all, and the rest coordinates within a factor of 8."""
    rng = np.random.default_rng(seed)
    x, anything = rng.integers(0, 1 << 32, (2, count), np.uint32)
    nearby = (x + (anything >> 1) % (6 << 23) - (3 << 23)) ^ (anything << 31)
    return x.view(np.float32), np.where(np.arange(count) < count // 8, anything, nearby).view(np.float32)


@functools.cache
def kernel(name: str, target: str) -> Any:
    parameters = "x: f32[N], y: f32[N]" if FUNCTIONS[name].takes_pairs else "x: f32[N]"
    return tdsl.compile(f"def f({parameters}):\n    return {FUNCTIONS[name].call}\n", target=target, threads=1).f


def measure(name: str, options: argparse.Namespace, start: int) -> tuple[float, list[float], int]:
    """For one chunk of inputs: the worst error, its operands, and how many results differ on the other target."""
    bits = np.arange(start, min(start + CHUNK * options.step, 1 << 32), options.step, np.uint32)
    draw = power_operands if name == "pow" else point_operands
    operands = draw(start, len(bits)) if FUNCTIONS[name].takes_pairs else (bits.view(np.float32),)
    got = kernel(name, options.target)(*operands)
    other = kernel(name, options.against)(*operands) if options.against else got
    differing = int(differ(got, other).sum()) if options.against else 0
    # Most results are correctly rounded, and only the others can be the worst.
    with np.errstate(all="ignore"):
        suspects = np.flatnonzero(differ(got, exact_values(name, *operands).astype(np.float32)))
    if not len(suspects):
        return 0.0, [], differing
    error = errors(name, got[suspects], *(operand[suspects] for operand in operands))
    return float(error.max()), [float(operand[suspects[error.argmax()]]) for operand in operands], differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FUNCTIONS), help=f"any of: {' '.join(FUNCTIONS)}")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--against", help="a second target, whose results must be the same bits")
    parser.add_argument("--step", type=int, default=1, help="take every n-th input; make it odd")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes")
    options = parser.parse_args()
    if unknown := set(options.names) - set(FUNCTIONS):
        parser.error(f"unknown functions: {' '.join(sorted(unknown))}")

    # Otherwise glibc gives every temporary array back to the system, which doubles the time.
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(1 << 28), MALLOC_MMAP_THRESHOLD_=str(1 << 24))
    passed = True
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for name in options.names:
            chunks = pool.map(functools.partial(measure, name, options), range(0, 1 << 32, CHUNK * options.step), 16)
            error, operands, _ = max(chunks)
            differing, ulps = sum(chunk[2] for chunk in chunks), FUNCTIONS[name].ulps
            unit = "ULP" if ulps else "of the bound"
            comparison = f"; {differing} differ on {options.against}" if options.against else ""
            print(f"{name:10} {error:.3f} {unit} at {', '.join(f'{x:.9g}' for x in operands)}{comparison}", flush=True)
            passed &= error <= (ulps or 1) and not differing
    sys.exit(not passed)


if __name__ == "__main__":
    main()
