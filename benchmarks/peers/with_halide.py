"""Halide: vectorized, staged and (on several threads) parallel schedules, compiled ahead to callables for any size.

Its `fast_*` functions are too coarse to count. Interleaved and short axes are declared, as a user who knows them would.
"""

import functools
import os

from timing import CPUS

os.environ.setdefault("HL_NUM_THREADS", str(CPUS))

import halide as hl
import numpy as np

from peers.with_numpy import RESIDUAL

THREADED = True
TARGET = hl.get_jit_target_from_environment().with_feature(hl.TargetFeature.NoAsserts)
TARGET = TARGET.with_feature(hl.TargetFeature.NoBoundsQuery)
LANES_DIVIDED_BY = 1  # neon.py tries narrower vectors too
GUARD = hl.TailStrategy.GuardWithIf
x, y, c, k, lane, strip = (hl.Var(name) for name in ("x", "y", "c", "k", "lane", "strip"))
TYPES = {"u": hl.UInt, "i": hl.Int, "f": hl.Float}


def _parameter(value):
    if not isinstance(value, np.ndarray):
        return hl.Param(hl.Float(32) if isinstance(value, float) else hl.Int(32))
    image = hl.ImageParam(TYPES[value.dtype.kind](8 * value.itemsize), value.ndim)
    for axis in range(value.ndim):
        image.dim(axis).set_min(0)
    return image


def peer(results=1, view=lambda *arrays: arrays):
    """Compile a pipeline when first asked for, serial or parallel. `view` reshapes its arrays, without copying."""

    def decorate(define):
        callables = {}

        def pipeline_for(parallel, arguments):
            inputs = [_parameter(value) for value in arguments[:-results]]
            return hl.Pipeline(define(parallel, *inputs)), inputs

        def bind(threads, *arguments):
            arguments = view(*arguments)
            if (parallel := threads > 1) not in callables:
                pipeline, inputs = pipeline_for(parallel, arguments)
                callables[parallel] = pipeline.compile_to_callable(inputs, TARGET)
            buffers = [hl.Buffer(value) if isinstance(value, np.ndarray) else value for value in arguments]
            return functools.partial(callables[parallel], *buffers)

        bind.view, bind.pipeline_for = view, pipeline_for  # to compile it for another machine
        return bind

    return decorate


def func(variables, value):
    f = hl.Func()
    f[variables] = value
    return f


def interleaved(buffer, channels):
    buffer.dim(0).set_bounds(0, channels).dim(1).set_stride(channels).set_min(0)


def in_strips(f, parallel, rows=16):
    f.split(y, strip, y, rows, GUARD)
    return f.parallel(strip) if parallel else f


def by_rows(parallel, value, lanes=32):
    out = func((x, y), value)
    out.output_buffer().dim(0).set_min(0).dim(1).set_min(0)
    return in_strips(out.vectorize(x, lanes // LANES_DIVIDED_BY), parallel)


def elementwise(formula, lanes=32):
    return peer()(lambda parallel, *inputs: by_rows(parallel, formula(*(image[x, y] for image in inputs)), lanes))


def weighted_sum(a, b, gains, bias):
    """In fixed point, with 14-bit multipliers."""
    a, b = (hl.i32(hl.i16(v)) * round(gain * 2**14) for v, gain in zip((a, b), gains))
    return hl.i16_sat((a + b + round((bias + 0.5) * 2**14)) >> 14)


sub_f32 = elementwise(lambda a, b: a - b)
sub_u8 = elementwise(lambda a, b: hl.u8_sat(hl.i16(a) - hl.i16(b)), 64)
sub_q8 = elementwise(lambda a, b: hl.u8_sat(weighted_sum(a, b, (0.4, -0.6), 161)))
cast_u8 = elementwise(lambda v: hl.u8_sat(hl.i16_sat(hl.i32(hl.min(v, 255)))))
cast_f16 = elementwise(lambda v: hl.cast(hl.Float(16), v))
exp_f32 = elementwise(hl.exp)
log_f32 = elementwise(hl.log)
sin_f32 = elementwise(hl.sin, 8)
rsqrt_f32 = elementwise(lambda v: hl.strict_float(1 / hl.sqrt(v)))
gelu_f32 = elementwise(lambda v: v * hl.f32(0.5) * (1 + hl.erf(v * hl.f32(0.5**0.5))), 16)


@peer(view=lambda img, mean, out: (img.reshape(len(img), -1), mean, out.reshape(len(out), -1)))
def sub_mean(parallel, rows, mean):
    means = func(x, mean[x % 3]).compute_root()
    means.split(x, x, lane, 24, hl.TailStrategy.RoundUp).unroll(lane)
    return by_rows(parallel, rows[x, y] - means[x])


@peer(view=lambda img, out: (img, out.reshape(2, len(img), 2, -1)))
def tile_narrow(parallel, img):
    interleaved(img, 3)
    cell = func((c, x, y), img[c % 3, x, y])
    out = func((x, c, y, k), cell[x % 12, x // 12, y])
    out.output_buffer().dim(0).set_min(0)
    in_strips(out.reorder(x, c, k, y), parallel).split(x, x, lane, 12, GUARD).vectorize(lane)
    cell.compute_at(out, y).bound(c, 0, 12).unroll(c).vectorize(x, 16, hl.TailStrategy.ShiftInwards)
    return out


@peer(view=lambda a, out: (a, out.reshape(2, len(a), 2, -1)))
def tile_wide(parallel, a):
    return in_strips(func((x, c, y, k), a[x, y]).reorder(x, c, k, y).vectorize(x, 32), parallel)


def replicated(img, border):
    """The image with a border, starting at 0. Its sides are updates, since `repeat_edge` would gather whole vectors."""
    width, row = img.width(), hl.clamp(y - border, 0, img.height() - 1)
    inside, last = hl.RDom([(0, width // 32 * 32)]), hl.RDom([(width - 32, 32)])
    out = func((x, y), hl.undef(img.type()))
    for stage, r in enumerate((inside, last)):
        out[r.x + border, y] = img[r.x, row]
        out.update(stage).vectorize(r.x, 32)
    sides = hl.RDom([(0, border)])
    out[sides.x, y] = img[0, row]
    out[width + border + sides.x, y] = img[width - 1, row]
    for stage in (2, 3):
        out.update(stage).unroll(sides.x)
    return out


@peer()
def pad_replicate(parallel, img):
    out = replicated(img, 3)
    for stage in range(2):
        in_strips(out.update(stage), parallel)
    return out


@peer()
def preprocess(parallel, img, mean, inv_std):
    interleaved(img, 3)
    row = hl.clamp(y - 4, 0, img.dim(2).extent() - 1)
    steps = hl.round((hl.f32(img[c, x, row]) - mean[c]) * (inv_std[c] / hl.f32(0.02)))
    code = hl.i8_sat(hl.i16_sat(hl.i32(steps) - 3))
    out = func((x, y, c), hl.select(row == y - 4, hl.likely(code), hl.i8(-3)))
    return in_strips(out.bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, 32), parallel)


def stencil(parallel, img, formula):
    """Each strip is copied with its border, so that the arithmetic has no clamps."""
    edged = replicated(img, 1)
    out = by_rows(parallel, formula(lambda dx, dy: hl.i16(edged[x + dx + 1, y + dy + 1])))
    edged.compute_at(out, strip)
    return out


def smooth(at):
    return at(-1) + 2 * at(0) + at(1)


@peer()
def gaussian(parallel, img):
    return stencil(parallel, img, lambda p: hl.u8((smooth(lambda dy: smooth(lambda dx: p(dx, dy))) + 8) >> 4))


@peer()
def sobel(parallel, img):
    def edges(p):
        gx, gy = smooth(lambda d: p(1, d) - p(-1, d)), smooth(lambda d: p(d, 1) - p(d, -1))
        return hl.u8_sat(hl.i16(hl.abs(gx) + hl.abs(gy)))

    return stencil(parallel, img, edges)


@peer()
def swish_bias(parallel, a, bias):
    return by_rows(parallel, a[x, y] / (1 + hl.exp(-a[x, y])) + bias[x])


def along_row(combine, start, source, width):
    """A row's reduction, in 16 lanes."""
    r, outer, inner = hl.RDom([(0, width)]), hl.RVar("outer"), hl.RVar("inner")
    total = func(y, start)
    total[y] = combine(total[y], source[r.x, y])
    lanes = total.update().split(r.x, outer, inner, 16, GUARD).rfactor(inner, lane)
    lanes.compute_at(total, y).vectorize(lane).update().vectorize(lane)
    total.update().atomic().vectorize(inner)
    return total


@peer()
def softmax_rows(parallel, a):
    top = along_row(hl.max, hl.Float(32).min(), a, a.width())
    powers = func((x, y), hl.exp(a[x, y] - top[y]))
    total = along_row(lambda p, q: p + q, hl.f32(0), powers, a.width())
    gain = func(y, 1 / total[y])
    out = by_rows(parallel, powers[x, y] * gain[y])
    for stage in (top, total, gain, powers.vectorize(x, 32)):
        stage.compute_at(out, y)
    return out


def taps(v, size, source):
    at = (hl.f32(v) + hl.f32(0.5)) * (hl.f32(source) / hl.f32(size)) - hl.f32(0.5)
    left = hl.i32(hl.floor(at))
    return hl.clamp(left, 0, source - 1), hl.clamp(left + 1, 0, source - 1), at - hl.floor(at)


@peer()
def letterbox(parallel, bgr):
    interleaved(bgr, 3)
    width, height = bgr.dim(1).extent(), bgr.dim(2).extent()
    w, h = width * 640 // hl.max(width, height), height * 640 // hl.max(width, height)
    left, top = (640 - w) // 2, (640 - h) // 2
    columns = func(x, taps(x - left, w, width)).compute_root().vectorize(x, 8)
    x0, x1 = (hl.unsafe_promise_clamped(columns[x][side], 0, width - 1) for side in range(2))
    y0, y1, fy = taps(y - top, h, height)
    upper, lower = (hl.lerp(hl.f32(bgr[2 - c, x0, j]), hl.f32(bgr[2 - c, x1, j]), columns[x][2]) for j in (y0, y1))
    code = hl.i8(hl.i32(hl.round(hl.lerp(upper, lower, fy))) - 128)
    picture = func((x, y, c), hl.select((x >= left) & (x < left + w), code, hl.i8(114 - 128)))
    out = func((x, y, c), hl.select((y >= top) & (y < top + h), hl.likely(picture[x, y, c]), hl.i8(114 - 128)))
    out.bound(x, 0, 640).bound(y, 0, 640).bound(c, 0, 3).reorder(c, x, y).unroll(c).vectorize(x, 8)
    return in_strips(out, parallel)


def in_cells(out, parallel, lanes):
    """Channels and the 2x2 cell are unrolled, so that every choice by parity folds away."""
    interleaved(out.output_buffer(), 3)
    for axis in (1, 2):
        dim = out.output_buffer().dim(axis)
        dim.set_bounds(0, dim.extent() // 2 * 2)
    out.bound(c, 0, 3).split(x, x, lane, 2, hl.TailStrategy.RoundUp).split(y, y, k, 2, hl.TailStrategy.RoundUp)
    out.reorder(c, lane, k, x, y).unroll(c).unroll(lane).unroll(k).vectorize(x, lanes, hl.TailStrategy.ShiftInwards)
    return in_strips(out, parallel, 8)


@peer()
def nv12_to_rgb(parallel, luma, chroma):
    interleaved(chroma, 2)
    grey = (hl.i32(luma[x, y]) - 16) * 298 + 128
    u, v = (hl.i32(chroma[j, x // 2, y // 2]) - 128 for j in range(2))
    colours = [hl.u8_sat(hl.i16_sat((grey + tint) >> 8)) for tint in (409 * v, -100 * u - 208 * v, 516 * u)]
    return in_cells(func((c, x, y), hl.mux(c, colours)), parallel, 16)


@peer(results=2, view=lambda *arguments: (*arguments[:-1], arguments[-1].view(np.ulonglong)))
def develop_raw10(parallel, packed, black, gamma):
    interleaved(packed, 5)
    width, height = 4 * packed.dim(1).extent(), packed.dim(2).extent()
    sample = (hl.u16(packed[x % 4, x // 4, y]) << 2) | hl.u16((packed[4, x // 4, y] >> hl.u8(2 * (x % 4))) & 3)
    raw = func((x, y), hl.max(sample, hl.u16(black)) - hl.u16(black))
    raw.compute_root().bound(x, 0, width).split(x, x, lane, 4, hl.TailStrategy.RoundUp).unroll(lane)
    in_strips(raw.vectorize(x, 16, hl.TailStrategy.ShiftInwards), parallel)
    p = func((x, y), hl.BoundaryConditions.mirror_interior(raw, [(0, width), (0, height)])[x, y])
    in_strips(p.compute_root().vectorize(x, 16), parallel)
    across, down = p[x - 1, y] + p[x + 1, y], p[x, y - 1] + p[x, y + 1]
    cross, corners = (across + down + 2) >> 2, (sum(p[x + i, y + j] for i in (-1, 1) for j in (-1, 1)) + 2) >> 2
    across, down, here = (across + 1) >> 1, (down + 1) >> 1, p[x, y]
    sites = ([here, across, down, corners], [cross, here, here, cross], [corners, down, across, here])
    rgb = func((c, x, y), hl.mux(c, [hl.mux(x % 2 + 2 * (y % 2), site) for site in sites]))
    out = in_cells(func((c, x, y), gamma[hl.min(rgb[c, x, y], 1023)]), parallel, 16)
    # The sums work the colours out again, which is cheaper than storing them.
    cells, rows = hl.RDom([(0, width // 2)]), hl.RDom([(0, height // 2)])
    row_sums, sums = func((c, y), hl.u32(0)), func(c, hl.u64(0))
    row_sums[c, y] += hl.u32(sum(rgb[c, 2 * cells.x + i, 2 * y + j] for i in range(2) for j in range(2)))
    sums[c] += hl.u64(row_sums[c, rows.x])
    outer, inner = hl.RVar("outer"), hl.RVar("inner")
    lanes = row_sums.compute_root().update().split(cells.x, outer, inner, 16, GUARD).rfactor(inner, lane)
    lanes.compute_at(row_sums, y).vectorize(lane).update().reorder(lane, c, outer).vectorize(lane).unroll(c)
    in_strips(row_sums.update(), parallel)
    return [out, sums.bound(c, 0, 3)]


@peer(view=lambda *arrays: [array.reshape(array.shape[1], -1) for array in arrays])
def residual(parallel, a, skip):
    gains, bias, low, high = RESIDUAL
    return by_rows(parallel, hl.clamp(hl.i8_sat(weighted_sum(a[x, y], skip[x, y], gains, bias)), low, high))


@peer(results=3)
def decode_boxes(parallel, box, classes, stride):
    top = func((x, y, c), functools.reduce(hl.max, (box[x, y, j, c] for j in range(16))))
    bins, kinds = hl.RDom([(0, 16)]), hl.RDom([(0, classes.dim(2).extent())])
    power = hl.exp(hl.f32(hl.i32(box[x, y, bins.x, c]) - top[x, y, c]) * hl.f32(0.08))
    totals = func((x, y, c), (hl.f32(0), hl.f32(0)))
    totals[x, y, c] = (totals[x, y, c][0] + power, totals[x, y, c][1] + power * hl.f32(bins.x))
    reach = totals[x, y, c][1] / totals[x, y, c][0]
    centre = hl.f32(hl.select(c % 2 == 0, x, y)) + hl.f32(0.5)
    corners = func((c, x, y), (centre + hl.select(c < 2, -reach, reach)) * stride)
    interleaved(corners.output_buffer(), 4)
    in_strips(corners.bound(c, 0, 4).unroll(c).vectorize(x, 16), parallel)
    top.compute_at(corners, x).vectorize(x)
    totals.compute_at(corners, x).vectorize(x).update().vectorize(x)
    best = func((x, y), hl.Int(32).min())  # the logit above the inverted class, so that one maximum finds both
    best[x, y] = hl.max(best[x, y], hl.i32(classes[x, y, kinds.x]) * 65536 + (65535 - kinds.x))
    best.compute_root().vectorize(x, 16)
    in_strips(best.update().reorder(x, kinds.x, y).vectorize(x, 16, GUARD), parallel)
    scores = by_rows(parallel, 1 / (1 + hl.exp(hl.f32(60 - (best[x, y] >> 16)) * hl.f32(0.1))), 16)
    return [corners, scores, by_rows(parallel, 65535 - (best[x, y] & 65535), 16)]


@peer(results=2, view=lambda tracks, gains, mixed, peak: (tracks.reshape(len(tracks), -1), gains, mixed.ravel(), peak))
def mix_audio(parallel, tracks, gains):
    r, samples = hl.RDom([(0, gains.width())]), hl.RDom([(0, tracks.width())])
    total = func(x, 0)
    total[x] += (hl.i32(tracks[x, r.x]) * hl.i32(gains[r.x]) + 16384) >> 15
    mixed = func(x, hl.i16_sat(total[x])).split(x, strip, x, 4096).vectorize(x, 32)
    total.compute_at(mixed, x).vectorize(x).update().vectorize(x)
    loudest, outer, inner = func((), hl.u16(0)), hl.RVar("outer"), hl.RVar("inner")
    loudest[()] = hl.max(loudest[()], hl.abs(mixed[samples.x]))
    lanes = loudest.compute_root().update().split(samples.x, outer, inner, 32, GUARD).rfactor(inner, lane)
    lanes.compute_root().vectorize(lane).update().vectorize(lane)
    return [mixed.parallel(strip) if parallel else mixed, func((), hl.i32(loudest[()]))]
