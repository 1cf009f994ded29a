"""Running a program: arrays to buffers, sizes to arguments, and kernels into the queue in order."""

import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import groupby
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from tdsl.backends.interface import Array, Executable, Invoker, Operand
from tdsl.backends.opencl.device import Device, check_process, default_queue
from tdsl.backends.opencl.lending import Loans
from tdsl.backends.opencl.manifest import INT_MAX, Entrance, Manifest, reciprocal
from tdsl.backends.opencl.memory import Memory, byte_strides, bytes_of, memory_of
from tdsl.lowering.errors import Error

_VECTOR_BYTES = 16


class Loaded(Executable):
    """A source text, which macros make into up to four programs: for 64-bit indices and for unaligned arrays."""

    def __init__(self, manifest: Manifest, device: Device, block: Any = None) -> None:
        self.manifest, self.device, self._block = manifest, device, block
        self._programs: dict[tuple[str, ...], cl.Program] = {}
        self._smaller: dict[int, Loaded] = {}
        self._constants: list[cl.Buffer | None] = []

    def program(self, macros: tuple[str, ...]) -> cl.Program:
        if macros not in self._programs:
            self._programs[macros] = self.device.program(self.manifest.source, macros)
        return self._programs[macros]

    def constants(self, memory: Memory) -> list[cl.Buffer | None]:
        """They go to the device only once."""
        if not self._constants:
            places = self.manifest.constants
            self._constants = [memory.constant(self._block[a:b].data) if a < b else None for a, b in places]
        return self._constants

    def in_groups_of(self, largest: int) -> "Loaded":
        if largest not in self._smaller:
            from tdsl.backends.opencl.fitting import refitted

            manifest = refitted(self.manifest, self._block, self.device, largest)
            self._smaller[largest] = Loaded(manifest, self.device, self._block)
        return self._smaller[largest]

    def prepare(self, inputs: Sequence[Operand], outputs: Sequence[Operand], in_place: bool) -> Invoker:
        return Call(self, [*inputs, *outputs], len(inputs), in_place)

    def time_passes(self, invoker: Any, inputs: Sequence[Array], count: int) -> list[float]:
        """By the host's clock, so each includes a wait for the device."""
        results = [None] * (len(invoker.operands) - len(inputs))
        invoker(inputs, results)
        call, seconds = copy(invoker.in_smaller_groups or invoker), dict[int, float]()
        call.seconds = seconds
        call(inputs, results)
        return [seconds.get(id(entrance), 0) for entrance in call.loaded.manifest.entrances]


class _GroupTooLargeError(Exception):
    """Only a built kernel can say how large its groups may be. The argument is the most that it allows."""


class _Ready(NamedTuple):
    """A kernel with all its arguments set but the buffers."""

    kernel: cl.Kernel
    slots: tuple[tuple[int, int], ...]  # for each buffer, its argument and its operand
    items: tuple[int]
    group: tuple[int]
    packer: struct.Struct
    values: list[bytes]  # the offsets, the numbers and the reciprocals
    table: cl.Buffer | None  # held, since a kernel does not hold its arguments


class Call:
    """Calls with one set of shapes and strides."""

    def __init__(self, loaded: Loaded, operands: list[Operand], input_count: int, in_place: bool) -> None:
        self.loaded, self.operands, self.input_count, self.in_place = loaded, operands, input_count, in_place
        manifest = loaded.manifest
        known = {name: operands[k].shape[axis] for name, k, axis in manifest.sizes}
        known |= {name: operands[k].strides[axis] for name, k, axis in manifest.strides}
        self.spans = [operand.span for operand in operands]
        self.strides = [byte_strides(operand) for operand in operands]
        self.arena = manifest.arena(known)
        self.entrances = [(each, given) for each in manifest.entrances if (given := each.formulas(known))[0] > 0]
        self.is_wide = not all(entrance.indices.fit_32_bits(given) for entrance, given in self.entrances)
        self.lock = threading.Lock()  # a kernel's arguments are shared, from being set until it is in the queue
        self.kernels: dict[tuple[str, ...], list[cl.Kernel]] = {}
        self.placed: tuple[list[int], bool] | None = None
        self.ready: list[_Ready] = []
        self.in_smaller_groups: Call | None = None
        self.seconds: dict[int, float] | None = None  # if launches are timed: by the `id` of the entrance

    def __call__(self, inputs: Sequence[Array], outputs: Sequence[Array | None]) -> Sequence[Array]:
        check_process()
        if self.in_smaller_groups:
            return self.in_smaller_groups(inputs, outputs)
        arrays = [*inputs, *outputs]
        on_device = [array for array in arrays if isinstance(array, DeviceArray)]
        loans = None
        try:
            memory = memory_of(queue_for(on_device))
            loans = Loans(memory) if memory.device.shares_memory and not on_device else None
            return self.run(arrays, on_device, memory, loans)
        except cl.Error as error:
            raise self.loaded.device.failure(error) from None
        except _GroupTooLargeError as error:
            smaller = self.loaded.in_groups_of(*error.args)
            self.in_smaller_groups = Call(smaller, self.operands, self.input_count, self.in_place)
        finally:
            if loans:
                loans.end()
        return self(inputs, outputs)

    def run(self, arrays: list[Any], on_device: list[DeviceArray], memory: Memory, loans: Loans | None) -> list[Array]:
        queue = memory.queue
        buffers: list[Any] = []
        offsets = []
        misaligned = 0
        for k, array in enumerate(arrays):
            if array is None:
                dtype, shape, _ = self.operands[k]
                if on_device:
                    array = memory.array(memory.allocate(self.spans[k][1]), dtype, shape, self.strides[k])
                else:
                    array = np.empty(shape, dtype)
                arrays[k] = array
            if isinstance(array, DeviceArray):
                buffers.append(array.base_data)
                offsets.append(array.offset)
                misaligned |= memory.device.shares_memory and _wraps_host_memory(array.base_data)
            else:
                buffers.append(self.host_buffer(k, arrays, buffers, memory, loans))
                offsets.append(-self.spans[k][0])
                # A kernel may be given lent memory where it lies, or an aligned copy of it.
                misaligned |= array.ctypes.data if loans else 0
            misaligned |= offsets[k]
        buffers += self.loaded.constants(memory)
        arena = list(map(memory.allocate, self.arena))
        buffers += [arena[slot] for slot in self.loaded.manifest.slots]

        others = {a.queue for a in on_device if a.queue is not queue and a.queue is not None and a.queue != queue}
        waits = [event for array in on_device for event in array.events]
        waits += map(cl.enqueue_marker, others)
        for event in waits:
            # A queue need not start its work until it is flushed. A user's event has none.
            if (source := event.command_queue) is not None and source != queue:
                source.flush()
        done = self.enqueue(memory, buffers, (offsets, misaligned % _VECTOR_BYTES != 0), waits)
        for other in others:
            queue.flush()
            cl.enqueue_barrier(other, wait_for=done)

        for k in range(self.input_count, len(arrays)):
            if isinstance(arrays[k], DeviceArray):
                arrays[k].events[:] = done  # they follow its earlier events; `add_event` may wait for those
            elif loans and _wraps_host_memory(buffers[k]):
                loans.collect(buffers[k])
            else:
                memory.download_array(arrays[k], self.operands[k], buffers[k])
        for event in done if loans else ():
            event.wait()  # if every result is empty, nothing else has waited for the kernels that read the loans
        return arrays[self.input_count :]

    def host_buffer(self, k: int, arrays: list[Any], earlier: list[Any], memory: Memory, loans: Loans | None) -> Any:
        array, (low, high) = arrays[k], self.spans[k]
        is_result = k >= self.input_count
        if low == high:
            return None
        twins = [j for j, other in enumerate(arrays) if self.in_place and _is_same_memory(array, other)]
        if twins and twins[0] < k and self.spans[twins[0]] == (low, high):
            return earlier[twins[0]]
        written = [arrays[j] for j in twins if j >= self.input_count and self.spans[j] == (low, high)]
        data, writable = bytes_of((*written, array)[0], (low, high)), is_result or bool(written)
        has_gaps = (*written, array)[0].nbytes < high - low  # which another thread may be writing
        if loans and not (writable and has_gaps) and (lent := loans.lend(data, writable)):
            return lent
        if is_result:
            return memory.allocate(high - low)
        return memory.upload(data) if written else memory.read_only_copy(data)

    def enqueue(
        self, memory: Memory, buffers: list[Any], placed: tuple[list[int], bool], waits: list[cl.Event]
    ) -> list[cl.Event]:
        """Returns what to wait for: an event for each launch, and within a scan that of its last step."""
        queue, events = memory.queue, dict[int, cl.Event]()
        with self.lock:
            if placed != self.placed:
                self.ready, self.placed = self.make_ready(*placed), placed
            if not memory.is_in_order:
                cl.enqueue_barrier(queue)
            for ready in self.ready:
                for argument, operand in ready.slots:
                    ready.kernel.set_arg(argument, buffers[operand] or memory.placeholder)
            for k, steps in self.launches(range(len(self.ready))):
                ready, entrance = self.ready[k], self.entrances[k][0]
                if steps:
                    ready = self.ready[k] = _at_steps(ready, entrance, steps)
                events[k] = cl.enqueue_nd_range_kernel(queue, ready.kernel, ready.items, ready.group, None, waits)
                waits = [events[k]]
                if self.seconds is not None:
                    began = perf_counter()
                    queue.finish()
                    self.seconds[id(entrance)] = self.seconds.get(id(entrance), 0) + perf_counter() - began
            if not memory.is_in_order:
                cl.enqueue_barrier(queue)
        return list(events.values()) or waits

    def launches(self, members: Iterable[int], steps: tuple[int, ...] = ()) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each in turn, as its place among the entrances and the steps of the scans that it lies in."""
        depth = len(steps)
        for scan, group in groupby(members, lambda k: self.entrances[k][0].steps[depth : depth + 1]):
            run = list(group)
            for step in range(self.entrances[run[0]][1][1 + depth]) if scan else ():
                yield from self.launches(run, (*steps, step))
            yield from () if scan else ((k, steps) for k in run)

    def make_ready(self, offsets: list[int], misaligned: bool) -> list[_Ready]:
        itemsizes = [operand.dtype.itemsize for operand in self.operands]
        origins = [offset // size for offset, size in zip(offsets, itemsizes)]
        origins += [0] * (len(self.loaded.manifest.constants) + len(self.loaded.manifest.slots))
        ends = [origin + span[1] // size for origin, span, size in zip(origins, self.spans, itemsizes)]
        is_wide = self.is_wide or max(ends) > INT_MAX
        macros = ("WIDE_INDICES",) * is_wide + ("UNALIGNED_ARRAYS",) * misaligned
        if macros not in self.kernels:
            self.kernels[macros] = self.built_kernels(macros)
        pairs = zip(self.kernels[macros], self.entrances)
        return [_bind(kernel, entrance, given, origins, is_wide) for kernel, (entrance, given) in pairs]

    def built_kernels(self, macros: tuple[str, ...]) -> list[cl.Kernel]:
        device = self.loaded.device
        if "WIDE_INDICES" in macros and not device.has_long:
            raise Error(f"these sizes need 64-bit indices, which {device.name} does not have", hint="work in pieces")
        kernels = [cl.Kernel(self.loaded.program(macros), entrance.name) for entrance, _ in self.entrances]
        for kernel, (entrance, _) in zip(kernels, self.entrances):
            if (largest := device.largest_group(kernel, entrance.group_size)) < entrance.group_size:
                raise _GroupTooLargeError(largest)
        return kernels


def _bind(kernel: cl.Kernel, entrance: Entrance, given: list[int], origins: list[int], is_wide: bool) -> _Ready:
    groups, numbers, divisors = given[0], given[1 : 1 + entrance.number_count], given[1 + entrance.number_count :]
    index, count = struct.Struct("q" if is_wide else "i"), len(entrance.buffers)
    values = [index.pack(number) for number in (*(origins[operand] for operand in entrance.buffers), *numbers)]
    if not is_wide:
        values += [struct.pack("II", *reciprocal(min(max(divisor, 1), INT_MAX))) for divisor in divisors]
    table = _table(kernel, count, values) if entrance.takes_table else None
    for k, value in () if table else enumerate(values):
        kernel.set_arg(2 * k + 1 if k < count else count + k, value)
    slots = tuple((k if table else 2 * k, operand) for k, operand in enumerate(entrance.buffers))
    return _Ready(kernel, slots, (groups * entrance.group_size,), (entrance.group_size,), index, values, table)


def _at_steps(ready: _Ready, entrance: Entrance, steps: tuple[int, ...]) -> _Ready:
    count, packed = len(entrance.buffers), list(map(ready.packer.pack, steps))
    if entrance.takes_table:
        values = [*ready.values[:count], *packed, *ready.values[count + len(steps) :]]
        return ready._replace(table=_table(ready.kernel, count, values))
    for k, value in enumerate(packed):
        ready.kernel.set_arg(2 * count + k, value)
    return ready


def _table(kernel: cl.Kernel, argument: int, values: list[bytes]) -> cl.Buffer:
    table = cl.Buffer(kernel.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=b"".join(values))
    kernel.set_arg(argument, table)
    return table


def queue_for(arrays: Sequence[DeviceArray]) -> cl.CommandQueue:
    """The queue of the first array that has one."""
    for array in arrays:
        if array.queue is not None:
            return array.queue
    return default_queue()


def _wraps_host_memory(buffer: Any) -> bool:
    """Then it may start at any address."""
    return type(buffer) is cl.Buffer and bool(buffer.flags & cl.mem_flags.USE_HOST_PTR)


def _is_same_memory(array: Array, other: Array | None) -> bool:
    return isinstance(other, np.ndarray) and array.ctypes.data == other.ctypes.data
