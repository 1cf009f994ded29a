"""The on-disk cache: one file for each entry, written atomically, checked when read, private and limited in size."""

import atexit
import hashlib
import mmap
import os
import pickle
import struct
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from io import FileIO
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tdsl.backends.host import host
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import CACHE_LINE

_FORMAT = "v2"
_DEFAULT_MEGABYTES = 1024
# An entry is its artifact, its notes, then this: the artifact's length and a digest of all before. The artifact
# comes first so that the file of a shared library can be loaded as it is.
_FOOTER = struct.Struct("<Q32s")
_LEAST_MAPPED = 1 << 20  # bytes of data. Less is copied, since each mapping keeps a file open.
_LEAST_REMEMBERED = 1 << 20  # bytes of a file whose digest is kept
_SETTLING = 2  # seconds
_UNFINISHED = "unfinished-"
_ABANDONED_AFTER = 3600  # seconds

_unswept: int | None = None  # bytes added since this process last checked the size


class Entry(NamedTuple):
    path: str
    artifact: bytes
    notes: Any
    data: Any = None  # an array of bytes that starts a cache line, if there are any


class _DataFile(NamedTuple):
    """Entries with the same data share the file."""

    name: str
    size: int
    checksum: int  # a digest would take longer than all the rest of a start


def key(*parts: object) -> str:
    """A name for whatever these parts decide. Their `repr` must tell them apart."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:40]


@cache
def installation() -> str:
    """A digest of tdsl itself, the standard library included. As for Python's bytecode, sizes and times will do."""
    import tdsl.backends
    import tdsl.lowering
    import tdsl.stdlib

    digest = hashlib.sha256()
    # In a checkout the subpackages are not inside the package's folder.
    folders = [package.__path__[0] for package in (tdsl, tdsl.backends, tdsl.lowering, tdsl.stdlib)]
    for parent in folders:
        for item in sorted(os.scandir(parent), key=attrgetter("name")):
            if not item.is_dir():
                status = item.stat()
                digest.update(f"{item.path!a} {status.st_size} {status.st_mtime_ns}".encode())
            elif item.name != "__pycache__" and item.path not in folders:
                folders.append(item.path)
    return digest.hexdigest()


def get(name: str) -> Entry | None:
    """The entry, unless it is missing, damaged or open to others."""
    path = os.path.join(folder(), name)
    try:
        with open(path, "rb", buffering=0) as file:
            contents = file.readall() if host.is_private(os.fstat(file.fileno())) else b""
    except OSError:
        return None
    if len(contents) < _FOOTER.size:
        return None
    body = contents[: -_FOOTER.size]
    length, digest = _FOOTER.unpack(contents[-_FOOTER.size :])
    if digest != _digest(name, length, body):
        return None
    notes, data_file = pickle.loads(body[length:])
    if data_file and not _is_intact(data_file):
        return None
    touch(path)
    return Entry(path, body[:length], notes, data_file and _opened(data_file))


def put(name: str, artifact: bytes, notes: Any = None, data: Callable[[], Iterable[bytes]] = tuple) -> Entry:
    """`data` gives the same pieces at each call, and they add up to whole cache lines."""
    data_file = _write_data(data) if any(data()) else None
    body = artifact + pickle.dumps((notes, data_file))
    footer = _FOOTER.pack(len(artifact), _digest(name, len(artifact), body))
    return Entry(write_file(name, [body, footer]), artifact, notes, data_file and _opened(data_file))


def _write_data(pieces: Callable[[], Iterable[bytes]]) -> _DataFile:
    digest = hashlib.sha256()
    for piece in pieces():
        digest.update(piece)
    name = f"{digest.hexdigest()[:40]}.data"
    with FileIO(write_file(name, pieces())) as file:
        return _DataFile(name, os.fstat(file.fileno()).st_size, _checksum(file))


def _is_intact(data: _DataFile) -> bool:
    path = os.path.join(folder(), data.name)
    with suppress(OSError), FileIO(path) as file:
        status = os.fstat(file.fileno())
        is_whole = host.is_private(status) and status.st_size == data.size
        return is_whole and _checksum(file) == data.checksum and touch(path)
    return False


def _checksum(file: FileIO) -> int:
    words, total = np.empty(1 << 15, np.uint64), 0
    while length := file.readinto(words.data):
        total = (3 * total + int(words[: length // 8].sum())) % 2**64
    return total


def _opened(data: _DataFile) -> Any:
    with FileIO(os.path.join(folder(), data.name)) as file:
        if data.size >= _LEAST_MAPPED:
            return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        memory = np.empty(data.size + CACHE_LINE, np.uint8)
        aligned = memory[-memory.ctypes.data % CACHE_LINE :][: data.size]
        file.readinto(aligned.data)
        return aligned


def file_digest(path: str) -> str:
    """That of a large file is kept for as long as the file's size and times stay the same."""
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        name = key("digest", path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        # A file's clock is coarse, so one that is new may change again and show no sign of it.
        is_settled = max(status.st_mtime, status.st_ctime) < time.time() - _SETTLING
        is_kept = is_settled and status.st_size >= _LEAST_REMEMBERED
        if is_kept and (entry := get(name)):
            return str(entry.notes)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if is_kept:
        put(name, b"", digest)
    return digest


def library_path(entry: Entry) -> str:
    """A file that the system's loader accepts as the shared library in this entry."""
    if not host.library_suffix:
        return entry.path
    path = os.path.join(folder(), hashlib.sha256(entry.artifact).hexdigest()[:40] + host.library_suffix)
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        if host.is_private(os.fstat(file.fileno())) and file.readall() == entry.artifact:
            touch(path)
            return path
    return write_file(os.path.basename(path), [entry.artifact])


def write_file(name: str, pieces: Iterable[bytes | memoryview]) -> str:
    """Puts a file in the cache in one step, and returns its path."""
    path = os.path.join(folder(), name)
    with workspace() as scratch:
        draft = os.path.join(scratch, name)
        with open(draft, "wb") as file:
            file.writelines(pieces)
        _make_room(os.path.getsize(draft))
        os.chmod(draft, 0o700)
        try:
            os.replace(draft, path)
        except PermissionError:
            # Windows lets nobody replace a file that is in use. Whoever uses it has made the same one.
            if not os.path.exists(path):
                raise
    return path


def touch(path: str) -> bool:
    """Marks a file as recently used. False if it is gone."""
    try:
        os.utime(path)
    except OSError:
        return False
    return True


@contextmanager
def workspace() -> Iterator[str]:
    """An empty folder for files on their way into the cache."""
    import shutil
    import tempfile

    try:
        os.makedirs(folder(), 0o700, exist_ok=True)
        scratch = tempfile.mkdtemp(prefix=_UNFINISHED, dir=folder())
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise Error(
            f"cannot write to the kernel cache in {folder()}: {error.strerror}",
            hint="make room there, or set TDSL_CACHE_DIR to another folder",
        ) from None


def folder() -> str:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or host.cache_home(), "tdsl")
    return _usable_folder(os.environ.get("TDSL_CACHE_DIR") or usual)


@cache
def _usable_folder(root: str) -> str:
    root = os.path.abspath(os.path.expanduser(root))
    path = os.path.join(root, _FORMAT)
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        if host.is_private(os.stat(root)):
            os.makedirs(path, 0o700, exist_ok=True)
        if not (host.is_private(os.stat(root)) and host.is_private(os.stat(path))):
            problem = "other users can write to it"
        elif not os.access(path, os.W_OK):
            problem = "it is read-only"
        else:
            return path
    except OSError as error:
        problem = str(error.strerror)
    warnings.warn(f"tdsl cannot keep kernels in {root} ({problem}); set TDSL_CACHE_DIR to another folder", stacklevel=1)
    return _temporary_folder()


def _temporary_folder() -> str:
    import shutil
    import tempfile

    try:
        path, owner = tempfile.mkdtemp(prefix="tdsl-"), os.getpid()
    except OSError:
        raise Error("there is no folder to build kernels in", hint="set TDSL_CACHE_DIR to one of your own") from None

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:
            shutil.rmtree(path, ignore_errors=True)

    return path


def _digest(name: str, length: int, body: bytes) -> bytes:
    return hashlib.sha256(f"{name} {length} ".encode() + body).digest()


def _make_room(needed: int) -> None:
    """Removes the least recently used entries over the limit, and what killed processes left behind."""
    import shutil

    global _unswept
    megabytes = os.environ.get("TDSL_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"TDSL_CACHE_MB must be a whole number of megabytes, not {megabytes!r}")
    limit = int(megabytes) << 20
    # Listing a large folder is slow, so a process does it for its first entry and then now and again.
    if _unswept is not None and _unswept + needed < limit // 64:
        _unswept += needed
        return
    _unswept = 0
    files = []
    for item in list(os.scandir(folder())):
        with suppress(FileNotFoundError):
            status = item.stat()
            if not item.name.startswith(_UNFINISHED):
                files.append((status.st_mtime, status.st_size, item.path))
            elif status.st_mtime < time.time() - _ABANDONED_AFTER:
                shutil.rmtree(item.path, ignore_errors=True)
    excess = needed + sum(size for _, size, _ in files) - limit
    for used, size, path in sorted(files):
        # What was used a moment ago may be about to be loaded.
        if excess <= 0 or used > time.time() - 10:
            break
        with suppress(FileNotFoundError, PermissionError):
            os.unlink(path)
        excess -= size
