#!/usr/bin/env python3
"""Fit the library's polynomials, and print stdlib/coefficients.tdsl. The error of each fit goes to stderr."""

import sys
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf, erfc

Reals = NDArray[np.float64]
POINTS, ROUNDS = 1000, 400
OCTAVE = (0.5**0.5 - 1, 2**0.5 - 1)
HALF_LN2 = 0.34661  # and a little more, for the rounding of x / ln 2


class Fit(NamedTuple):
    """A polynomial P of `terms` coefficients. For x in `span`, `problem` gives P's argument, the value P should
    have there, and how large an error in P counts as one unit."""

    name: str
    meaning: str
    terms: int
    span: tuple[float, float]
    problem: Callable[[Reals], tuple[Reals, Reals, Reals]]


def ulp(x: Reals) -> Reals:
    return np.asarray(2.0 ** (np.floor(np.log2(np.abs(x))) - 23))


def exp_problem(r: Reals) -> tuple[Reals, Reals, Reals]:
    return r, np.expm1(r) / r, ulp(np.exp(r)) / r


def log_problem(f: Reals) -> tuple[Reals, Reals, Reals]:
    return f, (np.log1p(f) - f) / f**2, ulp(np.log1p(f)) / f**2


def odd_problem(function: Callable[[Reals], Reals]) -> Callable[[Reals], tuple[Reals, Reals, Reals]]:
    return lambda x: (x**2, (function(x) - x) / x**3, ulp(function(x)) / x**3)


def lowered_sin(r: Reals) -> Reals:
    """A fifth of an ULP low at its peak, so that rounding in f32 never carries it above 1."""
    return np.sin(r) - 0.2 * 2.0**-24 * (r / 1.57) ** 9


def log_ratio_problem(s: Reals) -> tuple[Reals, Reals, Reals]:
    exact = 2 * np.arctanh(s / 2)
    return s**2, (exact - s) / s**3, 2.0**-24 / 88 * exact / s**3  # pow multiplies it by up to 88


def erf_near_problem(x: Reals) -> tuple[Reals, Reals, Reals]:
    return x**2, erf(x) / x - 1, ulp(erf(x)) / x


def erf_far_problem(x: Reals) -> tuple[Reals, Reals, Reals]:
    root = erfc(x) ** (1 / 4)
    return x - 1, root, 2.0**-24 / (4 * root**3)


def gelu_problem(x: Reals) -> tuple[Reals, Reals, Reals]:
    root = (erfc(x / np.sqrt(2)) / 2) ** (1 / 16)
    return x, root, 1e-6 / (16 * root**15 * np.maximum(x, 0.02))


def log1p_problem(e: Reals) -> tuple[Reals, Reals, Reals]:
    return e, np.log1p(e) / e, 1e-6 * np.log1p(e) / e


def rsqrt_problem(e: Reals) -> tuple[Reals, Reals, Reals]:
    return e, ((1 + e) ** -0.5 - 1) / e, 2.0**-24 / np.abs(e)


def exp2_problem(r: Reals) -> tuple[Reals, Reals, Reals]:
    return r, np.expm1(r * np.log(2)) / r, ulp(np.exp2(r)) / r


def expm1_problem(r: Reals) -> tuple[Reals, Reals, Reals]:
    return r, (np.expm1(r) - r) / r**2, ulp(np.expm1(r)) / r**2


def cosh_problem(r: Reals) -> tuple[Reals, Reals, Reals]:
    return r**2, (np.cosh(r) - 1) / r**2, 2.0**-24 / r**2


def other_log_problem(base: float) -> Callable[[Reals], tuple[Reals, Reals, Reals]]:
    def problem(f: Reals) -> tuple[Reals, Reals, Reals]:
        exact = np.log1p(f) / np.log(base)
        return f, (exact - f / np.log(base)) / f**2, ulp(exact) / f**2

    return problem


def inverse_cbrt_problem(e: Reals) -> tuple[Reals, Reals, Reals]:
    return e, ((1 + e) ** (-1 / 3) - 1) / e, 1e-5 / np.abs(e)


FITS = [
    Fit("_EXP", "exp(r) = 1 + r P(r), for |r| <= ln(2) / 2", 5, (-HALF_LN2, HALF_LN2), exp_problem),
    Fit("_EXP_FINE", "The same, one degree higher", 6, (-HALF_LN2, HALF_LN2), exp_problem),
    Fit("_LOG", "log(1 + f) = f + f^2 P(f), for |f| <= 1/3", 8, (-1 / 3, 1 / 3), log_problem),
    Fit("_LOG_RATIO", "log((2 + s) / (2 - s)) = s + s^3 P(s^2), for |s| < 0.35", 4, (0.01, 0.3432), log_ratio_problem),
    Fit("_SIN", "sin(r) = r + r^3 P(r^2), for |r| <= pi / 2", 4, (0.01, 1.575), odd_problem(lowered_sin)),
    Fit("_TANH", "tanh(x) = x + x^3 P(x^2), for |x| <= 0.75", 5, (0.01, 0.75), odd_problem(np.tanh)),
    Fit("_ERF_NEAR", "erf(x) = x + x P(x^2), for |x| <= 1", 6, (0.001, 1), erf_near_problem),
    Fit("_ERF_FAR", "erf(x) = 1 - P(x - 1)^4, for 1 <= x <= 4", 8, (1, 4), erf_far_problem),
    Fit("_RSQRT", "1 / sqrt(1 + e) = 1 + e P(e), for |e| < 0.07", 4, (-0.0675, 0.0698), rsqrt_problem),
    Fit("_GELU", "erfc(x / sqrt(2)) / 2 = P(x)^16, for 0 <= x <= 5.5", 6, (0, 5.5), gelu_problem),
    Fit("_LOG1P", "log(1 + e) = e P(e), for 0 <= e <= 1", 8, (1e-6, 1), log1p_problem),
    Fit("_EXP2", "2^r = 1 + r P(r), for |r| <= 1/2", 5, (-0.5, 0.5), exp2_problem),
    Fit("_EXPM1", "exp(r) - 1 = r + r^2 P(r), for |r| <= ln(2) / 2", 5, (-HALF_LN2, HALF_LN2), expm1_problem),
    Fit("_LOG2", "log2(1 + f) = f / ln(2) + f^2 P(f), for 1 + f within a root of 2", 8, OCTAVE, other_log_problem(2)),
    Fit("_LOG10", "The same for log10", 8, OCTAVE, other_log_problem(10)),
    Fit("_CBRT", "(1 + e)^(-1/3) = 1 + e P(e), for |e| < 0.11", 3, (-0.11, 0.11), inverse_cbrt_problem),
    Fit("_SINH", "sinh(r) = r + r^3 P(r^2), for |r| <= ln(2) / 2", 2, (0.01, HALF_LN2), odd_problem(np.sinh)),
    Fit("_COSH", "cosh(r) = 1 + r^2 P(r^2), for |r| <= ln(2) / 2", 3, (0.01, HALF_LN2), cosh_problem),
    Fit("_ATANH", "atanh(s) = s + s^3 P(s^2), for |s| <= 0.21", 3, (0.01, 0.21), odd_problem(np.arctanh)),
    Fit("_TAN", "tan(r) = r + r^3 P(r^2), for |r| <= pi / 4", 6, (0.01, 0.788), odd_problem(np.tan)),
    Fit("_ASIN", "asin(x) = x + x^3 P(x^2), for |x| <= 9/16", 5, (0.01, 0.5625), odd_problem(np.arcsin)),
    Fit("_ATAN", "atan(x) = x + x^3 P(x^2), for |x| <= 1", 8, (0.01, 1), odd_problem(np.arctan)),
]  # fmt: skip


def minimax(basis: Reals, goal: Reals) -> Reals:
    """Lawson's method: least squares, again and again, with the weight moved to where the error is largest."""
    weights = np.ones_like(goal)
    for _ in range(ROUNDS):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], goal * root)[0]
        weights *= np.abs(basis @ solution - goal)
        weights = weights / weights.max() + 1e-12
    return np.asarray(solution)


def solve(fit: Fit) -> tuple[list[np.float32], float]:
    """The coefficients, lowest first, and the worst error. Each is rounded to f32 before the next are fitted."""
    argument, value, unit = fit.problem(np.linspace(*fit.span, POINTS))
    basis, goal = np.vander(argument, fit.terms, increasing=True) / unit[:, None], value / unit
    coefficients = []
    for term in range(fit.terms):
        coefficients.append(np.float32(minimax(basis[:, term:], goal)[0]))
        goal = goal - basis[:, term] * float(coefficients[-1])
    return coefficients, float(np.abs(goal).max())


def main() -> None:
    print('"""Minimax polynomials P, lowest coefficient first. Written by tools/fit_coefficients.py."""')
    for fit in FITS:
        coefficients, error = solve(fit)
        listed = textwrap.indent(textwrap.fill(", ".join(map(str, coefficients)) + ",", 116), "    ")
        print(f"\n# {fit.meaning}\n{fit.name} = (\n{listed}\n)")
        print(f"{fit.name}: {error:.2f} units", file=sys.stderr)


if __name__ == "__main__":
    main()
