import os
import shutil
import tempfile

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
