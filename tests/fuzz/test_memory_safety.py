"""Generated C under AddressSanitizer and UBSan, with a guard page at one end of each buffer and then the other."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz_programs import sanitizer_environment

ROOT = Path(__file__).parents[2]
# The kernel is told of one element more than there is.
OVERRUN = """
import numpy as np, tdsl
from fuzz.memory import Guarded
x = {array}
longer = np.lib.stride_tricks.as_strided(x, (x.size + 1,))
tdsl.ops.reduce_max(longer, target="cpu")
"""


def python(*arguments, **variables):
    paths = os.pathsep.join(str(ROOT / "tests" / folder) for folder in ("", "conformance"))
    environment = {**os.environ, "PYTHONPATH": paths, **variables}
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)


def test_workloads_are_clean():
    done = python("-m", "fuzz.workloads", "cpu", **sanitizer_environment())
    assert done.returncode == 0, done.stdout[-200:] + done.stderr
    assert "pipelines/letterbox_5x515" in done.stdout


@pytest.mark.parametrize("target, first", [("cpu", "100"), ("c", "200")])
def test_random_programs_are_clean(target, first):
    done = python("tools/fuzz_programs.py", "--sanitize", "--targets", target, "--first", first, "--count", "4")
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{target}: " in done.stdout


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_the_sanitizer_sees_an_overrun(dtype):
    """A row's last step is masked: by bytes with AVX-512, and by words with AVX2."""
    done = python("-c", OVERRUN.format(array=f"np.zeros(5000, np.{dtype})"), **sanitizer_environment())
    assert "ERROR: AddressSanitizer" in done.stderr


def test_a_guard_page_stops_an_overrun():
    done = python("-c", OVERRUN.format(array="Guarded(np.zeros(5000, np.uint8)).array"))
    assert done.returncode == -signal.SIGSEGV
