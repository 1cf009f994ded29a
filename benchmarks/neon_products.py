"""Counts the NEON instructions of large products, and has llvm-mca time their inner loops on a Neoverse N1.

python benchmarks/neon_products.py [--write]
"""

import argparse
import os
from typing import NamedTuple

import neon_trace
import numpy as np
import pages
from neon_trace import Block, Trace
from workloads import aligned, aligned_copy

import tdsl

SIDE = 512
MULTIPLY_ADDS = ("fmla", "sdot", "udot")
PEAK = 2  # multiply-add instructions in a cycle


class Product(NamedTuple):
    first: str
    second: str
    result: str
    products_in_an_instruction: int


PRODUCTS = {
    "f32": Product("float32", "float32", "f32", 4),
    "s8 by s8": Product("int8", "int8", "s32", 16),
    "u8 by s8": Product("uint8", "int8", "s32", 16),
}


def traced(product: Product) -> Trace:
    """Of a whole call whose sizes are names, so packing both operands counts."""
    random = np.random.default_rng(0)
    a, b = (aligned_copy(random.integers(-128, 128, (SIDE, SIDE)).astype(dtype)) for dtype in product[:2])
    kernel = tdsl.compile(f"def f(a, b): return matmul(a, b, dtype={product.result})", target="neon", threads=1).f
    result = aligned((SIDE, SIDE), getattr(tdsl, product.result).numpy)
    trace = neon_trace.of_tdsl(kernel, [a, b], result)
    assert np.array_equal(result, np.float64(a) @ np.float64(b))
    return trace


def instructions_for_each_multiply_add(product: Product, trace: Trace) -> float:
    """Only those that the product needs are counted as multiply-adds, not any on a tile's spare lanes."""
    return trace.instructions / (SIDE**3 / product.products_in_an_instruction)


def share_of_the_peak(trace: Trace) -> float:
    loop: Block = max(trace.loops().items(), key=lambda found: len(found[0]) * found[1])[0]
    cycles = Trace({"loop": loop}, ["loop", "loop"]).cycles("neoverse-n1")
    return sum(line.startswith(MULTIPLY_ADDS) for line in loop) / PEAK / cycles


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="put the results in docs/neon.md")
    options = parser.parse_args()
    os.environ["TDSL_QEMU_CPU"] = "neoverse-n1"
    rows = []
    for name, product in PRODUCTS.items():
        trace = traced(product)
        rows.append(
            [name, f"{instructions_for_each_multiply_add(product, trace):.2f}", f"{share_of_the_peak(trace):.0%}"]
        )
    table = pages.table(["Product", "Instructions for each multiply-add", "Inner loop's share of the peak"], rows)
    print(table)
    if options.write:
        pages.publish("products", table, "neon.md")


if __name__ == "__main__":
    main()
