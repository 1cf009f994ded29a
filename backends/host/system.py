"""What tdsl asks of an operating system, answered as for any POSIX one."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module

from tdsl.backends.description import Feature
from tdsl.backends.host.foreign import Library, ffi

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}
_FENV_BYTES = 64  # no system's `fenv_t` is larger


class System:
    name = sys.platform
    compilers: tuple[str, ...] = ("gcc", "clang", "cc")  # in order of preference, before zig
    how_to_get_a_compiler = "install gcc or clang, or tdsl's `zig` extra (pip install ziglang)"
    gcc_is_clang = False
    program_suffix = ""
    library_suffix = ""  # if there is one, a library is loaded from a file of its own and not from its cache entry
    emulates_arm = False

    @cached_property
    def architecture(self) -> str:
        """This process's, as gcc names it. A 32-bit system may run on a 64-bit kernel, whose name `uname` gives."""
        name = self._machine().lower()
        return _ARCHITECTURES.get(name, name) if sys.maxsize > 1 << 32 else f"32-bit {name}"

    def _machine(self) -> str:
        return os.uname().machine

    def has(self, feature: Feature) -> bool:
        if self.architecture == "x86_64":
            return self.x86_extensions.issuperset(feature.extensions)
        return not feature.extensions or self._has_on_arm(feature)

    def _has_on_arm(self, feature: Feature) -> bool:
        return False

    @cached_property
    def x86_extensions(self) -> frozenset[str]:
        """NumPy has asked the CPU, though not about BMI2, which came with AVX2."""
        found = import_module("numpy._core._multiarray_umath").__cpu_features__
        found = {"BMI2": found["AVX2"], **found, "FMA": found["FMA3"]}
        return frozenset(name.lower() for name, is_present in found.items() if is_present)

    @property
    def is_amd(self) -> bool:
        return "sse4a" in self.x86_extensions  # which no other maker's CPUs have

    def cpu_count(self) -> int:
        """How many CPUs this process can keep busy."""
        return os.cpu_count() or 1

    @cached_property
    def last_level_cache_bytes(self) -> int:
        return self._largest_cache() or 8 << 20

    def _largest_cache(self) -> int:
        return 0

    def cache_home(self) -> str:
        return "~/.cache"

    def is_private(self, status: os.stat_result) -> bool:
        """Whether no other user can write to a file."""
        # Many systems give each user a group of their own, with the same number, and let it write by default.
        others = stat.S_IWOTH if status.st_gid == os.geteuid() else stat.S_IWOTH | stat.S_IWGRP
        return status.st_uid == os.geteuid() and not status.st_mode & others

    def at_fork(self, **hooks: Callable[[], object]) -> None:
        os.register_at_fork(**hooks)

    def zig_commands(self, zig: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """How zig compiles and, if that is a step apart, how it links."""
        return (zig, "cc"), ()

    def link_arguments(self, needs_libc: bool) -> list[str]:
        """For gcc and clang."""
        return ["-pthread", "-lm"]

    @contextmanager
    def ieee_arithmetic(self) -> Iterator[None]:
        """Another library may have made this thread flush subnormals to zero, or round another way."""
        process, earlier = Library(None), ffi.new("char[]", _FENV_BYTES)
        save, restore = (process.function(name, "int(*)(void *)") for name in ("fegetenv", "fesetenv"))
        save(earlier)
        restore(ffi.cast("void *", self._default_fenv()))
        try:
            yield
        finally:
            restore(earlier)

    def _default_fenv(self) -> int:
        """The address that `FE_DFL_ENV` stands for."""
        return Library(None).address("__fe_dfl_env")
