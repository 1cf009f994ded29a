"""Device memory: a pool for each queue, and the ways in and out for NumPy arrays."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray
from pyopencl.array import Array as DeviceArray
from pyopencl.tools import ImmediateAllocator, MemoryPool

from tdsl.backends.interface import Operand
from tdsl.backends.opencl.device import device_of
from tdsl.lowering.errors import Error

Bytes = NDArray[np.uint8]
# One thread cannot fill pinned memory as fast as the bus empties it, so a few take turns, each with its own piece.
_PIECE_BYTES, _PIECES = 4 << 20, 4
_SMALL_BYTES = 4096


class Memory:
    """A freed buffer is handed out again at once, which is safe because all its users are in the one queue."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue, self.context = queue, queue.context
        self.device = device_of(self.context, queue.device)
        self.is_in_order = not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._pool = MemoryPool(ImmediateAllocator(queue))
        self._pinned: list[Bytes] = []
        self._pinned_lock = threading.Lock()
        self._small_constant = lru_cache(maxsize=256)(self.constant)
        self.placeholder = self.constant(b"\0")  # for an empty tensor: pyopencl 2025 and older refuse None

    def allocate(self, size: int) -> Any:
        """A buffer, or None for no bytes."""
        if size <= self.device.largest_allocation // 2:
            return self._pool(size) if size else None
        self.check_size(size)
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)  # the pool would round it up, past the limit

    def array(self, buffer: Any, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...]) -> DeviceArray:
        # The ordinary constructor checks the shape with NumPy, which takes longer than a launch.
        return DeviceArray(
            None, shape, dtype, allocator=self._pool, data=buffer, strides=strides,
            _fast=True, _size=prod(shape), _context=self.context, _queue=self.queue,
        )  # fmt: skip

    def read_only_copy(self, data: Bytes) -> Any:
        """Scalars and small parameters seldom change between calls, so their copies are kept."""
        return self._small_constant(data.tobytes()) if len(data) <= _SMALL_BYTES else self.upload(data)

    def upload(self, data: Bytes) -> Any:
        buffer = self.allocate(len(data))

        def move(pinned: Bytes, start: int) -> None:
            pinned[:] = data[start : start + len(pinned)]
            cl.enqueue_copy(self.queue, buffer, pinned, dst_offset=start)

        if self._is_staged(data):
            self._in_pieces(len(data), move)
        elif len(data):
            cl.enqueue_copy(self.queue, buffer, data)
        return buffer

    def download(self, data: Bytes, buffer: Any, offset: int = 0) -> None:
        def move(pinned: Bytes, start: int) -> None:
            cl.enqueue_copy(self.queue, pinned, buffer, src_offset=offset + start)
            data[start : start + len(pinned)] = pinned

        if self._is_staged(data):
            self._in_pieces(len(data), move)
        elif len(data):
            cl.enqueue_copy(self.queue, data, buffer, src_offset=offset)

    def download_array(self, array: NDArray[Any], operand: Operand, buffer: Any, offset: int = 0) -> None:
        """Fills the array from elements laid out as the operand says, the lowest of them at this byte offset."""
        if array.flags.c_contiguous and operand == Operand.dense(operand.dtype, operand.shape):
            self.download(bytes_of(array, operand.span), buffer, offset)
        elif array.size:
            low, high = operand.span
            self.download(data := np.empty(high - low, np.uint8), buffer, offset)
            array[...] = np.ndarray(operand.shape, operand.dtype, data, -low, byte_strides(operand))

    def _is_staged(self, data: Bytes) -> bool:
        return not self.device.shares_memory and len(data) > _PIECE_BYTES // 4

    def _in_pieces(self, size: int, move: Callable[[Bytes, int], None]) -> None:
        def take_turns(turn: int) -> None:
            for start in range(turn * _PIECE_BYTES, size, _PIECES * _PIECE_BYTES):
                move(self._pinned[turn][: size - start], start)

        with self._pinned_lock, ThreadPoolExecutor(_PIECES) as threads:
            while len(self._pinned) < _PIECES:
                buffer = cl.Buffer(self.context, cl.mem_flags.ALLOC_HOST_PTR, _PIECE_BYTES)
                self._pinned.append(self.mapped(buffer, cl.map_flags.READ | cl.map_flags.WRITE))
            list(threads.map(take_turns, range(_PIECES)))

    def mapped(self, buffer: cl.Buffer, access: Any) -> Any:
        return cl.enqueue_map_buffer(self.queue, buffer, access, 0, (buffer.size,), np.dtype(np.uint8))[0]

    def constant(self, data: bytes | memoryview) -> cl.Buffer:
        self.check_size(len(data))
        return cl.Buffer(self.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=data)

    def check_size(self, size: int) -> None:
        if size > (limit := self.device.largest_allocation):
            message = f"{self.device.name} is out of memory: an array needs {size:,} bytes, and its limit is {limit:,}"
            raise Error(message, hint="work in pieces")


@lru_cache(maxsize=16)
def memory_of(queue: cl.CommandQueue) -> Memory:
    return Memory(queue)


def bytes_of(array: NDArray[Any], span: tuple[int, int]) -> Bytes:
    """All the memory from an array's lowest element to its highest."""
    if array.flags.c_contiguous:
        return array.reshape(-1).view(np.uint8)
    address, read_only = array.__array_interface__["data"]
    interface = {"version": 3, "typestr": "|u1", "shape": (span[1] - span[0],), "data": (address + span[0], read_only)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))


def byte_strides(operand: Operand) -> tuple[int, ...]:
    return tuple(stride * operand.dtype.itemsize for stride in operand.strides)
