import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from elementwise import assert_results, assert_same_bits, awkward_floats, awkward_integers, evaluate, every_value, pairs
from sweep_ulp import FUNCTIONS, errors, point_operands, power_operands

import tdsl

ROOT = Path(__file__).parents[2]
CALLS = [function.call for function in FUNCTIONS.values()]
# Where a function changes method, overflows or underflows, and the angles nearest to a multiple of pi / 2.
SEAMS = [2**-126, 2**-125, 2 / 3, 0.75, 1, 4, 5.5, 10, 87, 88.72284, 89, 103.97208, 32768, 2**126]
SEAMS += [2**-100, 1 / 6, 1 / 3, 0.5**0.5, 0.5625, 1 - 2**-20, 86, 89.41599, 125, 128, 150, 16384, 2**62, 2**64]
SEAMS += [np.pi / 2, np.pi, 252.89821, 505.79642, 2.1999385e10, 7.729179e28, 1.5458358e29]


@functools.cache
def single_operands():
    spread = np.arange(0, 1 << 32, 65521).astype(np.uint32).view(np.float32)
    ordinary = np.random.default_rng(0).uniform(-1, 1, (4, 10000)) * [[1], [5], [110], [40000]]
    seams = (np.float32(SEAMS).view(np.int32)[:, None] + np.arange(-50, 50, dtype=np.int32)).view(np.float32).ravel()
    x = np.concatenate([spread, ordinary.ravel(), seams, -seams], dtype=np.float32)
    special, powers = pairs(awkward_floats("f32"), awkward_floats("f32")), power_operands(0, 50000)
    y = np.resize(awkward_floats("f32"), len(x))
    return dict(zip("xy", np.concatenate([(x, y), special, powers, point_operands(0, 20000)], axis=1)))


@functools.cache
def half_operands():
    x = every_value("f16")
    x[np.isnan(x)] = np.nan  # C's pow gives 1 for NaN to the power 0 only if the NaN is quiet
    return {"x": x, "y": np.random.default_rng(0).uniform(-4, 4, 65536).round(1).astype(np.float16)}


@functools.cache
def interpreted(operands):
    return evaluate(CALLS, **operands())


def worst(name, operands):
    used = [operands()["x"], operands()["y"]] if FUNCTIONS[name].takes_pairs else [operands()["x"]]
    return errors(name, interpreted(operands)[FUNCTIONS[name].call], *used).max()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_f32_is_within_its_bound(name):
    assert worst(name, single_operands) <= (FUNCTIONS[name].ulps or 1)


@pytest.mark.parametrize("name", [name for name, function in FUNCTIONS.items() if function.ulps])
def test_every_f16_is_all_but_correctly_rounded(name):
    assert worst(name, half_operands) < 0.501


@pytest.mark.parametrize(
    "path",
    sorted((Path(np.__file__).parent / "_core/tests/data").glob("umath-validation-set-*.csv")),
    ids=lambda p: p.stem,
)
def test_numpys_own_accuracy_vectors(path):
    name = path.stem.removeprefix("umath-validation-set-").replace("arc", "a")
    rows = [line.split(",")[1:3] for line in path.read_text().splitlines() if line.startswith("np.float32")]
    x, rounded = np.uint32([[int(bits, 16) for bits in row] for row in rows]).view(np.float32).T.copy()
    got = evaluate([f"{name}(x)"], x=x)[f"{name}(x)"]
    assert errors(name, got, x).max() <= FUNCTIONS[name].ulps
    np.testing.assert_array_max_ulp(got, rounded, FUNCTIONS[name].ulps)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 1e-3), (np.float32, 1e-6), (np.float64, 1e-14)])
def test_complex_multiplication(dtype, tolerance):
    p, q, r, s = np.random.default_rng(0).uniform(-1, 1, (4, 100)).astype(dtype)
    real, imaginary = tdsl.ops.complex_mul((p, q), (r, s), target="interp")
    assert real.dtype == imaginary.dtype == dtype
    exact = (p.astype(complex) + 1j * q) * (r.astype(complex) + 1j * s)
    np.testing.assert_allclose(real + 1j * imaginary.astype(float), exact, 0, tolerance)


def test_hypot_of_f64():
    x, y = pairs(*[np.append(awkward_floats("f64"), [3e200, 4e-200, 1e-160, 1e154])] * 2)
    with np.errstate(over="ignore"):
        np.testing.assert_array_max_ulp(evaluate(["hypot(x, y)"], x=x, y=y)["hypot(x, y)"], np.hypot(x, y), 2)


@pytest.mark.parametrize("name", ["f16", "f32", "f64", "s8", "u32"])
def test_signs_and_classes_are_numpys(name):
    x, y = pairs(*[awkward_floats(name) if name[0] == "f" else awkward_integers(name)] * 2)
    expected = {f"{test}(x)": getattr(np, test)(x) for test in ("sign", "isnan", "isinf", "isfinite")}
    if name[0] == "f":
        expected |= {"copysign(x, y)": np.copysign(x, y), "copysign(2, y)": np.copysign(y.dtype.type(2), y)}
    assert_results(expected, x=x, y=y)


@pytest.mark.parametrize("target", ["cpu", "c", "neon", "opencl"])
@pytest.mark.parametrize("operands", [single_operands, half_operands])
def test_every_target_gives_the_same_bits(target, operands):
    assert_results(interpreted(operands), target, **operands())


def test_values_that_people_expect_to_be_exact():
    cases = {
        "exp(x)": {0: 1, -np.inf: 0, np.inf: np.inf, -200: 0},
        "log(x)": {1: 0, 0: -np.inf, np.inf: np.inf},
        "sin(x)": {np.pi / 2: 1, -np.pi / 2: -1, 1e-20: 1e-20},
        "cos(x)": {0: 1, np.pi: -1},
        "tanh(x)": {20: 1, -np.inf: -1},
        "sigmoid(x)": {0: 0.5, 50: 1, np.inf: 1, -np.inf: 0},
        "erf(x)": {5: 1, -np.inf: -1},
        "rsqrt(x)": {1: 1, 4: 0.5, 0.25: 2},
        "pow(2, x)": {n: 2.0**n for n in range(-149, 128)},
        "exp2(x)": {n: 2.0**n for n in range(-149, 128)},
        "log2(x)": {2.0**n: n for n in range(-149, 128)},
        "log10(x)": {10.0**n: n for n in range(-37, 39)},
        "cbrt(x)": {n**3: n for n in range(-256, 257)},
        "cosh(x)": {0: 1},
        "asin(x)": {1: np.pi / 2},
        "acos(x)": {1: 0, 0: np.pi / 2, -1: np.pi},
        "atan(x)": {1: np.pi / 4, np.inf: np.pi / 2},
        "atan2(x, -1)": {0: np.pi, 1: 3 * np.pi / 4},
        "hypot(x, 12)": {5: 13, 9: 15, 35: 37},
        "pow(x, 0.5)": {n * n: n for n in range(5)},
    }
    for call, values in cases.items():
        assert_results({call: np.float32(list(values.values()))}, x=np.float32(list(values)))


def test_small_whole_powers():
    x = np.append(awkward_floats("f32"), np.random.default_rng(0).uniform(-9, 9, 1000).astype(np.float32))
    for n, got in enumerate(evaluate([f"x ** {n}" for n in range(7)], x=x).values()):
        assert errors("pow", got, x, np.float32([n])).max() <= 4
    k = every_value("s8")
    assert_results({"k ** 0": k**0, "k ** 5": k**5, "pow(k, 3, dtype=s32)": k.astype(np.int32) ** 3}, k=k)
    for n in (2, 3, 6):
        assert_same_bits(tdsl.ops.pow(k, n, target="interp"), k**n, f"power {n}")


def test_activations_use_their_parameters():
    x = np.linspace(-30, 30, 6001, dtype=np.float32)
    v = x.astype(np.float64)
    expected = {
        "'identity'": v,
        "'linear', 1.5, -2": 1.5 * v - 2,
        "'relu'": np.maximum(v, 0),
        "'bounded_relu', 6": np.clip(v, 0, 6),
        "'lu_bounded_relu', 2, -1": np.clip(v, -1, 2),
        "'leaky_relu', 0.1": np.where(v > 0, v, 0.1 * v),
        "'abs'": abs(v),
        "'square'": v * v,
        "'sqrt'": np.sqrt(np.where(v < 0, np.nan, v)),
        "'tanh', 100, 0.3": 100 * np.tanh(0.3 * v),
        "'elu', 100": np.where(v >= 0, v, 100 * np.expm1(v)),
        "'swish', -0.2": v / (1 + np.exp(0.2 * v)),
    }
    for got, exact in zip(evaluate([f"activation(x, {call})" for call in expected], x=x).values(), expected.values()):
        np.testing.assert_allclose(got, exact, 1e-6, 1e-6)


@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
def test_float_floor_division_and_modulo_are_numpys(name, target):
    awkward, rng = awkward_floats(name), np.random.default_rng(0)
    anything = rng.integers(0, 256, (2, 300 * awkward.itemsize), np.uint8).view(awkward.dtype)
    x, y = np.concatenate([pairs(awkward, awkward), anything, rng.uniform(-50, 50, (2, 300))], 1, dtype=awkward.dtype)
    with np.errstate(all="ignore"):
        expected = {"x // y": x // y, "x % y": x % y}
    assert_results(expected, target, x=x, y=y)


def test_the_script_reproduces_the_coefficients():
    script = subprocess.run([sys.executable, ROOT / "tools/fit_coefficients.py"], capture_output=True, check=True)
    fitted, kept = {}, {}
    exec(script.stdout, {}, fitted)
    exec((ROOT / "stdlib/coefficients.tdsl").read_text(), {}, kept)
    assert fitted.keys() == kept.keys()
    for name in fitted.keys() - {"__doc__"}:
        np.testing.assert_allclose(fitted[name], kept[name], atol=1e-5)


def test_the_error_measure_notices_wrong_results():
    x = np.float32([0, 0, 100, np.nan, 1])
    got = np.float32([1, 1 + 2**-22, np.inf, 1, np.nan])
    assert_same_bits(errors("exp", got, x), np.float64([0, 2, 0, np.inf, np.inf]), "errors")
    assert errors("sin", np.float32([0]), np.float32([-0.0])) == np.inf
