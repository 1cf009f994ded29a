"""A program in the making. Each line is evaluated by the reference as it is written, at every size it will meet."""

import re
from dataclasses import dataclass, replace
from math import prod

import numpy as np
from conformance.reference import DTYPES, Quantized, as_declared, stored, tensor
from fuzz import meaning

import tdsl

CALLS = 3  # of each program, with other sizes and values
MAX_ELEMENTS = 150_000
MAX_RANK = 5
INTEGERS = ("u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64")
FLOATS = ("f32", "f16", "f64")
QUANTIZED = (
    "qasymm8(0.5, 10)", "qasymm8(0.0235, 131)", "qasymm8_signed(0.05, -10)", "qasymm8_signed(0.00390625, -128)",
    "qasymm16(0.003, 30000)", "qsymm8(0.11)", "qsymm16(0.000244140625)",
)  # fmt: skip
TYPES = {name: eval(name, dict(meaning.LIBRARY)) for name in (*DTYPES, *QUANTIZED)}
COMMON_TYPES = ("u8", "f32", "u8", "f32", "u8", "f32", "s16", "s32", *INTEGERS, *FLOATS, "bool")
ONES = (1,) * CALLS

_FLOAT_EDGES = (
    0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, 0.49999997, 255.5, -128.5, 32767.5, 65504.0, 65520.0, 8388609.0, 2.0**31,
    -(2.0**31), 2.0**32, 2.0**63, -(2.0**63), 2.0**64, 6e-8, 1e-40, 5e-324, 3.4e38, 1e300, np.inf, -np.inf, np.nan,
)  # fmt: skip


class Unfit(Exception):
    """The line that was tried has no meaning at these sizes, or is too large."""


class OutOfBound(AssertionError):
    """An approximate operator misses its documented bound."""


@dataclass(frozen=True, eq=False)
class Value:
    """A parameter, or with an `expression` a line. It has one of `tensors` for each call."""

    name: str
    tensors: tuple
    expression: str = ""

    def __str__(self):
        return self.name

    @property
    def type(self):
        dtype = self.tensors[0].dtype
        quantized = isinstance(self.tensors[0], Quantized)
        return next(name for name in (QUANTIZED if quantized else DTYPES) if TYPES[name] == dtype)

    @property
    def axes(self):
        """For each axis, its extent in each call."""
        return tuple(zip(*(each.shape for each in self.tensors)))

    @property
    def rank(self):
        return self.tensors[0].ndim

    @property
    def operands(self):
        return set(re.findall(r"\bv\d+\b", self.expression))

    def as_parameter(self):
        return replace(self, expression="")


def spell(number):
    return f'float("{number}")' if isinstance(number, float) and not np.isfinite(number) else repr(number)


def random_array(rng, dtype, shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.5, 0.5, 0.05, 0.95]))
    if dtype.kind == "f":
        plain = rng.normal(size=shape) * rng.choice([1, 1, 4, 100, 1e5])
        plain, edges = np.round(plain * 2) / 2 if rng.random() < 0.2 else plain, np.array(_FLOAT_EDGES)
    else:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        reach = int(rng.choice([9, 70, 300, 70000])) if rng.random() < 0.4 else high
        plain = rng.integers(max(low, -reach - 1), min(high, reach), shape, dtype, endpoint=True)
        edges = np.array([n for n in integer_edges(dtype.itemsize * 8) if low <= n <= high], dtype)
    with np.errstate(over="ignore"):
        chosen = rng.random(shape) < rng.choice([0, 0, 0.02, 0.3, 0.9])
        return np.where(chosen, rng.choice(edges, shape), plain).astype(dtype)


def integer_edges(bits):
    powers = [0, 1, 2, *(n for width in (8, 16, 32, 64) if width <= bits for n in (2 ** (width - 1), 2**width))]
    return sorted({sign * power + step for power in powers for sign in (1, -1) for step in (-1, 0, 1)})


def _compute(shape, element):
    """A product of two sizes can be too large even to try."""
    if max(shape, default=0) > MAX_ELEMENTS or prod(shape) > MAX_ELEMENTS:
        raise Unfit
    return meaning.LIBRARY["compute"](shape, element)


class Draft:
    def __init__(self, random):
        self.random = random
        self.rng = np.random.default_rng(random.randrange(1 << 16))
        self.values = []
        self.scopes = [dict(meaning.LIBRARY, compute=_compute) for _ in range(CALLS)]

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, percent):
        return self.random.randrange(100) >= 100 - percent

    def parameter(self, type_name, axes, at_ends=False):
        dtype, shapes = TYPES[type_name], [tuple(axis[call] for axis in axes) for call in range(CALLS)]
        if max(map(prod, shapes)) > MAX_ELEMENTS:
            raise Unfit
        arrays = [random_array(self.rng, getattr(dtype, "storage", dtype), shape) for shape in shapes]
        if at_ends and arrays[0].dtype.kind in "iu":
            limits = np.iinfo(arrays[0].dtype)
            ends = np.array(self.pick([limits.min], [limits.max], [limits.min, limits.max]), limits.dtype)
            arrays = [self.rng.choice(ends, shape) for shape in shapes]
        if axes and self.chance(6):
            # The same values all along one axis, so that the array can be a broadcast view.
            first = (slice(None),) * self.random.randrange(len(axes)) + (slice(1),)
            arrays = [np.broadcast_to(array[first], array.shape).copy() for array in arrays]
        return self._add(tuple(as_declared(array, dtype) for array in arrays))

    def let(self, expression):
        return self._add(self._evaluated(expression), expression)

    def let_meaning(self, expression, function, *operands, dtype=None):
        """For what the reference cannot evaluate as it is written: the function does the same to NumPy arrays."""
        with np.errstate(all="ignore"):
            results = [function(*(stored(value.tensors[call]) for value in operands)) for call in range(CALLS)]
        return self._add(tuple(as_declared(each, dtype) if dtype else tensor(each) for each in results), expression)

    def let_approximately(self, expression, is_close):
        """Where the manual gives only a bound, the interpreter's bits must meet it, and then bind every target."""
        expected = self._evaluated(expression)
        arrays = self._interpreted(expression)
        for array, reference in zip(arrays, map(stored, expected)):
            with np.errstate(all="ignore"):
                wrong = ~np.asarray(is_close(array, reference)).reshape(array.shape)
            if wrong.any():
                raise OutOfBound(f"{expression} gives {array[wrong][:4]}, not {reference[wrong][:4]}")
        return self._add(tuple(map(as_declared, arrays, (each.dtype for each in expected))), expression)

    def let_as_interpreted(self, expression, type_name):
        """For the library's larger operators, whose meaning is tested elsewhere: every target must agree."""
        try:
            arrays = self._interpreted(expression)
        except tdsl.Error:
            raise Unfit from None
        return self._add(tuple(as_declared(array, TYPES[type_name]) for array in arrays), expression)

    def _evaluated(self, expression):
        try:
            return tuple(meaning.evaluate(expression, scope) for scope in self.scopes)
        except (ValueError, IndexError, ZeroDivisionError):
            raise Unfit from None

    def _interpreted(self, expression):
        operands = [value for value in self.values if value.name in Value("", (), expression).operands]
        parameters = ", ".join(f"{value}: {value.type}[...]" for value in operands)
        kernel = tdsl.compile(f"def f({parameters}):\n    return {expression}\n", target="interp").f
        results = [kernel(*(stored(value.tensors[call]) for value in operands)) for call in range(CALLS)]
        return [result.array if isinstance(result, tdsl.Quantized) else np.asarray(result) for result in results]

    def _add(self, tensors, expression=""):
        if any(prod(each.shape) > MAX_ELEMENTS or each.ndim > MAX_RANK for each in tensors):
            raise Unfit
        value = Value(f"v{len(self.values)}", tensors, expression)
        self.values.append(value)
        for scope, each in zip(self.scopes, tensors):
            scope[value.name] = each
        return value

    def literal(self, type_name):
        if type_name == "bool":
            return self.pick("False", "True")
        if type_name not in INTEGERS:
            usual = (1.0, 2.0, 0.5, 0.0, -0.0, -1.0, 0.1, 3, -2.5, 255, 0.25, 1e-3, 1000.0)
            rare = type_name in FLOATS and self.chance(6)
            return spell(self.pick(np.inf, -np.inf, np.nan, 6e-8, 65504.0) if rare else self.pick(*usual))
        limits = np.iinfo(TYPES[type_name])
        usual = (1, 2, 3, 0, 4, 5, 7, 8, 10, 15, 16, 31, 32, 63, 64, 100, 255, 1000, -1, -2, -3, -7, -100)
        anything = [self.random.randint(int(limits.min), int(limits.max))] if self.chance(10) else ()
        options = anything or (integer_edges(limits.bits) if self.chance(20) else usual)
        return f"({self.pick(*(n for n in options if limits.min <= n <= limits.max))})"

    def converted(self, value, type_name):
        if value.type == type_name:
            return value
        if type_name in QUANTIZED:
            return self.let(f"cast({value}, {type_name})")
        return self.let(f"cast({value}, {type_name}{self.pick('', '', ', policy=' + repr('wrap'))})")

    def tensor_beside(self, x, type_name=None):
        """A value that broadcasts against `x`: an earlier one, a new parameter, or a constant."""
        type_name = type_name or x.type

        def fits(other):
            return all(a == b or ONES in (a, b) for a, b in zip(reversed(other.axes), reversed(x.axes)))

        others = [value for value in self.values if value is not x and value.rank and fits(value)]
        if others and self.chance(55):
            return self.converted(self.pick(*reversed(others)), type_name)
        if type_name not in QUANTIZED and self.chance(8):
            return self.let(f"full((), {self.literal(type_name)}, {type_name})")
        if self.chance(60):
            return self.parameter(type_name, x.axes)
        # An extent that is 1 in only some calls stretches at run time.
        axes = [self.pick(axis, axis, axis, ONES, ONES, (1, *axis[1:])) for axis in x.axes]
        return self.parameter(type_name, axes[self.random.randint(0, x.rank) :])

    def beside(self, x):
        return self.literal(x.type) if x.type != "bool" and self.chance(40) else self.tensor_beside(x)
