"""What differs between operating systems, on simulated ones. `tools/check_windows.sh` runs the real thing."""

import os
import struct
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from runtime_support import run_python

import tdsl
from tdsl.backends import cache
from tdsl.backends.host import host, system_for
from tdsl.backends.host.linux import Linux
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime import launch, target, toolchain

SOURCE = "def f(a: u8[H, W], x: f16[N]):\n    return reduce_sum(cast(a, u32), axis=1), exp(x * x)\n"
APPLE_M1 = {"hw.optional.arm.FEAT_FP16": 1, "hw.optional.arm.FEAT_DotProd": 1, "hw.perflevel0.l2cachesize": 12 << 20}
ZIG = os.path.join(os.path.dirname(find_spec("ziglang").origin), "zig")


@pytest.fixture
def simulate(monkeypatch):
    """Makes the host another system, whose compiler is zig building for it."""

    def simulate(platform, machine, zig_target):
        system = system_for(platform)
        system.program_suffix, system._machine = "", lambda: machine
        system.sysctl = lambda name: APPLE_M1.get(name, 0)
        for module in (cache, launch, target, toolchain):
            monkeypatch.setattr(module, "host", system)
        monkeypatch.setenv("CC", f"{ZIG} cc -target {zig_target}")
        return system

    return simulate


def libraries(backend):
    """The runtime and a kernel, as the files that would be loaded."""
    lowered = tdsl.compile(SOURCE, target=backend.machine.name).f._lowered()
    entries = [backend._support(), cache.put("kernel", backend.build(lowered))]
    paths = [Path(cache.library_path(entry)) for entry in entries]
    assert [path.read_bytes() for path in paths] == [entry.artifact for entry in entries]
    return paths


def test_on_apple_silicon_cpu_is_neon_and_its_libraries_link(simulate):
    system = simulate("darwin", "arm64", "aarch64-macos")
    backend = target.backend("cpu")
    assert (backend.machine.name, backend.machine.features) == ("neon", ("fp16", "dotprod"))
    assert system.last_level_cache_bytes == 12 << 20
    assert "x86-64" in target.status("avx2").detail
    for path in libraries(backend):
        magic, cpu, _, kind = struct.unpack_from("<4I", path.read_bytes())
        assert (path.suffix, magic, cpu, kind) == (".dylib", 0xFEEDFACF, 0x0100000C, 6)  # Mach-O, arm64, a library


def test_for_windows_the_runtime_compiles_and_neon_says_why_it_is_missing(simulate, tmp_path):
    compiler, _ = simulate("win32", "AMD64", "x86_64-windows-gnu").zig_commands(ZIG)
    assert "emulator that Windows lacks" in target.status("neon").detail
    sources = [Path(toolchain.__file__).with_name(name) for name in ("pool.c", "dispatch.c")]
    subprocess.run([*compiler, "-c", "-Werror", *sources], cwd=tmp_path, check=True)


def test_a_library_file_that_was_damaged_is_written_again(simulate):
    simulate("darwin", "arm64", "aarch64-macos")
    entry = cache.put("damaged", b"code")
    Path(cache.library_path(entry)).write_bytes(b"cone")
    assert Path(cache.library_path(entry)).read_bytes() == b"code"


@pytest.mark.skipif(host.architecture != "x86_64", reason="it asks this CPU what it has")
def test_numpy_and_linux_agree_on_what_the_cpu_has():
    features = [feature for name in ("avx2", "avx512") for feature in (CPUS[name].base, *CPUS[name].optional)]
    assert list(map(system_for("darwin").has, features)) == list(map(Linux().has, features))


def test_a_32_bit_system_on_a_64_bit_kernel_runs_no_64_bit_code(monkeypatch):
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine="aarch64"))
    monkeypatch.setattr(sys, "maxsize", 2**31 - 1)
    monkeypatch.setattr(target, "host", Linux())
    assert target.backend("cpu").machine.name == "c"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "200000 100000", "pod/box/cpu.max": "800000 100000"}, 2),
        ("5:cpu,cpuacct:/box", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("5:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("3:cpuset:/", {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_quota_limits_the_threads(groups, files, expected, tmp_path, monkeypatch):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64))
    assert Linux(str(tmp_path)).cpu_count() == expected


def test_a_thread_that_flushes_subnormals_changes_no_result_and_goes_on_flushing():
    flush = "#include <stdint.h>\nvoid flush(void) { uint64_t m = %s; __asm__ volatile(%s); }"
    ways = {"x86_64": ("0x9fc0", '"ldmxcsr %0" : : "m"(m)'), "aarch64": ("1 << 24", '"msr fpcr, %0" : : "r"(m)')}
    library = toolchain.Compiler.for_host().shared_library(flush % ways[host.architecture], "", False)
    code = f"""
        import ctypes
        ctypes.CDLL({cache.put("flush", library).path!r}).flush()
        for target in ("cpu", "c", "interp"):
            kernel = tdsl.compile("def f(x: f32[N]):\\n    return x * 1e-40 * 0.5", target=target).f
            print(kernel(np.ones(99, np.float32)).view(np.uint32)[-1], end=" ")
        print(np.float32(1e-30) * np.float32(1e-10))
    """
    bits = (np.float32(1e-40) * np.float32(0.5)).view(np.uint32)
    assert run_python(code) == f"{bits} {bits} {bits} 0.0"


@pytest.mark.skipif(host.architecture != "x86_64", reason="it looks for x86 instructions")
def test_zig_does_not_build_portable_code_for_this_very_cpu(monkeypatch):
    monkeypatch.setenv("CC", f"{ZIG} cc")
    for compiler in (target.backend("c")._kernel_compiler, target.backend("cpu")._runtime_compiler):
        assert compiler.shared_library("#ifdef __AVX__\n#error\n#endif\nint portable;\n", "", False)
