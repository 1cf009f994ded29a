"""The tensor stage: a program is a list of tensors, each a shape and a pure function of its indices."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Protocol, TypeVar

from tdsl.lowering.errors import Span
from tdsl.lowering.ir.build import product
from tdsl.lowering.ir.expr import Expr, var, walk
from tdsl.lowering.ir.layout import SHORT_AXIS, Layout, named_layout
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.types import DType
from tdsl.lowering.ir.values import Values


def is_short(extent: Expr) -> bool:
    return extent.is_const and 0 < extent.attr <= SHORT_AXIS


@dataclass(frozen=True)
class Buffer:
    """A parameter or a result. A run-time scalar is a parameter of rank 0.

    A constant tensor is a parameter with `values`. Callers do not pass it.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    layout: tuple[Expr, ...] = ()  # the strides, unless they are those of C order with no gaps
    values: Values | None = field(default=None, repr=False)

    @property
    def array(self) -> Array:
        """A constant's values. Large ones are read afresh each time."""
        assert self.values is not None
        return self.values.as_array(self.dtype.numpy).reshape([extent.attr for extent in self.shape])

    @property
    def has_short_last_axis(self) -> bool:
        return bool(self.shape) and is_short(self.shape[-1])

    @property
    def is_dense(self) -> bool:
        return not self.layout

    @cached_property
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
class Scan:
    """A loop around neighbouring stages. `step` takes each value below `length`, going up or else in `reverse`."""

    step: Expr
    length: Expr
    reverse: bool = False
    is_unordered: bool = False  # no step depends on another, so threads may share them

    def map(self, change: Callable[[Expr], Expr]) -> "Scan":
        return replace(self, step=change(self.step), length=change(self.length))


@dataclass(frozen=True)
class Scatter:
    """For each position of `axes` in C order, `update` replaces a stage's element at `position`, if it has one there.

    With an `op` other than `set`, the element becomes `op(element, update)`.
    """

    op: str
    axes: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    position: tuple[Expr, ...]
    update: Expr

    @property
    def extents(self) -> dict[Expr, Expr]:
        return dict(zip(self.axes, self.shape))

    def map(self, change: Callable[[Expr], Expr]) -> "Scatter":
        axes, shape, position = (tuple(map(change, each)) for each in (self.axes, self.shape, self.position))
        return Scatter(self.op, axes, shape, position, change(self.update))


@dataclass(frozen=True)
class Stage:
    """A tensor: `name[axes] = body`, for every position in `shape`.

    `place` is where its values live: `auto` until that is decided, then `store` (all of them in memory), `rows`
    (a few rows at a time, a row being all values that share the `keys` axes) or `tiles` (the part of such a row that
    one tile of its reader needs), or for a contraction `block` (some rows and columns at a time).
    On a GPU it is `store`, `rows` (in local memory) or `team` (in the work-items that reduce it).
    The stages of a scan that is one loop are in `registers`.
    An inlined stage is gone.
    With an `origin`, the stage is only the box of its result that starts there, and several may share a name.

    Within `scans`, outermost first, it is computed at every step. Two kinds outlast the innermost scan. A *carry*
    starts as its body, and becomes its `following` after each step. A *stack* has the step for one of its axes.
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
    scans: tuple[Scan, ...] = ()
    following: Expr | None = None
    scatter: Scatter | None = None
    tile: tuple[int, ...] = ()  # of a contraction that is kept in blocks: the rows and columns that are in registers

    @property
    def dtype(self) -> DType:
        return self.body.dtype

    @property
    def extents(self) -> dict[Expr, Expr]:
        """Every variable of the body, with its extent."""
        own = dict(zip(self.axes, self.shape))
        return own | self.reduction.extents if self.reduction else own

    @property
    def all_extents(self) -> list[Expr]:
        """Those of the loops around its innermost work."""
        lengths = [scan.length for scan in self.scans if scan.step not in self.axes]
        return [*lengths, *(self.scatter or self).extents.values()]

    @property
    def roots(self) -> tuple[Expr, ...]:
        scattered = (*self.scatter.position, self.scatter.update) if self.scatter else ()
        return self.body, *scattered, *filter(None, [self.following])

    @cached_property
    def reads(self) -> list[Expr]:
        return reads_in(*self.roots)

    @property
    def is_stack(self) -> bool:
        return bool(self.scans) and self.scans[-1].step in self.axes

    @property
    def accumulates(self) -> bool:
        """Whether it is a carry, a stack or a scatter."""
        return bool(self.following or self.scatter or self.is_stack)

    @property
    def is_sequential(self) -> bool:
        """Whether it is more than a pure function of its indices."""
        return bool(self.scans or self.scatter)

    @property
    def reduces(self) -> bool:
        return bool(self.reduction or reductions_in(self.body))

    @property
    def contracts(self) -> bool:
        """An ordinary sum of products counts too, once it has tiles."""
        return bool(self.reduction and (self.reduction.op == "dot" or self.tile))

    def with_body(self, body: Expr) -> "Stage":
        return replace(self, body=body)

    def map(self, change: Callable[[Expr], Expr]) -> "Stage":
        return replace(
            self,
            shape=tuple(map(change, self.shape)),
            body=change(self.body),
            reduction=self.reduction and self.reduction.map(change),
            origin=self.origin and tuple(map(change, self.origin)),
            scans=tuple(scan.map(change) for scan in self.scans),
            following=self.following and change(self.following),
            scatter=self.scatter and self.scatter.map(change),
        )


def reads_in(*roots: Expr) -> list[Expr]:
    return [node for node in walk(*roots, operands=_data_operands) if node.op == "read"]


def is_outer_product(term: Expr, axes: Sequence[Expr]) -> bool:
    """Whether it has two factors, each of which is the same along one of the axes and the other is not."""
    sides = [{axis for axis in axes if factor.uses(axis)} for factor in term.args]
    return term.op == "mul" and bool(sides[0] - sides[1] and sides[1] - sides[0])


def reductions_in(*roots: Expr) -> list[Expr]:
    """Those that lie in no other."""
    nodes = walk(*roots, operands=lambda node: node.args if node.reduces and node.op != "reduce" else ())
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
    Stages come after those they read, apart from a carry's `following`. Each result is the stage of the same name.
    Names are unique across parameters, stages and sizes, and no axis is named like a size.
    """

    name: str
    parameters: tuple[Buffer, ...]
    results: tuple[Buffer, ...]
    stages: tuple[Stage, ...]
    requirements: tuple[Requirement, ...] = ()
    schedule: Schedule = Schedule()
    in_place: tuple[tuple[str, str], ...] = ()  # (result, parameter) pairs known to be the very same memory
    detached: tuple[Stage, ...] = ()  # see `sequences.detach`

    @property
    def result_names(self) -> set[str]:
        return {result.name for result in self.results}

    @property
    def is_sequential(self) -> bool:
        return any(stage.is_sequential for stage in self.stages)

    @property
    def scans(self) -> list[Scan]:
        return list(dict.fromkeys(scan for stage in self.stages for scan in stage.scans))

    def map_stages(self, change: Callable[[Stage], Stage]) -> "Program":
        return replace(self, stages=tuple(map(change, self.stages)))

    def without_unread_stages(self) -> "Program":
        sources: dict[str, list[str]] = defaultdict(list)
        for stage in self.stages:
            sources[stage.name] += (node.attr for node in stage.reads)
        needed = set(walk(*self.result_names, operands=sources.__getitem__))
        return replace(self, stages=tuple(stage for stage in self.stages if stage.name in needed))


class InScans(Protocol):
    @property
    def scans(self) -> tuple[Scan, ...]: ...


S = TypeVar("S", bound=InScans)


def by_scan(members: Iterable[S], depth: int = 0) -> Iterator[tuple[Scan | None, list[S]]]:
    """Runs of stages or calls, each with the scan at this depth that it makes up, or None for those between scans."""
    for scans, run in groupby(members, key=lambda member: member.scans[depth : depth + 1]):
        yield scans[0] if scans else None, list(run)


def size_sources(parameters: tuple[Buffer, ...]) -> dict[Expr, tuple[int, int]]:
    """The parameter and axis that each size is read from."""
    sources: dict[Expr, tuple[int, int]] = {}
    for position, parameter in enumerate(parameters):
        for axis, extent in enumerate(parameter.shape):
            if extent.op == "size":
                sources.setdefault(extent, (position, axis))
    return sources
