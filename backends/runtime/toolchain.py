"""Finding a C compiler, and running it."""

import os
import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import NamedTuple

from tdsl.backends import cache
from tdsl.lowering.errors import CompilerBug, Error

_FOLDER = os.path.dirname(__file__)
_PRELUDE = os.path.join(_FOLDER, "prelude.h")
_COMMON_FLAGS = ("-std=c11", "-O2", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fPIC")


class Compiler(NamedTuple):
    command: tuple[str, ...]
    flags: tuple[str, ...] = ()

    @staticmethod
    def for_host() -> "Compiler":
        if command := words("CC"):
            if path := which(command[0]):
                return Compiler((path, *command[1:]))
            raise Error(f"CC names the compiler {command[0]}, which is not installed: install it, or unset CC")
        if path := which("gcc") or which("clang") or which("cc"):
            return Compiler((path,))
        if (spec := find_spec("ziglang")) and spec.origin:
            return Compiler((os.path.join(os.path.dirname(spec.origin), "zig"), "cc"))
        raise Error("there is no C compiler: install gcc or clang, or tdsl's `zig` extra (pip install ziglang)")

    def with_flags(self, *flags: str) -> "Compiler":
        return Compiler(self.command, self.flags + flags)

    @property
    def name(self) -> str:
        return os.path.basename(os.path.realpath(self.command[0]))

    @property
    def family(self) -> str:
        """Whose flags it takes. Any but gcc and zig is given clang's, which gcc takes too."""
        return "zig" if self.name == "zig" else "gcc" if "gcc" in self.name else "clang"

    @property
    def fingerprint(self) -> str:
        status = os.stat(self.command[0])
        return cache.key(self, status.st_size, status.st_mtime_ns)

    def support(self, names: Sequence[str], *flags: str) -> cache.Entry:
        """A library or a program made from C files of this package, built once."""
        paths = [os.path.join(_FOLDER, name) for name in names]
        key = cache.key(self.fingerprint, flags, *map(_read, [*paths, os.path.join(_FOLDER, "runtime.h")]))
        if entry := cache.get(key):
            return entry
        with cache.workspace() as scratch:
            if problem := self._run(scratch, *paths, "-o", "built", *flags, *self._libraries("-pthread", "-ldl")):
                hint = "check CC and TDSL_CFLAGS, and that the C library's headers are installed (libc6-dev)"
                raise Error(f"{self.command[0]} cannot build tdsl's runtime:\n{problem}", hint=hint)
            return cache.put(key, _read(os.path.join(scratch, "built")))

    def precompile_prelude(self) -> None:
        """Only for gcc: clang reads the headers quickly enough, and is particular about their dates."""
        if "gcc" in self.name and not cache.touch(self._precompiled):
            with cache.workspace() as scratch:
                draft = os.path.join(scratch, os.path.basename(self._precompiled))
                if not self._run(scratch, "-x", "c-header", _PRELUDE, "-o", draft):
                    cache.publish(draft)

    def shared_library(self, source: str, libraries: Sequence[str]) -> bytes:
        with cache.workspace() as scratch:
            with open(os.path.join(scratch, "kernel.c"), "w", encoding="utf-8") as file:
                file.write(source)
            build = ("kernel.c", "-shared", "-o", "kernel.so", *self._libraries(*libraries))
            precompiled = self._precompiled
            if not cache.touch(precompiled) or self._run(scratch, "-include", precompiled.removesuffix(".gch"), *build):
                if problem := self._run(scratch, "-include", _PRELUDE, *build):
                    self.support(["pool.c"], "-shared")  # raises if the fault is in the set-up
                    raise CompilerBug(f"{self.command[0]} refused the generated code:\n{problem}")
                with suppress(FileNotFoundError):
                    os.unlink(precompiled)  # it was damaged
            return _read(os.path.join(scratch, "kernel.so"))

    @property
    def _precompiled(self) -> str:
        return os.path.join(cache.folder(), f"{cache.key(self.fingerprint, _read(_PRELUDE))}.h.gch")

    def _libraries(self, *names: str) -> tuple[str, ...]:
        # zig would spend many seconds building its own C library. The process has the system's already.
        return ("-nostdlib", "-fno-sanitize=undefined") if self.name == "zig" else names

    def _run(self, scratch: str, *arguments: str) -> str:
        """What went wrong, or nothing."""
        import errno
        import subprocess

        environment = {**os.environ, "LC_ALL": "C", "TMPDIR": scratch, "ZIG_GLOBAL_CACHE_DIR": scratch}
        environment.pop("LD_PRELOAD", None)  # a sanitizer's runtime is not meant for the compiler
        command = [*self.command, *_COMMON_FLAGS, *self.flags, "-pipe", *arguments]
        try:
            done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, errors="replace")
        except OSError as error:
            raise Error(f"cannot run {command[0]}: {error.strerror}") from None
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) if done.returncode else ():
            if os.strerror(number) in done.stderr:
                raise OSError(number, os.strerror(number))
        return (done.stderr[-4000:] or f"exit status {done.returncode}") if done.returncode else ""


def in_background(*jobs: Callable[[], object]) -> threading.Thread:
    """For work that only fills the cache. Whoever needs its result tries again, and meets any error then."""

    def run() -> None:
        with suppress(Error):
            for job in jobs:
                job()

    thread = threading.Thread(target=run, name="tdsl build")
    thread.start()
    os.register_at_fork(before=thread.join)  # a child would inherit its pipes and its import locks
    return thread


def which(program: str) -> str | None:
    """As `shutil.which`, whose module loads three compression libraries."""
    paths = [program] if os.sep in program else [os.path.join(folder, program) for folder in os.get_exec_path()]
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise Error(f"cannot split {variable} into words: {error}") from None


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
