"""The same bits on a device that gives no more than the OpenCL specification promises."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKS = Path(__file__).with_name("on_strict_driver.py")


@pytest.mark.parametrize(
    ("checks", "settings"),
    [
        ("the_devices_own_division_is_inexact division_and_roots integer_division", {}),
        ("host_memory another_queues_event", {}),
        ("each_kind_of_group", {"STRICT_KERNEL_GROUP": "48"}),
        ("no_64_bit_integers many_arguments", {"STRICT_EMBEDDED": "1"}),
    ],
    ids=["arithmetic", "memory", "small groups", "embedded profile"],
)
def test_on_a_strict_driver(strict_driver, checks, settings):
    command = [sys.executable, CHECKS, *checks.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=strict_driver | settings, timeout=300)
    assert done.returncode == 0, done.stderr
