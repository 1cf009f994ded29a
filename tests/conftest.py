import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tdsl.backends.host import host
from tdsl.backends.machines import CPUS

TARGETS = ["cpu", "c", "neon", "opencl", "interp"]


def pytest_configure(config):
    """Gives the run a cache and tuning records of its own. Parallel workers inherit them."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="tdsl-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["TDSL_CACHE_DIR"] = os.path.join(folder, "cache")
        os.environ["TDSL_TUNING_DIR"] = os.path.join(folder, "tuning")


def pytest_terminal_summary(terminalreporter):
    for cpu in (cpu for cpu in CPUS.values() if cpu.architecture == host.architecture):
        for feature in (feature for feature in (cpu.base, *cpu.optional) if feature.name):
            done = "builds and runs" if host.has(cpu.base) and host.has(feature) else "builds, but cannot run,"
            terminalreporter.write_line(f"This machine {done} the code for {feature.name}.")


@pytest.fixture(params=["avx2", "avx512 without its options"])
def lesser_cpu(request, monkeypatch):
    """The targets that `cpu` leaves out on a machine with all of AVX-512."""
    name = request.param.split()[0]
    if host.architecture != "x86_64" or not host.has(CPUS["avx512"].base):
        pytest.skip("without AVX-512, `cpu` is the only vector code that runs here")
    monkeypatch.setenv("TDSL_WITHOUT", ",".join(feature.name for feature in CPUS[name].optional))
    return name


@pytest.fixture
def arm_core(monkeypatch):
    """A function that gives the neon target just these features: of an emulated core, or of this one."""

    def having(*names):
        features = CPUS["neon"].optional
        if host.architecture == "aarch64" and not all(host.has(each) for each in features if each.name in names):
            pytest.skip(f"this CPU lacks one of {', '.join(names)}")
        monkeypatch.setenv("TDSL_QEMU_CPU", "max" if "i8mm" in names else "neoverse-n1" if names else "cortex-a53")
        monkeypatch.setenv("TDSL_WITHOUT", ",".join(each.name for each in features if each.name not in names))

    return having


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def strict_driver(tmp_path_factory):
    """The environment of a process whose OpenCL driver gives no more than the specification promises."""
    source, library = Path(__file__).parent / "opencl/strict_driver.c", tmp_path_factory.mktemp("driver") / "strict.so"
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", source, "-o", library, "-lOpenCL"], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}
