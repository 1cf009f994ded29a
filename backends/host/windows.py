"""Windows."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tdsl.backends.host.foreign import Library
from tdsl.backends.host.system import System

_MCW_DN, _MCW_RC = 0x03000000, 0x00000300  # the bits for subnormals and rounding, which are 0 for IEEE's ways


class Windows(System):
    name = "Windows"
    compilers = ()  # MinGW's gcc spills AVX registers to a stack that it has not aligned for them
    how_to_get_a_compiler = "install tdsl's `zig` extra (pip install ziglang)"
    program_suffix = ".exe"
    library_suffix = ".dll"

    def _machine(self) -> str:
        """An x86-64 Python also runs on Arm, so this asks Python and not the system."""
        return "arm64" if "(ARM64)" in sys.version else "amd64"

    @property
    def is_amd(self) -> bool:
        return "AuthenticAMD" in os.environ.get("PROCESSOR_IDENTIFIER", "")

    def cache_home(self) -> str:
        return os.environ.get("LOCALAPPDATA") or "~/AppData/Local"

    def is_private(self, status: os.stat_result) -> bool:
        """Mode bits mean nothing here. A user's own folders are closed to others by their access lists."""
        return True

    def at_fork(self, **hooks: Callable[[], object]) -> None:
        """There is no fork."""

    def zig_commands(self, zig: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The clang and the linker inside zig, with the system's own DLLs in place of a C library."""
        library, system = os.path.join(os.path.dirname(zig), "lib"), os.environ.get("SYSTEMROOT", "C:/Windows")
        compiler = [zig, "clang", "-target", f"{self.architecture}-windows-gnu", "-nostdinc"]
        compiler += [f"-isystem{library}/include", f"-isystem{library}/libc/include/any-windows-any"]
        linker = [zig, "lld-link", "-lldmingw", "-dll", "-noentry", "-auto-import:no"]
        linker += [f"{system}/System32/{name}.dll" for name in ("ucrtbase", "kernel32", "ntdll")]
        linker.append("-alternatename:___chkstk_ms=__chkstk")  # which grows the stack for a large frame
        return tuple(compiler), tuple(linker)

    def link_arguments(self, needs_libc: bool) -> list[str]:
        return []

    @contextmanager
    def ieee_arithmetic(self) -> Iterator[None]:
        library = Library("ucrtbase.dll")
        control = library.function("_controlfp", "unsigned(*)(unsigned, unsigned)")
        earlier = control(0, 0)
        control(0, _MCW_DN | _MCW_RC)
        try:
            yield
        finally:
            control(earlier, _MCW_DN | _MCW_RC)
