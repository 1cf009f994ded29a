"""For tests that need a process of their own."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

ROOT = Path(__file__).parent.parent
PRELUDE = "import os, sys, numpy as np, tdsl\n"


def start_python(code, cwd=None, **environment):
    command = [sys.executable, "-c", PRELUDE + dedent(code)]
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    return subprocess.Popen(
        command, cwd=cwd, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, cwd=None, **environment):
    """What the code prints, with `os`, `sys`, `np` and `tdsl` imported."""
    return output_of(start_python(code, cwd, **environment))
