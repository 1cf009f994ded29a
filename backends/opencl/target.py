"""The OpenCL back end, as the Python API sees it."""

from __future__ import annotations

import pickle
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array as DeviceArray

from tdsl.backends.cache import Entry
from tdsl.backends.interface import Array, Backend, Executable, Operand, Status
from tdsl.backends.opencl.device import Device, check_process, default_queue
from tdsl.backends.opencl.launch import Loaded, queue_for
from tdsl.backends.opencl.memory import byte_strides, bytes_of, memory_of
from tdsl.lowering.errors import Error

if TYPE_CHECKING:
    from tdsl.lowering.pipeline import Lowered


class OpenCL(Backend):
    def __init__(self, device: Device) -> None:
        self.device, self.machine, self.fingerprint = device, device.machine, device.fingerprint
        self._copiers: dict[tuple[int, int], Executable] = {}

    def tuning_keys(self) -> list[str]:
        return [f"opencl on {self.device.name}", self.device.released_fingerprint]

    def source(self, lowered: Lowered) -> str:
        from tdsl.backends.opencl.generate import generate

        return generate(lowered, self.device.argument_bytes).source

    def build(self, lowered: Lowered) -> bytes:
        from tdsl.backends.opencl.fitting import fitted

        return pickle.dumps(fitted(lowered, self.device))

    def load(self, entry: Entry, threads: int | None) -> Executable:
        return Loaded(pickle.loads(entry.artifact), self.device, entry.data)

    def owns(self, value: object) -> bool:
        return isinstance(value, DeviceArray)

    def for_arrays(self, arrays: Sequence[Array]) -> Backend:
        check_process()
        memory = memory_of(queue_for(arrays))
        for array in arrays:
            if array.context is not memory.context and array.context != memory.context:
                hint = "make them all with tdsl.to_device(array, queue) and one queue"
                raise Error("the device arrays of a call must be in one OpenCL context, and have a queue", hint=hint)
            if array.offset % array.dtype.itemsize or not array.dtype.isnative:
                raise Error("a device array must be aligned to its element size, and in the device's byte order")
        return self if memory.device is self.device else _backend_on(memory.device)

    def describe(self, value: Any) -> Hashable:
        if not isinstance(value, DeviceArray):
            return None
        dtype = value.dtype
        return dtype, value.shape, value.strides, value.queue or value.context, value.offset % dtype.itemsize

    def locate(self, array: Array) -> tuple[int, int]:
        if not isinstance(array, DeviceArray):
            return super().locate(array)
        return (-1 if array.base_data is None else array.base_data.int_ptr), array.offset  # type: ignore[union-attr]

    def assign(self, destination: Array, source: Array) -> None:
        if not isinstance(destination, DeviceArray):
            destination[...] = self.to_host(source)
            return
        kind = (source.dtype.itemsize, source.ndim)
        if kind not in self._copiers:
            from tdsl.backends.opencl.fitting import fitted
            from tdsl.backends.opencl.generate import copy_program
            from tdsl.lowering.pipeline import lower

            self._copiers[kind] = Loaded(fitted(lower(copy_program(*kind), self.machine), self.device), self.device)
        launch = self._copiers[kind].prepare([Operand.of(source)], [Operand.of(destination)], False)
        launch([source], [destination])

    def finish(self, arrays: Sequence[Array]) -> None:
        with self.device.reporting():
            for array in filter(self.owns, arrays):
                array.finish()

    def to_host(self, array: Array) -> Array:
        if not isinstance(array, DeviceArray):
            return array
        operand, result = Operand.of(array), np.empty(array.shape, array.dtype)
        with self.device.reporting():
            array.finish()
            memory = memory_of(queue_for([array]))
            memory.download_array(result, operand, array.base_data, array.offset + operand.span[0])
        return result


def status(name: str) -> Status:
    try:
        device = backend(name).device
    except Error as error:
        return Status(False, error.message)
    return Status(True, device.name, device.caveats + (() if device.has_f64 else ("there is no f64",)))


def backend(name: str) -> OpenCL:
    check_process()
    return _backend_on(memory_of(default_queue()).device)


def to_device(array: Any, queue: cl.CommandQueue | None = None) -> DeviceArray:
    check_process()
    if queue is not None and not isinstance(queue, cl.CommandQueue):
        raise Error(f"queue must be a pyopencl.CommandQueue, not {type(queue).__name__}")
    memory = memory_of(queue or default_queue())
    dense = Operand.dense(array.dtype, array.shape)
    with memory.device.reporting():
        buffer = memory.upload(bytes_of(np.ascontiguousarray(array), dense.span))
    return memory.array(buffer, array.dtype, array.shape, byte_strides(dense))


@lru_cache(maxsize=16)
def _backend_on(device: Device) -> OpenCL:
    return OpenCL(device)
