"""Sharpen a photograph with photo.tdsl, print the IR, and time it beside NumPy."""

import numpy as np
from common import HERE, options, photograph, race, save

import tdsl

AMOUNT = 40


def sharpen_in_numpy(img, amount):
    p = np.pad(img, ((1, 1), (1, 1), (0, 0)), mode="edge").astype(np.int16)
    rows = p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    detail = img - ((rows[:-2] + 2 * rows[1:-1] + rows[2:] + 8) >> 4)
    return np.clip(img + ((detail * amount + 8) >> 4), 0, 255).astype(np.uint8)


chosen = options(__doc__, "sharpened.png")
sharpen = tdsl.compile(HERE / "photo.tdsl", target=chosen.target, threads=1).sharpen
img = photograph()
sharp = sharpen(img, AMOUNT)
assert np.array_equal(sharp, sharpen_in_numpy(img, AMOUNT))

print(sharpen.ir("tensor"), sharpen.explain(), sep="\n", end="\n\n")
save(np.hstack([img, sharp]), chosen.output)
race(lambda: sharpen(img, AMOUNT), "NumPy", lambda: sharpen_in_numpy(img, AMOUNT))
