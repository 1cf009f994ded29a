"""The `cpu`, `neon`, `avx2` and `c` targets."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from tdsl.backends.cache import Entry, key
from tdsl.backends.interface import Array, Backend, Dispatcher, Executable, Status
from tdsl.backends.runtime import dispatcher, host
from tdsl.backends.runtime.allocation import address_of
from tdsl.backends.runtime.launch import InProcess, NativeExecutable, Runner
from tdsl.backends.runtime.toolchain import Compiler, in_background, which, words
from tdsl.lowering.errors import Error
from tdsl.lowering.machine import MACHINES

if TYPE_CHECKING:
    from tdsl.lowering.ir.expr import Expr
    from tdsl.lowering.pipeline import Lowered

_FLAGS = {"avx2": [f"-m{feature}" for feature in host.AVX2_FEATURES], "neon": [], "c": ["-O3"]}
_ARMV8_0_CPUS = ("cortex-a53", "cortex-a35", "cortex-a57", "cortex-a72")  # qemu's later ones all have fp16
_VARIABLES = ("CC", "PATH", "TDSL_CFLAGS", "TDSL_QEMU_CPU")


class Native(Backend):
    """Kernels that run in this process."""

    def __init__(self, name: str, compiler: Compiler, features: frozenset[str]) -> None:
        self.machine, self._features = MACHINES[name], features
        self._plain_compiler = compiler
        flags = [*_FLAGS[name], f"-DTDSL_TARGET_{name}"]
        if name == "avx2" and "gcc" in compiler.name:
            flags += ["-fschedule-insns", "-fsched-pressure"]  # runs long chains side by side, as it does on Arm
        if "fp16" in features:
            flags.append("-mcpu=generic+v8_2a+fullfp16" if compiler.name == "zig" else "-march=armv8.2-a+fp16")
        self._compiler = compiler.with_flags(*flags, *words("TDSL_CFLAGS"))
        # Vector code needs at most memset, which the process has, and linking the C library is slow.
        self._libraries = ["-lm"] if name == "c" or words("TDSL_CFLAGS") else ["-nostdlib", "-lgcc"]
        self.fingerprint = key(self._compiler.fingerprint, host.ARCHITECTURE, sorted(features))
        self.detail = f"{name}{' with fp16' if 'fp16' in features else ''}, built by {compiler.name}"
        self._warming: list[threading.Thread] = []

    def warm_up(self) -> None:
        if not self._warming:
            self._warming = [in_background(self._support), in_background(self._compiler.precompile_prelude)]

    def source(self, lowered: Lowered) -> str:
        from tdsl.backends.emit.generate import generate

        return generate(lowered.kernel, lowered.labels, self.machine.name, self._features)

    def by_lanes(self, lowered: Lowered) -> list[Expr]:
        from tdsl.backends.emit.generate import by_lanes

        return by_lanes(lowered.kernel, self.machine.name, self._features)

    def build(self, lowered: Lowered) -> bytes:
        library = self._compiler.shared_library(self.source(lowered), self._libraries)
        for thread in self._warming[:1]:
            thread.join()
        return library

    def load(self, entry: Entry, threads: int | None) -> Executable:
        return NativeExecutable(self._runner(), entry, threads)

    def dispatcher(self, general: Callable[..., Any]) -> Dispatcher | None:
        runner = self._runner()
        make = dispatcher.maker(runner.library) if isinstance(runner, InProcess) else None
        return dispatcher.Shortcuts(make, general) if make else None

    def locate(self, array: Array) -> tuple[int, int]:
        return 0, address_of(array)

    def _support(self) -> Entry:
        compiler = self._plain_compiler.with_flags("-O1", *words("TDSL_CFLAGS"))
        return compiler.support(["pool.c", "dispatch.c"], "-shared")

    def _runner(self) -> Runner:
        if not _in_process:
            _in_process.append(InProcess(self._support()))
        return _in_process[0]


_in_process: list[InProcess] = []  # the one that all targets share, once it is loaded


class Emulated(Native):
    """NEON on another kind of CPU."""

    def __init__(self, compiler: Compiler, qemu: str) -> None:
        from tdsl.backends.runtime.emulator import Emulator

        cpu = os.environ.get("TDSL_QEMU_CPU") or _ARMV8_0_CPUS[0]
        super().__init__("neon", compiler, frozenset(() if cpu in _ARMV8_0_CPUS else {"fp16"}))
        self.detail += f", emulated as {cpu}"
        self.emulator = Emulator([qemu, "-cpu", cpu], self._support)

    def _support(self) -> Entry:
        return self._plain_compiler.support(["pool.c", "worker.c"])

    def _runner(self) -> Runner:
        return self.emulator


def status(name: str) -> Status:
    try:
        return Status(True, backend(name).detail)
    except Error as error:
        return Status(False, error.message)


def backend(name: str) -> Native:
    if name == "cpu":
        name = "neon" if host.ARCHITECTURE == "aarch64" else "avx2" if _has_avx2() else "c"
    if name == "avx2" and not _has_avx2():
        raise Error(f'the avx2 target needs an x86-64 CPU with {", ".join(host.AVX2_FEATURES)}: use target="cpu"')
    return _backend(name, *map(os.environ.get, _VARIABLES))


@cache
def _backend(name: str, *environment: str | None) -> Native:
    if name != "neon" or host.ARCHITECTURE == "aarch64":
        return Native(name, Compiler.for_host(), host.features() & {"fp16"} if name == "neon" else frozenset())
    compiler, qemu = which("aarch64-linux-gnu-gcc"), which("qemu-aarch64") or which("qemu-aarch64-static")
    if not (compiler and qemu):
        missing = ["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"] * (not compiler) + ["qemu-user"] * (not qemu)
        raise Error(f"to run NEON code on this CPU, install {' and '.join(missing)}")
    return Emulated(Compiler((compiler,)), qemu)


def _has_avx2() -> bool:
    return host.features() >= set(host.AVX2_FEATURES)
