import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

TARGETS = ["cpu", "c", "neon", "opencl", "interp"]


def pytest_configure(config):
    """Gives the run a cache and tuning records of its own. Parallel workers inherit them."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.mkdtemp(prefix="tdsl-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["TDSL_CACHE_DIR"] = os.path.join(folder, "cache")
        os.environ["TDSL_TUNING_DIR"] = os.path.join(folder, "tuning")


@pytest.fixture(params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="session")
def strict_driver(tmp_path_factory):
    """The environment of a process whose OpenCL driver gives no more than the specification promises."""
    source, library = Path(__file__).parent / "opencl/strict_driver.c", tmp_path_factory.mktemp("driver") / "strict.so"
    subprocess.run(["gcc", "-O1", "-shared", "-fPIC", source, "-o", library, "-lOpenCL"], check=True)
    return os.environ | {"LD_PRELOAD": str(library)}
