"""AArch64 kernels on another CPU: one long-lived `worker.c` under qemu, on shared memory."""

import atexit
import mmap
import os
import re
import subprocess
import threading
from array import array as words
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tdsl.backends import cache
from tdsl.backends.interface import Array
from tdsl.backends.runtime.allocation import address_of
from tdsl.backends.runtime.launch import NativeInvoker
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import CACHE_LINE

_PATH_BYTES = 4096
_MEMORY_KEPT = 64 << 20
_SYSROOT = "/usr/aarch64-linux-gnu"


def hwcaps(command: Sequence[str]) -> list[int]:
    """The emulated CPU's AT_HWCAP and AT_HWCAP2, which the C library's loader prints on request."""
    environment = _environment()
    loader = [f"{environment['QEMU_LD_PREFIX']}/lib/ld-linux-aarch64.so.1", "--version"]
    done = subprocess.run([*command, "-E", "LD_SHOW_AUXV=1", *loader], env=environment, capture_output=True, text=True)
    found = re.findall(r"^AT_HWCAP2?: +(\w+)$", done.stdout, re.MULTILINE)
    if not found:
        hint = "check TDSL_QEMU_CPU, and that libc6-dev-arm64-cross is installed"
        raise Error(f"the AArch64 emulator does not start: {done.stderr.strip()}", hint=hint)
    return [int(bits, 16) for bits in [*found, "0"][:2]]


def _environment() -> dict[str, str]:
    return {"QEMU_LD_PREFIX": _SYSROOT, **{name: text for name, text in os.environ.items() if name != "LD_PRELOAD"}}


class Worker:
    def __init__(self, command: Sequence[str]) -> None:
        self._file = os.memfd_create("tdsl")
        self.memory = self._map(mmap.PAGESIZE)
        # In a session of its own, so that Ctrl-C reaches only Python. It ends when its input closes.
        self.process = subprocess.Popen(
            [*command, str(self._file)],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=[self._file],
            env=_environment(),
            start_new_session=True,
        )

    def reserve(self, size: int) -> None:
        if not size <= len(self.memory) <= max(size, _MEMORY_KEPT):
            self.memory = self._map(size)

    def _map(self, size: int) -> mmap.mmap:
        os.ftruncate(self._file, size)
        return mmap.mmap(self._file, size)

    def request(self) -> int | None:
        """The status, or None if the worker is dead."""
        assert self.process.stdin and self.process.stdout
        try:
            self.process.stdin.write(words("Q", [len(self.memory)]).tobytes())
        except BrokenPipeError:
            return None
        return next(iter(self.process.stdout.read(1)), None)

    def stop(self) -> str:
        """Returns its last words."""
        self.process.kill()
        complaint = self.process.communicate()[1].decode(errors="replace").strip()
        os.close(self._file)
        return complaint or f"exit status {self.process.returncode}"


class Emulator:
    def __init__(self, command: Sequence[str], program: Callable[[], cache.Entry]) -> None:
        self._command, self._program = command, program
        self._lock = threading.Lock()
        self.worker: Worker | None = None
        atexit.register(self._stop)
        os.register_at_fork(after_in_child=self._leave_to_parent)

    def open(self, entry: cache.Entry) -> tuple[Any, int, int]:
        return entry, 0, 0

    def run(self, invoker: NativeInvoker, arrays: Sequence[Array]) -> int:
        with self._lock:
            # Nothing is written back until the kernel has finished, so a second try is safe.
            for _ in range(2):
                self.worker = self.worker or Worker([*self._command, self._program().path])
                try:
                    status = _run_on(self.worker, invoker, arrays)
                except BaseException:
                    self._stop()  # or its late reply would answer the next request
                    raise
                if status is not None:
                    return status
                complaint = self._stop()
        raise Error(f"the AArch64 emulator stopped twice while running this kernel: {complaint}")

    def _stop(self) -> str:
        worker, self.worker = self.worker, None
        return worker.stop() if worker else ""

    def _leave_to_parent(self) -> None:
        if self.worker:
            process = self.worker.process
            process.returncode = 0  # not this process's to wait for
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()
        self.worker, self._lock = None, threading.Lock()


def _run_on(worker: Worker, invoker: NativeInvoker, arrays: Sequence[Array]) -> int | None:
    """Copies the arrays in with their strides, their place in a cache line and their aliasing, and the results out."""
    entry = invoker.executable.loaded
    if not cache.touch(entry.path):
        data = [] if entry.data is None else [entry.data.tobytes()]
        entry = cache.put(os.path.basename(entry.path), entry.artifact, data=lambda: data)
    size = _PATH_BYTES + len(invoker.plan) + 8 * len(arrays)
    placed: dict[tuple[int, int, int], int] = {}
    offsets = []
    for array, operand in zip(arrays, invoker.operands):
        address, (low, high) = address_of(array), operand.span
        if (address, low, high) not in placed:
            placed[address, low, high] = size - low + (address + low - size) % CACHE_LINE
            size = placed[address, low, high] + high
        offsets.append(placed[address, low, high])
    constants, start = invoker.executable.constants, size + -size % CACHE_LINE
    worker.reserve(size if constants is None else start + len(constants))
    if constants is not None:
        worker.memory[start : start + len(constants)] = constants
    plan = invoker.plan[:-8] + words("q", [start, *offsets]).tobytes()  # the frame ends with the constants' address
    request = os.fsencode(entry.path).ljust(_PATH_BYTES, b"\0") + plan
    worker.memory[: len(request)] = request
    copies: list[Any] = [np.ndarray(a.shape, a.dtype, worker.memory, at, a.strides) for a, at in zip(arrays, offsets)]
    inputs = len(arrays) - len(invoker.allocators)
    for copy, array in zip(copies[:inputs], arrays):
        copy[...] = array
    status = worker.request()
    if status == 0:
        for copy, array in zip(copies[inputs:], arrays[inputs:]):
            array[...] = copy
    return status
