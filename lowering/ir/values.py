"""The bytes of a constant tensor.

A model's weights would be in memory three times over: as they were loaded, as they are packed, and in the kernel's
block. So large ones wait in a temporary file, and a pass reads one only for as long as it needs it.
"""

import mmap
import os
import weakref
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from threading import Lock

import numpy as np

from tdsl.lowering.ir.ops import Array

LEAST_FILED = 1 << 17  # bytes. Fewer stay in memory.
_PIECE = 1 << 18  # a whole number of pages on every system
# Bytes. A larger file would outlive more of its constants, and smaller ones would use up a process's open files.
_FULL_FILE = 1 << 28


class Values:
    """Dense and little-endian. Two are equal if their bytes are."""

    def __init__(self, source: Array | bytes) -> None:
        flat = np.frombuffer(source, np.uint8) if isinstance(source, bytes) else source.ravel().view(np.uint8)
        self._length, self._digest = len(flat), sha256(flat.data).digest()
        self._place = _File.add(flat) if len(flat) >= LEAST_FILED else None
        self._bytes = b"" if self._place else flat.tobytes()

    def pieces(self) -> Iterator[bytes]:
        if not self._place:
            yield self._bytes
            return
        file, start = self._place
        for done in range(0, self._length, _PIECE):
            yield file.read(start + done, min(_PIECE, self._length - done))

    def as_array(self, dtype: np.dtype[np.generic]) -> Array:
        if not self._place:
            return np.frombuffer(self._bytes, dtype)
        flat = np.empty(self._length, np.uint8)
        for k, piece in enumerate(self.pieces()):
            flat.data[k * _PIECE : (k + 1) * _PIECE] = piece
        return flat.view(dtype)

    def __bytes__(self) -> bytes:
        return b"".join(self.pieces())

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Values) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)


class _File:
    """It has no name, so nothing is left behind. A forked process may read it, but adds to a file of its own."""

    _by_process: "weakref.WeakValueDictionary[int, _File]" = weakref.WeakValueDictionary()  # noqa: RUF012

    def __init__(self) -> None:
        import tempfile  # slow to import, and seldom needed

        self._stream, self._lock, self._end = tempfile.TemporaryFile(buffering=0), Lock(), 0  # noqa: SIM115
        weakref.finalize(self, self._stream.close)

    @classmethod
    def add(cls, flat: Array) -> "tuple[_File, int] | None":
        """Where the bytes now are, or None if there is no room for them."""
        with suppress(OSError):
            file = cls._by_process.get(os.getpid())
            if file is None or file._end >= _FULL_FILE:
                file = cls._by_process[os.getpid()] = cls()
            return file, file._append(flat.data)
        return None

    def _append(self, left: memoryview) -> int:
        with self._lock:
            start = self._stream.seek(self._end + -self._end % mmap.ALLOCATIONGRANULARITY)
            while left:
                left = left[self._stream.write(left) :]
            self._end = self._stream.tell()
        return start

    def read(self, start: int, length: int) -> bytes:
        """By mapping, which leaves alone the position that forked processes share."""
        with mmap.mmap(self._stream.fileno(), length, access=mmap.ACCESS_READ, offset=start) as mapped:
            return mapped[:]
