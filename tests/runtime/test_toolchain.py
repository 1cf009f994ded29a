"""What makes the C compiler's work shorter."""

import numpy as np
import pytest

import tdsl
from tdsl.api.targets import backend_for
from tdsl.backends.host import host
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime import splitting, toolchain
from tdsl.backends.runtime.gcc_flags import flags_for
from tdsl.backends.runtime.intrinsics import Intrinsics, read_header
from tdsl.backends.runtime.target import Native

PREPROCESSED = """# 1 "/usr/include/stdlib.h" 1
extern int abs(int);
# 1 "/usr/lib/gcc/include/avxintrin.h" 1
#pragma GCC target("avx")
typedef struct { float lanes[8]; } vector;
#define NEAREST 0
#define rounded(x) round_to(x, NEAREST)
extern __inline vector __attribute__((__always_inline__))
zero (void) { return (vector){0}; }
extern __inline vector __attribute__((__always_inline__))
unused (vector x) { return x; }
extern __inline vector __attribute__((__always_inline__))
round_to (vector x, const int way)
{
  if (way) { return zero (); }
  return x;
}
"""
TWO_PASSES = """
@schedule(store=("y",))
def f(x: s32[N]):
    y = x * 3
    return y[1:] - y[:-1]
"""


def test_only_the_intrinsics_that_a_kernel_reaches_are_declared():
    text = read_header(PREPROCESSED).needed_by("y = rounded(x);")
    places = [text.index(part) for part in ("} vector;", "zero (void)", "round_to (vector", "NEAREST 0", "rounded(x)")]
    assert places == sorted(places)
    assert not [word for word in ("unused", "abs", "pragma") if word in text]


@pytest.mark.parametrize(("target", "compiler"), [("cpu", "gcc"), ("cpu", "clang"), ("neon", "")])
def test_a_kernel_builds_without_the_whole_header(target, compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    backend, source = (
        backend_for(target),
        tdsl.compile("def f(x: f32[N]):\n    return exp(x)", target=target).f.source(),
    )
    header, compiler = CPUS[backend.machine.name].header, backend._kernel_compiler
    declarations = compiler.intrinsics(header).needed_by(source)
    assert len(declarations) < 60_000
    assert compiler.shared_library(source.replace(f"#include <{header}>", declarations), "", False)


def test_a_header_that_was_misread_is_included_whole(monkeypatch):
    monkeypatch.setattr(toolchain.Compiler, "intrinsics", lambda self, header: Intrinsics("", {}))
    x = np.arange(99, dtype=np.int32)
    assert np.array_equal(tdsl.compile("def f(x: s32[N]):\n    return x * 77").f(x), x * 77)


@pytest.mark.parametrize("target", ["cpu", "c", "neon"])
def test_functions_that_are_built_apart_call_each_other(target, monkeypatch):
    monkeypatch.setattr(splitting, "_LEAST_PART", 1)
    monkeypatch.setattr(host, "cpu_count", lambda: 3)
    kernel = tdsl.compile(TWO_PASSES, target=target).f
    assert len(splitting.split(kernel.source(), 3)) == 3
    assert np.array_equal(kernel(np.arange(99, dtype=np.int32)), np.full(98, 3))


def test_a_long_block_of_avx512_is_spared_gcc_s_slowest_pass():
    def flags(body):
        return flags_for(f"void tdsl_short(int x) {{\n  x++;\n}}\nvoid tdsl_long(int x) {{\n{body}}}\n", CPUS["avx512"])

    assert flags("  if (x) {\n  x++;\n  }\n" * 10_000) == []
    assert flags("  x++;\n" * 10_000) == ["-fdisable-rtl-combine=tdsl_long"]


def test_only_code_that_is_full_of_single_loads_keeps_its_addresses(monkeypatch):
    flags, backend = [], Native(CPUS["c"], toolchain.Compiler((toolchain.which("gcc"),)), lambda feature: True)
    monkeypatch.setattr(toolchain.Compiler, "shared_library", lambda compiler, *_: flags.append(compiler.flags))
    for loads, others in ((100, 0), (1000, 20_000), (1000, 1000)):
        source = "x += tdsl_load8(at);\n" * loads + "x++;\n" * others
        monkeypatch.setattr(backend, "source", lambda lowered, source=source: source)
        backend.build(None)
    assert ["-fno-ivopts" in each for each in flags] == [False, False, True]
