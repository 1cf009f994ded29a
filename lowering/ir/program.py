"""The tensor stage: a program is a list of tensors, each a shape and a pure function of its indices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from tdsl.lowering.errors import Span
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, var, walk
from tdsl.lowering.ir.layout import SHORT_AXIS, Layout, named_layout
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.types import DType


def is_short(extent: Expr) -> bool:
    return extent.is_const and 0 < extent.attr <= SHORT_AXIS


@dataclass(frozen=True)
class Buffer:
    """A parameter or a result. A run-time scalar is a parameter of rank 0.

    A constant tensor is a parameter with `values`: its dense little-endian bytes. Callers do not pass it.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    layout: tuple[Expr, ...] = ()  # the strides, unless they are those of C order with no gaps
    values: bytes | None = field(default=None, repr=False)

    @property
    def array(self) -> Array:
        """A constant's values."""
        return np.frombuffer(self.values or b"", self.dtype.numpy).reshape([extent.attr for extent in self.shape])

    @property
    def has_short_last_axis(self) -> bool:
        return bool(self.shape) and is_short(self.shape[-1])

    @property
    def is_dense(self) -> bool:
        return not self.layout

    @property
    def is_column_major(self) -> bool:
        return len(self.layout) > 1 and self.layout[0].equals(1) and not self.layout[-1].equals(1)

    @property
    def strides(self) -> tuple[Expr, ...]:
        """In elements. Each is a number, perhaps times some extents, or else a variable that each call binds."""
        return self.layout or tuple(product(self.shape[axis + 1 :]) for axis in range(len(self.shape)))

    def stride_variable(self, axis: int) -> Expr:
        return var(f"{self.name}.stride{axis}")

    def laid_out(self, layout: Layout | str) -> "Buffer":
        """A string names one of the coarse layouts."""
        if isinstance(layout, str):
            layout = named_layout(layout, len(self.shape), self.has_short_last_axis)
        strides = tuple(
            product(self.shape[k] for k in known.axes) * known.factor if known else self.stride_variable(axis)
            for axis, known in enumerate(layout)
        )
        dense = replace(self, layout=())
        return dense if strides == dense.strides else replace(self, layout=strides)


class HasParameters:
    parameters: tuple[Buffer, ...]

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        """The parameters that a call gives."""
        return tuple(buffer for buffer in self.parameters if buffer.values is None)

    @property
    def constants(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.parameters if buffer.values is not None)


@dataclass(frozen=True)
class Requirement:
    """A test on sizes that must hold for a call to go ahead."""

    test: Expr
    message: str


@dataclass(frozen=True)
class Reduction:
    """Combines a stage's body over one more axis, in the order of `ops.reduce_in_pairs`.

    With the op `dot` it is a contraction: the body is a `product`, which is summed in the order of `ops.contract`,
    and there may be `outer` axes around the last, each with its extent.
    """

    op: str
    axis: Expr
    extent: Expr
    outer: tuple[tuple[Expr, Expr], ...] = ()

    @property
    def extents(self) -> dict[Expr, Expr]:
        return {**dict(self.outer), self.axis: self.extent}

    def map(self, change: Callable[[Expr], Expr]) -> "Reduction":
        outer = tuple((change(axis), change(extent)) for axis, extent in self.outer)
        return Reduction(self.op, change(self.axis), change(self.extent), outer)


@dataclass(frozen=True)
class Stage:
    """A tensor: `name[axes] = body`, for every position in `shape`.

    `place` is where its values live: `auto` until that is decided, then `store` (all of them in memory), `rows`
    (a few rows at a time, a row being all values that share the `keys` axes) or `tiles` (the part of such a row that
    one tile of its reader needs). On a GPU it is `store` or `team` (in the work-items that reduce it).
    An inlined stage is gone.
    With an `origin`, the stage is only the box of its result that starts there, and several may share a name.
    """

    name: str
    axes: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    body: Expr
    reduction: Reduction | None = None
    line: int = 0  # in the entry function's file, or 0
    place: str = "auto"
    keys: tuple[int, ...] = ()
    origin: tuple[Expr, ...] | None = None
    fused: tuple[str, ...] = ()  # the stages inlined into this one
    title: str = field(default="", compare=False)  # in the user's words, if the name is not theirs

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def extents(self) -> dict[Expr, Expr]:
        """Every variable of the body, with its extent."""
        own = dict(zip(self.axes, self.shape))
        return own | self.reduction.extents if self.reduction else own

    @property
    def reads(self) -> list[Expr]:
        return reads_in(self.body)

    @property
    def reduces(self) -> bool:
        return bool(self.reduction or reductions_in(self.body))

    @property
    def contracts(self) -> bool:
        return bool(self.reduction and self.reduction.op == "dot")

    def with_body(self, body: Expr) -> "Stage":
        return replace(self, body=body)

    def map(self, change: Callable[[Expr], Expr]) -> "Stage":
        return replace(
            self,
            shape=tuple(map(change, self.shape)),
            body=change(self.body),
            reduction=self.reduction and self.reduction.map(change),
            origin=self.origin and tuple(map(change, self.origin)),
        )


def reads_in(root: Expr) -> list[Expr]:
    return [node for node in walk(root, operands=_data_operands) if node.op == "read"]


def reductions_in(*roots: Expr) -> list[Expr]:
    """Those that lie in no other."""
    nodes = walk(*roots, operands=lambda node: () if node.op == "reduce" else _data_operands(node))
    return [node for node in nodes if node.op == "reduce"]


def _data_operands(node: Expr) -> list[Expr]:
    return [arg for arg in node.args if arg.reads_memory]


@dataclass(frozen=True)
class Schedule:
    """What `@schedule(...)` or a tuning record asks for. Empty and `None` leave the choice to the compiler.

    Axes are those of the first result, counted from 0.
    """

    tile: tuple[int, ...] = ()  # a block size for each of the last axes
    order: tuple[int, ...] = ()  # the loops, outermost first
    vector: int | None = None  # elements in a vector; on OpenCL, in a work-item
    unroll: int | None = None  # vectors in one step of the inner loop
    rows: int | None = None  # rows computed together
    parallel: int | None = None  # the axis that threads divide
    work_group: int | None = None
    store: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    inline: tuple[str, ...] = ()
    at: Span | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Program(HasParameters):
    """One function for fixed types and ranks.

    A size takes its value from the first parameter axis that is exactly that size; every other axis is checked.
    Stages come after those they read. Each result is the stage of the same name. Names are unique across
    parameters, stages and sizes, and no axis is named like a size.
    """

    name: str
    parameters: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    stages: tuple[Stage, ...]
    requirements: tuple[Requirement, ...] = ()
    schedule: Schedule = Schedule()
    in_place: tuple[tuple[str, str], ...] = ()  # (result, parameter) pairs known to be the very same memory

    @property
    def result_names(self) -> set[str]:
        return {result.name for result in self.results}

    def map_stages(self, change: Callable[[Stage], Stage]) -> "Program":
        return replace(self, stages=tuple(map(change, self.stages)))

    def without_unread_stages(self) -> "Program":
        needed = self.result_names
        for stage in reversed(self.stages):
            if stage.name in needed:
                needed.update(node.attr for node in stage.reads)
        return replace(self, stages=tuple(stage for stage in self.stages if stage.name in needed))


def size_sources(parameters: tuple[Buffer, ...]) -> dict[Expr, tuple[int, int]]:
    """The parameter and axis that each size is read from."""
    sources: dict[Expr, tuple[int, int]] = {}
    for position, parameter in enumerate(parameters):
        for axis, extent in enumerate(parameter.shape):
            if extent.op == "size":
                sources.setdefault(extent, (position, axis))
    return sources
