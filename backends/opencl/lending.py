"""Lending NumPy's memory to a device that shares it, so that a call copies nothing.

OpenCL leaves the result undefined if two buffers lie over the same host memory, and lets a driver work on a copy and
write all of it back. So no byte is lent twice at a time, and memory that others may write is never lent for writing.
"""

import threading

import pyopencl as cl

from tdsl.backends.opencl.memory import Bytes, Memory

_lent: dict[cl.Buffer, range] = {}  # the addresses, in all threads and queues
_lock = threading.Lock()


class Loans:
    """What one call has lent."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.buffers: dict[tuple[range, bool], cl.Buffer] = {}  # by the addresses, and whether it is writable

    def lend(self, data: Bytes, writable: bool) -> cl.Buffer | None:
        """Nothing if some of the memory is lent already, unless it is this very input."""
        self.memory.check_size(len(data))
        access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        wanted = range(start := data.ctypes.data, start + len(data))
        if not writable and (wanted, writable) in self.buffers:
            return self.buffers[wanted, writable]
        with _lock:
            if any(other.start < wanted.stop and wanted.start < other.stop for other in _lent.values()):
                return None
            buffer = cl.Buffer(self.memory.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=data)
            _lent[buffer] = wanted
        self.buffers[wanted, writable] = buffer
        return buffer

    def collect(self, buffer: cl.Buffer) -> None:
        """Waits until the host's memory has the buffer's new contents."""
        self.memory.mapped(buffer, cl.map_flags.READ).base.release(self.memory.queue).wait()

    def end(self) -> None:
        with _lock:
            for buffer in self.buffers.values():
                del _lent[buffer]
                buffer.release()
