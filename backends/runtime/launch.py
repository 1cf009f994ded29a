"""Calling a built kernel, through the pool in `pool.c`."""

from array import array as words
from collections.abc import Sequence
from copy import copy
from math import prod
from typing import Any, Protocol

import numpy as np

from tdsl.backends.cache import Entry, library_path
from tdsl.backends.host import host
from tdsl.backends.host.foreign import Library
from tdsl.backends.interface import Array, Executable, Invoker, Operand
from tdsl.backends.runtime import dispatcher
from tdsl.backends.runtime.allocation import address_of, allocator
from tdsl.lowering.errors import CompilerBug, Error

# The least estimated work for each thread. It is several times what waking one costs the caller.
# At 0, everything that can be divided is.
MIN_CYCLES = 100_000

_MOST_CACHED = 24 << 20  # bytes that one call can count on, however large a server's cache is
_IN_PLACE, _STREAM = 1, 2  # the frame's flags
_TIMES = 4  # the place of that word in a plan
_NO_MEMORY, _CANNOT_LOAD = 1, 3  # statuses of runtime.h


class Runner(Protocol):
    """Where kernels run: in this process, or in an emulator."""

    def open(self, entry: Entry) -> tuple[Any, int, int]:
        """What keeps the kernel loaded, and the addresses of its two functions."""

    def run(self, invoker: "NativeInvoker", arrays: Sequence[Array]) -> int:
        """A status of `runtime.h`."""


class InProcess:
    def __init__(self, runtime: Entry) -> None:
        self.library = Library(library_path(runtime))
        self.library.function("tdsl_start_pool", "void(*)(void)")()
        self._launch = self.library.function("tdsl_launch", "int(*)(char *, int64_t *)")
        self.extension = dispatcher.extension(self.library)
        self.address_of = self.extension.address_of if self.extension else address_of
        host.at_fork(after_in_child=self.library.function("tdsl_reset_pool", "void(*)(void)"))

    def open(self, entry: Entry) -> tuple[Any, int, int]:
        library = Library(library_path(entry))
        return library, library.address("tdsl_measure"), library.address("tdsl_run")

    def run(self, invoker: "NativeInvoker", arrays: Sequence[Array]) -> int:
        if self.extension:
            return self.extension.launch(invoker.plan, *arrays)
        return int(self._launch(invoker.plan, list(map(address_of, arrays))))


class NativeExecutable(Executable):
    def __init__(self, runner: Runner, entry: Entry, threads: int | None) -> None:
        self.runner, self.threads, self.constants = runner, threads, entry.data
        self.loaded, *self.functions = runner.open(entry)

    def prepare(self, inputs: Sequence[Operand], outputs: Sequence[Operand], in_place: bool) -> Invoker:
        return NativeInvoker(self, [*inputs, *outputs], len(outputs), in_place)

    def time_passes(self, invoker: Any, inputs: Sequence[Array], count: int) -> list[float]:
        if not isinstance(self.runner, InProcess):
            raise Error("passes cannot be timed under an emulator")
        nanoseconds, plan, timed = np.zeros(count, np.int64), words("q", invoker.plan), copy(invoker)
        plan[_TIMES] = address_of(nanoseconds)
        timed.plan = plan.tobytes()
        timed(inputs, [None] * len(timed.allocators))
        return list(nanoseconds / 1e9)


class NativeInvoker:
    def __init__(self, executable: NativeExecutable, operands: list[Operand], results: int, in_place: bool) -> None:
        self.executable, self.operands = executable, operands
        self.allocators = [allocator(operand) for operand in operands[-results:]]
        traffic = sum(_bytes_touched(operand) for operand in operands)
        cached = min(host.last_level_cache_bytes * 3 // 4, _MOST_CACHED)  # other cores have their share
        # In place, the lines to be written have just been read, so there is nothing to save by streaming.
        frame = [_IN_PLACE if in_place else _STREAM if traffic > cached else 0]
        places = []
        for operand in operands:
            places.append(len(frame))
            frame += [0, *operand.shape, *operand.strides]
        frame.append(0 if executable.constants is None else address_of(executable.constants))
        threads = executable.threads or host.cpu_count()
        head = [*executable.functions, threads, MIN_CYCLES, 0, len(places), len(frame)]
        self.plan = words("q", head + places + frame).tobytes()  # a `tdsl_plan`

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> list[Array]:
        results = [allocate() if output is None else output for output, allocate in zip(outputs, self.allocators)]
        status = self.executable.runner.run(self, [*inputs, *results])
        if status == _NO_MEMORY:
            raise MemoryError("its intermediate values do not fit")
        if status == _CANNOT_LOAD:
            raise Error("the emulator cannot load this kernel", hint="unset TDSL_CFLAGS if it asks for a sanitizer")
        if status:
            raise CompilerBug(f"a checked call failed with status {status} of runtime.h")
        return results


def _bytes_touched(operand: Operand) -> int:
    return operand.dtype.itemsize * prod(extent for extent, stride in zip(operand.shape, operand.strides) if stride)
