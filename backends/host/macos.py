"""macOS, on Apple silicon or x86-64."""

from tdsl.backends.description import Feature
from tdsl.backends.host.foreign import Library, ffi
from tdsl.backends.host.system import System


class MacOS(System):
    name = "macOS"
    compilers = ("clang",)
    gcc_is_clang = True
    how_to_get_a_compiler = "run `xcode-select --install`, or install tdsl's `zig` extra (pip install ziglang)"
    library_suffix = ".dylib"  # a library is signed, and nothing may follow its signature

    def _has_on_arm(self, feature: Feature) -> bool:
        return bool(self.sysctl(feature.sysctl))

    def _largest_cache(self) -> int:
        return max(map(self.sysctl, ("hw.l3cachesize", "hw.perflevel0.l2cachesize", "hw.l2cachesize")))

    def cache_home(self) -> str:
        return "~/Library/Caches"

    def _default_fenv(self) -> int:
        return Library(None).address("_FE_DFL_ENV")

    def sysctl(self, name: str) -> int:
        """The number of this name, or 0 if there is none."""
        read = Library(None).function("sysctlbyname", "int(*)(char *, void *, size_t *, void *, size_t)")
        number = ffi.new("uint64_t *")
        read(name.encode(), number, ffi.new("size_t *", ffi.sizeof("uint64_t")), ffi.NULL, 0)
        return int(number[0])
