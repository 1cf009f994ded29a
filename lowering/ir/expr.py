"""The expression graph that all three stages share: immutable, interned, and traversed without recursion.

`ops.OPS` lists the operations that compute. These nodes are the rest:

| op | args | attr | |
|---|---|---|---|
| `const` | | the value | The same in every lane. |
| `size` | | name | A run-time size, never negative. |
| `var` | | name | An axis, a loop counter or a stride. |
| `read` | indices | tensor name | Tensor stage. The indices are in bounds. |
| `reduce` | term, axis, extent | a reducing op | In the order of `ops.reduce_in_pairs`, or of `ops.SEQUENTIAL_OPS`. |
| `product` | two factors | | A term of a contraction, which adds it without rounding it first. |
| `load` | offset | (memory name, lane offsets) | Lane k is the element at offset + lane offsets[k]. |
| `load` | offset, count | the same | Vector stage, neighbouring lanes: those from `count` on are 0, and not read. |
| `carried` | | name | The value that a `Let` or an `Assign` last gave it. |
| `gather` | offsets | memory name | Vector stage: one offset for each lane. |
| `splat` | scalar | | Vector stage: the scalar in every lane. |
| `vector` | | the values | Vector stage: a constant for each lane. |
| `shuffle` | vectors or scalars | picks | Vector stage: lane k is lane picks[k] of the args laid end to end. |
| `horizontal` | vector | a reducing op | Vector stage: the lanes combined in neighbouring pairs, down to a scalar. |
| `dot` | total, two factors | `SMALL_PAIRS` or none | Vector stage: as `ops.dot`, of narrow lanes into s32. |
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary
from zlib import crc32

from tdsl.lowering.ir.types import INDEX, OVERFLOWS, DType

MEMORY_OPS = frozenset({"read", "load", "gather"})
DATA_OPS = MEMORY_OPS | {"reduce", "carried"}  # which sizes and positions alone say nothing about
SMALL_PAIRS = "small_pairs"  # says that the sum of any two neighbouring products fits s16
T = TypeVar("T")
_NO_NAMES = frozenset[str]()


class Expr:
    """One operation on its arguments. Equal expressions are the same object.

    The constructor builds exactly the node it is given. The operators, like `build.apply`, fold and normalize.
    """

    __slots__ = (
        *("__weakref__", "op", "dtype", "args", "attr", "lanes"),
        *("free", "reads_memory", "reduces", "depth", "digest"),
    )
    _interned: WeakValueDictionary[Any, Expr] = WeakValueDictionary()  # noqa: RUF012

    op: str
    dtype: DType
    args: tuple[Expr, ...]
    attr: Any
    lanes: int
    free: frozenset[str]  # the names of the sizes and variables below
    reads_memory: bool
    reduces: bool  # here or below
    depth: int
    digest: int  # the same in every process, unlike id() and hash(str)

    def __new__(cls, op: str, dtype: DType, args: tuple[Expr, ...] = (), attr: Any = None, lanes: int = 1) -> Expr:
        # By its text, because 0.0 == -0.0 and nan != nan.
        spelling = "" if attr is None else repr(attr)
        key = (op, dtype, args, spelling, lanes)
        node = cls._interned.get(key)
        if node is not None:
            return node
        free = frozenset([attr]) if op in ("size", "var") else _NO_NAMES
        reads_memory, reduces, depth = op in DATA_OPS, op == "reduce", 0
        digest = crc32(f"{op}{dtype.name}{spelling}".encode())
        for arg in args:
            if not arg.free <= free:
                free = arg.free if free <= arg.free else free | arg.free
            if arg.reads_memory:
                reads_memory, reduces = True, reduces or arg.reduces
            if arg.depth >= depth:
                depth = arg.depth + 1
            digest = hash((digest, arg.digest))
        node = super().__new__(cls)
        node.op, node.dtype, node.args, node.attr, node.lanes = op, dtype, args, attr, lanes
        node.free = free - args[1].free if op == "reduce" else free
        node.reads_memory, node.reduces, node.depth, node.digest = reads_memory, reduces, depth, digest
        return cls._interned.setdefault(key, node)

    @property
    def is_const(self) -> bool:
        return self.op == "const"

    def equals(self, value: float) -> bool:
        return self.op == "const" and bool(self.attr == value)

    def uses(self, variable: Expr) -> bool:
        return variable.attr in self.free

    def uses_any(self, variables: Iterable[Expr]) -> bool:
        return any(variable.attr in self.free for variable in variables)

    def __repr__(self) -> str:
        if self.op in ("const", "size", "var"):
            return str(self.attr)
        inner = ["..."] if self.depth > 8 else [repr(arg) for arg in self.args]
        return f"{self.op}.{self.dtype}({', '.join(inner if self.attr is None else [repr(self.attr), *inner])})"

    def __neg__(self) -> Expr:
        return _builder()("neg", self)

    def __invert__(self) -> Expr:
        return _builder()("not", self)

    @staticmethod
    def _operator(op: str) -> tuple[Callable[[Expr, Operand], Expr], Callable[[Expr, Operand], Expr]]:
        return (lambda self, other: _builder()(op, self, other)), (lambda self, other: _builder()(op, other, self))

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _operator("div")
    __floordiv__, __rfloordiv__ = _operator("floordiv")
    __mod__, __rmod__ = _operator("mod")
    __and__, __rand__ = _operator("and")
    __or__, __ror__ = _operator("or")
    __xor__, __rxor__ = _operator("xor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("shr")


Operand = Expr | int | float


@cache
def _builder() -> Callable[..., Expr]:
    from tdsl.lowering.ir.build import apply  # which is built on this module

    return apply


def const(value: float, dtype: DType = INDEX, lanes: int = 1) -> Expr:
    """A constant, rounded or wrapped to its type. An index stays exact, since proofs may pass beyond 64 bits."""
    if dtype is INDEX:
        value = int(value)
    elif dtype.is_float:
        overflows = abs(float(value)) >= OVERFLOWS[dtype.bits]
        value = value * float("inf") if overflows else float(dtype.numpy.type(value))
    else:
        value = dtype.wrap(int(value)) if dtype.is_integer else bool(value)
    return Expr("const", dtype, (), value, lanes)


def size(name: str) -> Expr:
    return Expr("size", INDEX, (), name)


def var(name: str) -> Expr:
    return Expr("var", INDEX, (), name)


def read(name: str, dtype: DType, indices: Iterable[Expr]) -> Expr:
    return Expr("read", dtype, tuple(indices), name)


def reduction(op: str, term: Expr, axis: Expr, extent: Expr) -> Expr:
    return Expr("reduce", term.dtype, (term, axis, extent), op, term.lanes)


def product_term(a: Expr, b: Expr) -> Expr:
    return Expr("product", a.dtype, (a, b), None, a.lanes)


def carried(name: str, dtype: DType, lanes: int = 1) -> Expr:
    return Expr("carried", dtype, (), name, lanes)


def hole(dtype: DType) -> Expr:
    """Stands for the argument, in an expression that a pass treats as a function."""
    return read("", dtype, ())


def load(
    name: str, dtype: DType, offset: Expr, lane_offsets: tuple[int, ...] = (0,), count: Expr | None = None
) -> Expr:
    return Expr("load", dtype, (offset, count) if count else (offset,), (name, lane_offsets), len(lane_offsets))


def memory_name(access: Expr) -> str:
    """That of what a load, a gather or a read takes its elements from."""
    return str(access.attr[0] if access.op == "load" else access.attr)


def shuffle(args: Iterable[Expr], picks: Iterable[int | None]) -> Expr:
    """Only the back end picks None, for a lane that may hold anything."""
    args, picks = tuple(args), tuple(picks)
    return Expr("shuffle", args[0].dtype, args, picks, len(picks))


def walk(*roots: T, operands: Callable[[T], Iterable[T]] = attrgetter("args")) -> Iterator[T]:
    """Every node once, after its operands."""
    seen: set[T] = set()
    stack: list[tuple[T, Iterator[T]]] = []
    siblings = iter(roots)
    while True:
        for node in siblings:
            if node not in seen:
                seen.add(node)
                if children := operands(node):
                    stack.append((node, siblings))
                    siblings = iter(children)
                    break
                yield node
        else:
            if not stack:
                return
            node, siblings = stack.pop()
            yield node
