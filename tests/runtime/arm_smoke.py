"""The native Arm path: run by .ci/arm-python in an AArch64 Python, given the name of the emulated CPU."""

import platform
import sys

import numpy as np

import tdsl

SOURCE = """
def difference(a: u8[H, W], b: u8[H, W]):
    return sub(a, b)

def square(x: f16[N]):
    return x * x
"""

assert platform.machine() == "aarch64"
statuses = {name: tdsl.api.targets.backend_for(name).detail for name in ("cpu", "neon")}
assert statuses["cpu"] == statuses["neon"]
assert "emulated" not in statuses["neon"]
FEATURES = {"cortex-a53": (), "neoverse-n1": ("fp16", "dotprod"), "max": ("fp16", "dotprod", "i8mm")}
assert tdsl.api.targets.backend_for("cpu").machine.features == FEATURES[sys.argv[1].split(",")[0]]

module = tdsl.compile(SOURCE, threads=2)
a, b = np.random.default_rng(0).integers(0, 256, (2, 2001, 2003), np.uint8)
out = np.empty_like(a)
for _ in range(2):  # the second time through the dispatcher
    out[...] = 0
    assert module.difference(a, b, out=out) is out
    assert np.array_equal(out, a - np.minimum(a, b))
assert module.difference.__call__.__name__ == "dispatch"
x = np.linspace(-9, 9, 1001).astype(np.float16)
assert np.array_equal(module.square(x), x * x)
print(f"{sys.argv[1]}: {statuses['neon']}: passed")
