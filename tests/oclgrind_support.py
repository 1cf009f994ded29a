"""Runs a script on oclgrind's simulated device, which logs every overrun and data race."""

import os
import subprocess
import sys
from pathlib import Path


def assert_clean_under_oclgrind(script, folder):
    """The script ends by printing the name of the device that it ran on."""
    log = folder / "oclgrind.log"
    command = ["oclgrind", "--data-races", "--log", str(log), sys.executable, script]
    environment = {name: value for name, value in os.environ.items() if name != "PYOPENCL_CTX"}
    environment["PYTHONPATH"] = str(Path(__file__).parent)
    run = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert (run.returncode, run.stdout.strip()) == (0, "Oclgrind Simulator"), run.stderr
    assert not (faults := log.read_text()), faults[:3000]
