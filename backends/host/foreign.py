"""Shared libraries through cffi, in ABI mode.

`cffi.FFI` loads a C parser written in Python, which takes longer than the rest of a cached start together. The
module beneath it, which cffi's own generated code imports, reads type names by itself.
"""

from typing import Any

import _cffi_backend

from tdsl.lowering.errors import Error

ffi: Any = _cffi_backend.FFI()


class Library:
    """Open for as long as this object lives. With no path, the symbols of the process itself."""

    def __init__(self, path: str | None) -> None:
        try:
            self._handle: Any = _cffi_backend.load_library(path, ffi.RTLD_NOW)
        except OSError as error:
            hint = "TDSL_CACHE_DIR must be on a file system that allows programs to run"
            raise Error(str(error), hint=hint) from None

    def function(self, name: str, c_type: str) -> Any:
        """Calls of it release the GIL."""
        return self._handle.load_function(ffi.typeof(c_type), name)

    def address(self, name: str) -> int:
        return int(ffi.cast("intptr_t", self.function(name, "void(*)(void)")))
