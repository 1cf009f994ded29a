"""Finding a C compiler, and running it."""

import os
import shlex
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from tdsl.backends import cache
from tdsl.backends.host import host
from tdsl.lowering import progress
from tdsl.lowering.errors import CompilerBug, Error

if TYPE_CHECKING:
    from tdsl.backends.runtime.intrinsics import Intrinsics

_FOLDER = os.path.dirname(__file__)
_RUNTIME_HEADERS = ("runtime.h", "system.h")
_COMMON_FLAGS = (
    *("-std=c11", "-O2", "-fPIC", "-pipe", "-Werror=implicit-function-declaration"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
)


class Refusal(Exception):
    """With what the compiler said."""


class Compiler(NamedTuple):
    command: tuple[str, ...]
    linker: tuple[str, ...] = ()  # if the compiler does not link
    flags: tuple[str, ...] = ()

    @staticmethod
    def for_host() -> "Compiler":
        if command := words("CC"):
            if path := which(command[0]):
                return Compiler((path, *command[1:]))
            raise Error(f"CC names the compiler {command[0]}, which is not installed: install it, or unset CC")
        if path := next(filter(None, map(which, host.compilers)), None):
            return Compiler((path,))
        if (spec := find_spec("ziglang")) and spec.origin:
            return Compiler(*host.zig_commands(os.path.join(os.path.dirname(spec.origin), f"zig{host.program_suffix}")))
        raise Error(f"there is no C compiler: {host.how_to_get_a_compiler}")

    def with_flags(self, *flags: str) -> "Compiler":
        return self._replace(flags=self.flags + flags)

    @property
    def name(self) -> str:
        return _real_name(self.command[0])

    @property
    def family(self) -> str:
        """Whose flags it takes. Any but gcc and zig is given clang's, which gcc takes too."""
        is_gcc = "gcc" in self.name and (self.name != "gcc" or not host.gcc_is_clang)
        return "zig" if self.name == "zig" and not self.linker else "gcc" if is_gcc else "clang"

    @property
    def fingerprint(self) -> str:
        status = os.stat(self.command[0])
        return cache.key(self, status.st_size, status.st_mtime_ns)

    def support(self, names: Sequence[str], *flags: str) -> cache.Entry:
        """A library or a program made from C files of this package, built once."""
        paths = [os.path.join(_FOLDER, name) for name in (*names, *_RUNTIME_HEADERS)]
        key = cache.key(self.fingerprint, flags, *map(_read, paths))
        if entry := cache.get(key):
            return entry
        with cache.workspace() as scratch:
            try:
                return cache.put(key, self._link(scratch, paths[: len(names)], flags, needs_libc=True))
            except Refusal as refusal:
                hint = "check CC and TDSL_CFLAGS, and that the C library's headers are installed (libc6-dev)"
                raise Error(f"{self.command[0]} cannot build tdsl's runtime:\n{refusal}", hint=hint) from None

    def intrinsics(self, header: str) -> "Intrinsics":
        from tdsl.backends.runtime.intrinsics import read_header

        key = cache.key("intrinsics", cache.installation(), self.fingerprint, header)
        if not (entry := cache.get(key)):
            with cache.workspace() as scratch:
                _write(scratch, "header.c", f"#include <{header}>\n")
                _run(scratch, [*self._command_line, "-E", "-dD", "header.c", "-o", "header.i"])
                text = _read(os.path.join(scratch, "header.i")).decode(errors="replace")
            entry = cache.put(key, b"", read_header(text))
        found: Intrinsics = entry.notes
        return found

    def shared_library(self, source: str, header: str, needs_libc: bool) -> bytes:
        """`header` is that of the intrinsics, if the source includes one."""
        from tdsl.backends.runtime.splitting import split

        progress.report(f"running {self.name} on {source.count(chr(10)):,} lines")
        parts = split(source, host.cpu_count())
        if header:
            # The whole header is slower, but serves however a compiler has laid it out.
            with suppress(Refusal):
                offered, line = self.intrinsics(header), f"#include <{header}>"
                return self._build([part.replace(line, offered.needed_by(part)) for part in parts], needs_libc)
        try:
            return self._build(parts, needs_libc)
        except Refusal as refusal:
            self.support(["pool.c"], "-shared")  # raises if the fault is in the set-up
            raise CompilerBug(f"{self.command[0]} refused the generated code:\n{refusal}") from None

    def _build(self, parts: Sequence[str], needs_libc: bool) -> bytes:
        with cache.workspace() as scratch:
            files = [_write(scratch, f"kernel{k}.c", part) for k, part in enumerate(parts)]
            return self._link(scratch, files, ["-shared"], needs_libc)

    def _link(self, scratch: str, files: Sequence[str], flags: Sequence[str], needs_libc: bool) -> bytes:
        command, built = self._command_line, f"built{host.library_suffix}"
        if self.linker or len(files) > 1:
            _run(scratch, *([*command, "-c", file, "-o", f"{k}.o"] for k, file in enumerate(files)))
            files = [f"{k}.o" for k in range(len(files))]
        if self.linker:
            _run(scratch, [*self.linker, *files, f"-out:{built}"])
        else:
            # zig would spend many seconds building its own C library. The process has the system's already.
            libraries = ["-nostdlib"] if self.family == "zig" else host.link_arguments(needs_libc)
            _run(scratch, [*command, *files, *flags, "-o", built, *libraries])
        return _read(os.path.join(scratch, built))

    @property
    def _command_line(self) -> list[str]:
        return [*self.command, *_COMMON_FLAGS, *["-fno-sanitize=undefined"] * (self.family == "zig"), *self.flags]


def _run(scratch: str, *commands: Sequence[str]) -> None:
    """Runs them all at once."""
    import errno
    import subprocess

    folders = dict.fromkeys(("TMPDIR", "ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), scratch)
    environment = {**os.environ, "LC_ALL": "C", **folders}
    environment.pop("LD_PRELOAD", None)  # a sanitizer's runtime is not meant for the compiler
    streams: dict[str, Any] = dict(stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        started = [
            subprocess.Popen(each, cwd=scratch, env=environment, errors="replace", **streams) for each in commands
        ]
    except OSError as error:
        raise Error(f"cannot run {commands[0][0]}: {error.strerror}") from None
    outcomes = [(process.communicate()[0], process.returncode) for process in started]
    for said, status in outcomes:
        for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) if status else ():
            if os.strerror(number) in said:
                raise OSError(number, os.strerror(number))
        if status:
            raise Refusal(said[-4000:] or f"exit status {status}")


def in_background(job: Callable[[], object]) -> threading.Thread:
    """For work that only fills the cache. Whoever needs its result tries again, and meets any error then."""

    def run() -> None:
        with suppress(Error, Refusal):
            job()

    thread = threading.Thread(target=run, name="tdsl build")
    thread.start()
    host.at_fork(before=thread.join)  # a child would inherit its pipes and its import locks
    return thread


def which(program: str) -> str | None:
    """As `shutil.which`, whose module loads three compression libraries."""
    program = program.removesuffix(host.program_suffix) + host.program_suffix
    paths = [program] if os.path.dirname(program) else [os.path.join(each, program) for each in os.get_exec_path()]
    return next((os.path.abspath(path) for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), None)


def words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, "").replace(os.sep, "/"))  # or Windows's would be escapes
    except ValueError as error:
        raise Error(f"cannot split {variable} into words: {error}") from None


@lru_cache
def _real_name(path: str) -> str:
    return os.path.basename(os.path.realpath(path)).removesuffix(host.program_suffix)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _write(folder: str, name: str, text: str) -> str:
    with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
        file.write(text)
    return name
