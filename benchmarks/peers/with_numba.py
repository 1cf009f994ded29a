"""numba: each job as one loop nest over contiguous rows, with borders kept out of the inner loop."""

import functools
import math
import types

import numba
import numpy as np
from numba import prange
from numpy import float32 as f32
from numpy import int16 as s16
from numpy import int32 as s32
from numpy import uint16 as u16

from peers.with_numpy import RESIDUAL, letterbox_frame, taps

THREADED = True
# Everything that helps the vectorizer, but no approximate functions and no assumption that values are finite.
OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "cache": True}
inline = numba.njit(inline="always", **OPTIONS)


def peer(loops):
    """Compile the loops when first asked for, serial or parallel, and bind them to their arguments."""

    @functools.cache
    def compiled(parallel):
        copy = types.FunctionType(loops.__code__, loops.__globals__)
        copy.__qualname__ = f"{loops.__name__}_{parallel}"  # numba's cache goes by name, not by options
        return numba.njit(parallel=parallel, **OPTIONS)(copy)

    return lambda threads, *arguments: functools.partial(compiled(threads > 1), *arguments)


def flat(loops):
    """The same for loops that take every array as one long row."""
    bind = peer(loops)
    return lambda threads, *arrays: bind(threads, *(array.reshape(-1) for array in arrays))


@inline
def clamp(x, low, high):
    return min(max(x, low), high)


@inline
def copy_row(source, target):
    for x in range(len(source)):
        target[x] = source[x]


@flat
def sub_f32(a, b, out):
    for i in prange(len(out)):
        out[i] = a[i] - b[i]


@flat
def sub_u8(a, b, out):
    for i in prange(len(out)):
        out[i] = max(a[i], b[i]) - b[i]


@flat
def sub_q8(a, b, out):
    for i in prange(len(out)):
        out[i] = clamp(s32(s32(a[i]) * 6554 - s32(b[i]) * 9830 + (323 << 13)) >> 14, 0, 255)


@peer
def sub_mean(img, mean, out):
    means = np.empty(img.shape[1] * 3, f32)
    for x in range(len(means)):
        means[x] = mean[x % 3]
    rows, out_rows = img.reshape(len(img), -1), out.reshape(len(img), -1)
    for y in prange(len(rows)):
        for x in range(len(means)):
            out_rows[y, x] = rows[y, x] - means[x]


@flat
def cast_u8(x, out):
    for i in prange(len(out)):
        out[i] = s32(clamp(x[i], f32(0), f32(255)))


@flat
def exp_f32(x, out):
    for i in prange(len(out)):
        out[i] = np.exp(x[i])


@flat
def log_f32(x, out):
    for i in prange(len(out)):
        out[i] = np.log(x[i])


@flat
def sin_f32(x, out):
    for i in prange(len(out)):
        out[i] = np.sin(x[i])


@flat
def rsqrt_f32(x, out):
    for i in prange(len(out)):
        out[i] = f32(1) / np.sqrt(x[i])


@peer
def tile_narrow(img, out):
    height, width, _ = img.shape
    rows, halves = img.reshape(height, -1), out.reshape(2, height, 2, width * 12)
    for y in prange(height):
        row, first = rows[y], halves[0, y, 0]
        for x in range(width):
            r, g, b = row[3 * x], row[3 * x + 1], row[3 * x + 2]
            for k in range(4):
                first[12 * x + 3 * k], first[12 * x + 3 * k + 1], first[12 * x + 3 * k + 2] = r, g, b
        for k in range(1, 4):
            copy_row(first, halves[k // 2, y, k % 2])


@peer
def tile_wide(x, out):
    halves = out.reshape(2, x.shape[0], 2, x.shape[1])
    for y in prange(len(x)):
        for k in range(4):
            copy_row(x[y], halves[k // 2, y, k % 2])


@peer
def pad_replicate(img, out):
    for y in prange(len(out)):
        row, target = img[clamp(np.int64(y) - 3, 0, len(img) - 1)], out[y]
        copy_row(row, target[3:])
        for k in range(3):
            target[k], target[-1 - k] = row[0], row[-1]


@peer
def refill_border(buffer, out):
    for y in prange(3, len(out) - 3):
        for k in range(3):
            out[y, k], out[y, -1 - k] = out[y, 3], out[y, -4]
    for k in range(3):
        copy_row(out[3], out[k])
        copy_row(out[-4], out[-1 - k])


@inline
def quantized(pixel, mean, gain):
    return s32(clamp(np.rint((f32(pixel) - mean) * gain) - f32(3), f32(-128), f32(127)))


@peer
def preprocess(img, mean, inv_std, out):
    height, width, _ = img.shape
    rows = img.reshape(height, -1)
    m0, m1, m2 = mean[0], mean[1], mean[2]
    g0, g1, g2 = inv_std[0] / f32(0.02), inv_std[1] / f32(0.02), inv_std[2] / f32(0.02)
    for y in prange(height):
        row, first, second, third = rows[y], out[0, 4:][y], out[1, 4:][y], out[2, 4:][y]
        for x in range(width):
            a, b, c = row[3 * x], row[3 * x + 1], row[3 * x + 2]
            first[x], second[x], third[x] = quantized(a, m0, g0), quantized(b, m1, g1), quantized(c, m2, g2)
    for plane in range(3):
        for k in range(4):
            out[plane, k] = out[plane, -1 - k] = -3


@inline
def neighbours(img, y):
    return img[max(np.int64(y) - 1, 0)], img[y], img[min(np.int64(y) + 1, len(img) - 1)]


@inline
def blur_at(up, row, down, left, x, right):
    total = up[left] + down[left] + up[right] + down[right] + 2 * (up[x] + down[x] + row[left] + row[right])
    return u16(u16(total) + 4 * row[x] + 8) >> 4


@peer
def gaussian(img, out):
    last = img.shape[1] - 1
    for y in prange(len(img)):
        (up, row, down), target = neighbours(img, y), out[y]
        for x in range(last - 1):
            target[x + 1] = blur_at(up, row, down, x, x + 1, x + 2)
        target[0], target[last] = blur_at(up, row, down, 0, 0, 1), blur_at(up, row, down, last - 1, last, last)


@inline
def edge_at(up, row, down, left, x, right):
    gx = s16(
        s16(up[right]) - s16(up[left]) + 2 * (s16(row[right]) - s16(row[left])) + s16(down[right]) - s16(down[left])
    )
    gy = s16(s16(down[left]) - s16(up[left]) + 2 * (s16(down[x]) - s16(up[x])) + s16(down[right]) - s16(up[right]))
    return min(s16(abs(gx) + abs(gy)), s16(255))


@peer
def sobel(img, out):
    last = img.shape[1] - 1
    for y in prange(len(img)):
        (up, row, down), target = neighbours(img, y), out[y]
        for x in range(last - 1):
            target[x + 1] = edge_at(up, row, down, x, x + 1, x + 2)
        target[0], target[last] = edge_at(up, row, down, 0, 0, 1), edge_at(up, row, down, last - 1, last, last)


@peer
def swish_bias(x, bias, out):
    for y in prange(len(x)):
        for i in range(len(bias)):
            out[y, i] = x[y, i] / (f32(1) + np.exp(-x[y, i])) + bias[i]


@flat
def gelu_f32(x, out):
    for i in prange(len(out)):
        out[i] = f32(0.5) * x[i] * (f32(1) + math.erf(x[i] * f32(0.5**0.5)))


@peer
def softmax_rows(x, out):
    for y in prange(len(x)):
        row, target = x[y], out[y]
        top, total = row[0], 0.0
        for i in range(len(row)):
            top = max(top, row[i])
        for i in range(len(row)):
            target[i] = np.exp(row[i] - top)
            total += target[i]
        for i in range(len(row)):
            target[i] *= f32(1 / total)


@peer
def _letterbox(bgr, y0, y1, fy, x0, x1, fx, top, left, out):
    for y in prange(640):
        for c in range(3):
            out[c, y] = 114 - 128
        line = np.int64(y) - top
        if 0 <= line < len(fy):
            upper, lower = bgr[y0[line]], bgr[y1[line]]
            for x in range(len(fx)):
                for c in range(3):
                    a = f32(upper[x0[x], c]) + (f32(upper[x1[x], c]) - f32(upper[x0[x], c])) * fx[x]
                    b = f32(lower[x0[x], c]) + (f32(lower[x1[x], c]) - f32(lower[x0[x], c])) * fx[x]
                    out[2 - c, y, left + x] = s32(np.rint(a + (b - a) * fy[line])) - 128


def letterbox(threads, bgr, out):
    height, width, top, left = letterbox_frame(bgr)
    (y0, y1, fy), (x0, x1, fx) = taps(height, bgr.shape[0]), taps(width, bgr.shape[1])
    return _letterbox(threads, bgr, y0, y1, fy, x0.astype(np.uint32), x1.astype(np.uint32), fx, top, left, out)


@inline
def level(x):
    return clamp(s32(s32(x) >> 8), s32(0), s32(255))


@peer
def nv12_to_rgb(luma, chroma, out):
    height, width = luma.shape
    pairs, rows = chroma.reshape(height // 2, width), out.reshape(height, -1)
    for y in prange(height):
        row, tint, target = luma[y], pairs[np.int64(y) // 2], rows[y]
        for x in range(width // 2):
            u, v = s32(tint[2 * x]) - 128, s32(tint[2 * x + 1]) - 128
            for k in range(2):
                grey, at = (s32(row[2 * x + k]) - 16) * 298 + 128, 6 * x + 3 * k
                target[at] = level(grey + 409 * v)
                target[at + 1] = level(grey - 100 * u - 208 * v)
                target[at + 2] = level(grey + 516 * u)


@peer
def develop_raw10(packed, black, gamma, out, sums):
    height, width, _ = out.shape
    raw, totals = np.empty((height, width + 2), u16), np.empty((height, 3), np.uint64)
    for y in prange(height):
        for g in range(width // 4):
            for k in range(4):
                sample = (s32(packed[y, g, k]) << 2) | (s32(packed[y, g, 4]) >> 2 * k) & 3
                raw[y, 1 + 4 * g + k] = max(sample - black, 0)
        raw[y, 0], raw[y, width + 1] = raw[y, 2], raw[y, width - 1]
    for turn in prange(height):
        y = np.int64(turn)
        up, row, down = raw[abs(y - 1)], raw[y], raw[y + 1 if y + 1 < height else y - 1]
        odd = y & 1
        own, other, own_sum, green_sum, other_sum = 2 * odd, 2 - 2 * odd, np.uint64(0), np.uint64(0), np.uint64(0)
        for cell in range(width // 2):
            x = 2 * cell + odd  # red on even rows, blue on odd ones
            a, b = row[x + 1], u16(row[x] + row[x + 2] + up[x + 1] + down[x + 1] + 2) >> 2
            c = u16(up[x] + up[x + 2] + down[x] + down[x + 2] + 2) >> 2
            out[y, x, own], out[y, x, 1], out[y, x, other] = gamma[a], gamma[u16(b)], gamma[u16(c)]
            x = 2 * cell + 1 - odd  # green
            d, e, f = u16(row[x] + row[x + 2] + 1) >> 1, row[x + 1], u16(up[x + 1] + down[x + 1] + 1) >> 1
            out[y, x, own], out[y, x, 1], out[y, x, other] = gamma[u16(d)], gamma[e], gamma[u16(f)]
            own_sum, green_sum, other_sum = own_sum + u16(a + d), green_sum + u16(b + e), other_sum + u16(c + f)
        totals[y, own], totals[y, 1], totals[y, other] = own_sum, green_sum, other_sum
    for k in range(3):
        sums[k] = totals[:, k].sum()


GAINS, BIAS = [round(gain * 2**14) for gain in RESIDUAL[0]], round((RESIDUAL[1] + 0.5) * 2**14)
X_GAIN, SKIP_GAIN, LOW, HIGH = *GAINS, *RESIDUAL[2:]


@flat
def residual(x, skip, out):
    for i in prange(len(out)):
        out[i] = clamp(s32(s32(x[i] * X_GAIN + skip[i] * SKIP_GAIN + BIAS) >> 14), s32(LOW), s32(HIGH))


@peer
def decode_boxes(box, classes, stride, corners, scores, labels):
    height, width = scores.shape
    powers = np.empty(256, f32)  # 8-bit logits have only 256 exponentials, and at this scale none overflows
    for code in range(256):
        powers[code] = np.exp(f32(code - 128) * f32(0.08))
    for y in prange(height):
        for side in range(4):
            for x in range(width):
                total, moment = f32(0), f32(0)
                for k in range(16):
                    power = powers[np.uint8(box[side, k, y, x] + 128)]
                    total, moment = total + power, moment + power * f32(k)
                centre = (f32(y) if side % 2 else f32(x)) + f32(0.5)
                corners[y, x, side] = (centre + (moment if side >= 2 else -moment) / total) * f32(stride)
        best = labels[y]  # the logit above the inverted class, so that one maximum finds both
        best[:] = -(2**31)
        for k in range(len(classes)):
            for x in range(width):
                best[x] = max(best[x], s32(s32(classes[k, y, x]) * 65536 + (65535 - k)))
        for x in range(width):
            scores[y, x] = f32(1) / (f32(1) + np.exp(f32(60 - (best[x] >> 16)) * f32(0.1)))
            best[x] = 65535 - (best[x] & 65535)


@peer
def mix_audio(tracks, gains, mixed, peak):
    samples, target = tracks.reshape(len(tracks), -1), mixed.reshape(-1)
    peaks = np.empty((len(target) + 2047) // 2048, s32)
    for block in prange(len(peaks)):
        part = target[2048 * block : 2048 * block + 2048]
        total, top = np.zeros(len(part), s32), s32(0)
        for k in range(len(gains)):
            track, gain = samples[k, 2048 * block :], s32(gains[k])
            for i in range(len(part)):
                total[i] += s32(s32(track[i]) * gain + 16384) >> 15
        for i in range(len(part)):
            sample = clamp(total[i], s32(-32768), s32(32767))
            part[i], top = sample, max(top, s32(abs(sample)))
        peaks[block] = top
    peak[()] = peaks.max()
