"""What a target provides, so that the Python API can drive any of them.

A variant goes `lower(program, backend.machine)`, `store`, `load`, then `prepare` once for each set of shapes
and strides. The API checks types, shapes and overlap first, so a back end is only given calls that are right.
A cache hit starts at `load`: from there on, and in its own imports, a back end must not need the IR modules.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from tdsl.backends import cache
from tdsl.backends.cache import Entry
from tdsl.backends.machines import CPUS
from tdsl.lowering.machine import Machine

if TYPE_CHECKING:
    from tdsl.lowering.ir.expr import Expr
    from tdsl.lowering.pipeline import Lowered

# A NumPy array, or a device's own: anything with `dtype`, `shape`, and `strides` in bytes.
Array = Any


class Status(NamedTuple):
    """Whether a target works here. `detail` says on what it runs, or else what to install."""

    available: bool
    detail: str
    caveats: tuple[str, ...] = ()  # where its results may differ from other targets'

    def __str__(self) -> str:
        return "; ".join((self.detail if self.available else f"not available: {self.detail}", *self.caveats))


class Operand(NamedTuple):
    """A parameter or result of one call, apart from its address. Strides count elements, and may be 0 or negative."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> Operand:
        return Operand(array.dtype, tuple(array.shape), tuple(int(s) // array.dtype.itemsize for s in array.strides))

    @staticmethod
    def dense(dtype: np.dtype[Any], shape: tuple[int, ...]) -> Operand:
        return Operand(dtype, shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def span(self) -> tuple[int, int]:
        """Where its bytes start and stop, counted from the first element."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(extent - 1) * stride * self.dtype.itemsize for extent, stride in zip(self.shape, self.strides)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.dtype.itemsize


# Takes an array for each input (a run-time scalar is a 0-d NumPy array), and for each result an array, or None to
# have a dense one allocated. Returns the results. Addresses are aligned to the element size. Any array may be empty.
Invoker = Callable[[Sequence[Array], Sequence[Array | None]], Sequence[Array]]


class Executable(ABC):
    """One variant, ready to run."""

    @abstractmethod
    def prepare(self, inputs: Sequence[Operand], outputs: Sequence[Operand], in_place: bool) -> Invoker:
        """Works out all that shapes and strides decide. The invoker is kept, and called from any thread.

        `in_place` says that some result is the very same memory as a parameter. Nothing else overlaps a result.
        """

    def time_passes(self, invoker: Invoker, inputs: Sequence[Array], count: int) -> list[float]:
        """The seconds that each of its `count` passes takes in one call. The invoker is one of its own."""
        raise NotImplementedError


class Example(NamedTuple):
    """One call, which stands for all that are like it.

    A value that has a slot is that input of the kernel: any array of the same type, shape and strides, or any number
    of the same class that fits. Every other value must be the very same object again, and the other inputs then stay.
    """

    keywords: Sequence[str | None]  # for each value; None if it is given by position
    values: Sequence[Any]
    slots: Mapping[int, int]  # by position among the values
    inputs: Sequence[Array]
    outputs: Sequence[Array]  # those of `out=`, which must overlap the inputs in the same way again
    returns_tuple: bool


class Dispatcher(Protocol):
    """Runs a few prepared calls without any Python, and passes all other calls on."""

    call: Callable[..., Any]

    def shortcut(self, invoker: Invoker, example: Example) -> object:
        """What takes calls like the example straight to the invoker, or None if it cannot be done."""

    def promote(self, shortcut: object) -> None:
        """Has `call` try this shortcut, in place of the oldest."""


class Backend(ABC):
    """One target on one device."""

    machine: Machine
    fingerprint: str  # all that `build` depends on outside tdsl: compiler, flags, CPU features, device, driver

    def tuning_keys(self) -> list[str]:
        """What its tuning records are named by: today's key, which outlives upgrades, then earlier releases'."""
        return [self.machine.name]

    def warm_up(self) -> None:  # noqa: B027
        """A build is coming: starts, in the background, whatever can be done without the program."""

    @abstractmethod
    def source(self, lowered: Lowered) -> str:
        """The generated code."""

    def by_lanes(self, lowered: Lowered) -> list[Expr]:
        """The vector operations that the target has no instruction for."""
        return []

    @abstractmethod
    def build(self, lowered: Lowered) -> bytes:
        """All that `load` needs but the constants."""

    def store(self, key: str, lowered: Lowered) -> Entry:
        """Builds it, and puts it in the cache with the block of its constants."""
        from tdsl.lowering.graph.constants import ConstantBlock

        block = ConstantBlock()
        block.offsets_of(lowered.kernel.constants)
        return cache.put(key, self.build(lowered), data=block.pieces)

    @abstractmethod
    def load(self, entry: Entry, threads: int | None) -> Executable:
        """`entry.artifact` is what `build` returned, perhaps in another process."""

    def dispatcher(self, general: Callable[..., Any]) -> Dispatcher | None:
        """Something quicker to call than `general`, which it calls for whatever it has no shortcut for."""
        return None

    # The rest is for targets with arrays of their own. As written here, it serves NumPy's.

    def owns(self, value: object) -> bool:
        """Whether this is a device array, to be passed on as it is."""
        return False

    def for_arrays(self, arrays: Sequence[Array]) -> Backend:
        """The back end for the device that holds these arrays of its own. The same object for the same device."""
        return self

    def describe(self, value: Any) -> Hashable:
        """For an array of its own, all that a call's checks and `for_arrays` look at. None for any other value."""
        return None

    def locate(self, array: Array) -> tuple[int, int]:
        """A number for the allocation (0 for all host memory), and the byte offset of the first element in it."""
        return 0, array.__array_interface__["data"][0]

    def assign(self, destination: Array, source: Array) -> None:
        """Copies a dense result into an `out=` that could not be written directly."""
        destination[...] = source

    def finish(self, arrays: Sequence[Array]) -> None:  # noqa: B027
        """Waits until these results have been computed."""

    def to_host(self, array: Array) -> Array:
        return array


# Each target's module has `status(name) -> Status` and `backend(name) -> Backend`. The second returns the same
# object each time, and raises an `Error` with the status's detail if the target is not available.
MODULES = {
    **dict.fromkeys(("cpu", *CPUS), "tdsl.backends.runtime.target"),
    "opencl": "tdsl.backends.opencl.target",  # which also has `to_device(array, queue=None)`
    "interp": "tdsl.backends.interp",
}
