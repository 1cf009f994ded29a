"""What the examples share: their options, the photograph and the pipelines."""

import argparse
import timeit
from pathlib import Path

import numpy as np
from PIL import Image

import tdsl

HERE = Path(__file__).resolve().parent


def parser(description, output=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--target", default="cpu", choices=["cpu", "avx512", "avx2", "neon", "c", "opencl", "interp"])
    if output:
        parser.add_argument("--output", default=output, help=f"where to write (default: {output})")
    return parser


def options(description, output=None):
    return parser(description, output).parse_args()


def photograph():
    """Chelsea the cat, by Stefan van der Walt (CC0), as u8[300, 451, 3]."""
    return np.asarray(Image.open(HERE / "chelsea.png").convert("RGB"))


def save(pixels, path):
    Image.fromarray(pixels).save(path)
    print(f"Wrote {path}")


def milliseconds(call):
    return 1000 * min(timeit.repeat(call, number=1, repeat=20))


def race(ours, name, theirs):
    ours, theirs = milliseconds(ours), milliseconds(theirs)
    print(f"tdsl {ours:.3f} ms, {name} {theirs:.3f} ms: {theirs / ours:.1f}x")


def pipelines(target):
    return tdsl.compile(HERE / "workloads" / "pipelines.tdsl", target=target)
