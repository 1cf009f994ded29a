"""Loop programs from a few lines of text, and back."""

from textwrap import dedent, indent

import numpy as np

from tdsl.lowering.interp.loops import run_kernel
from tdsl.lowering.ir.verify import verify
from tdsl.lowering.text.parser import parse
from tdsl.lowering.text.printer import dump

HEAD = """tdsl-ir 1
sizes [H, W]
loops f stage=loop
  parameters:
    tensor a: s32[H, W]
  results:
    tensor y: s32[{shape}]
  task y work=0
"""


def program(body, shape="H, W"):
    """With one parameter `a` and one result `y`. A bare `write` stands for a store of it alone."""
    lines = []
    for line in dedent(body).strip("\n").splitlines():
        margin = line[: -len(line.lstrip())]
        is_first = line.lstrip().startswith("write") and not (lines and lines[-1].lstrip().startswith("write"))
        lines += [f"{margin}store"] * is_first + [f"  {line}" if line.lstrip().startswith("write") else line]
    return parse(HEAD.format(shape=shape) + indent("\n".join(lines), "    ") + "\n")


def text(loop_program):
    """The task's body, as `program` takes it."""
    body = dedent(dump(loop_program).partition("  task y work=0\n")[2])
    lines = [line for line in body.splitlines() if line.strip() != "store"]
    return "\n".join(line[2:] if line.lstrip().startswith(("write", "%")) else line for line in lines)


def assert_same_results(before, after, shapes=((0, 3), (1, 1), (2, 6), (5, 12), (3, 41))):
    verify(after)
    for shape in shapes:
        a = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
        np.testing.assert_array_equal(run_kernel(after, [a])[0], run_kernel(before, [a])[0], str(shape))
