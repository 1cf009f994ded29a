"""NumPy, with results and large temporaries allocated ahead, long rows, and tables where they beat arithmetic."""

import numpy as np

THREADED = False
f32 = np.float32


def _like(x, dtype, count):
    return [np.empty(np.shape(x), dtype) for _ in range(count)]


def _replicate_edges(buffer, width):
    buffer[width:-width, :width] = buffer[width:-width, width : width + 1]
    buffer[width:-width, -width:] = buffer[width:-width, -width - 1 : -width]
    buffer[:width] = buffer[width]
    buffer[-width:] = buffer[-width - 1]


def _quantize(real, scale, offset, out):
    """Overwrites `real`."""
    real /= f32(scale)
    np.rint(real, out=real)
    real += offset
    np.clip(real, -128, 127, out=out, casting="unsafe")


def _pairs_table(function, a, b, out):
    """An 8-bit binary operator as one look-up in a table of every pair."""
    codes = np.arange(256, dtype=np.uint8).view(a.dtype).astype(np.float64)
    table = np.rint(function(codes[:, None], codes)).astype(out.dtype).ravel()
    pair = np.empty(a.shape, np.uint16)

    def run():
        np.left_shift(a.view(np.uint8), 8, out=pair, dtype=np.uint16)
        np.bitwise_or(pair, b.view(np.uint8), out=pair)
        table.take(pair, out=out, mode="wrap")

    return run


def _pairs_arithmetic(a, b, gains, bias, low, high, out):
    first, second = _like(a, f32, 2)

    def run():
        np.multiply(a, f32(gains[0]), out=first)
        np.multiply(b, f32(gains[1]), out=second)
        np.add(first, second, out=first)
        np.add(first, f32(bias), out=first)
        np.clip(np.rint(first, out=first), low, high, out=out, casting="unsafe")

    return run


def _weighted_sum(a, b, gains, bias, low, high, out):
    table = _pairs_table(lambda x, y: np.clip(gains[0] * x + gains[1] * y + bias, low, high), a, b, out)
    return [table, _pairs_arithmetic(a, b, gains, bias, low, high, out)]


def sub_f32(threads, a, b, out):
    return lambda: np.subtract(a, b, out=out)


def sub_u8(threads, a, b, out):
    return lambda: np.subtract(np.maximum(a, b, out=out), b, out=out)


def sub_q8(threads, a, b, out):
    return _weighted_sum(a, b, (0.4, -0.6), 161, 0, 255, out)


def sub_mean(threads, img, mean, out):
    height, width, _ = img.shape
    rows, out_rows = img.reshape(height, -1), out.reshape(height, -1)
    return lambda: np.subtract(rows, np.tile(mean, width), out=out_rows)


def cast_u8(threads, x, out):
    return lambda: np.clip(x, 0, 255, out=out, casting="unsafe")


def cast_f16(threads, x, out):
    return lambda: np.copyto(out, x)


def exp_f32(threads, x, out):
    return lambda: np.exp(x, out=out)


def log_f32(threads, x, out):
    return lambda: np.log(x, out=out)


def sin_f32(threads, x, out):
    return lambda: np.sin(x, out=out)


def rsqrt_f32(threads, x, out):
    return lambda: np.divide(1, np.sqrt(x, out=out), out=out)


def tile_narrow(threads, x, out):
    height, width, _ = x.shape
    channels, cell = np.arange(12) % 3, np.empty((height, width, 12), np.uint8)
    copies = out.reshape(2, height, 2, width * 12)

    def spread():
        copies[...] = cell.reshape(height, 1, -1)

    def by_take():
        x.take(channels, axis=2, out=cell, mode="wrap")
        spread()

    def by_channel():
        for k, channel in enumerate(channels):
            cell[..., k] = x[..., channel]
        spread()

    return [by_take, by_channel]


def tile_wide(threads, x, out):
    copies = out.reshape(2, x.shape[0], 2, x.shape[1])
    return lambda: np.copyto(copies, x[:, None])


def pad_replicate(threads, img, out):
    def run():
        out[3:-3, 3:-3] = img
        _replicate_edges(out, 3)

    return run


def refill_border(threads, buffer, out):
    return lambda: _replicate_edges(out, 3)


def preprocess(threads, img, mean, inv_std, out):
    levels, tables = np.arange(256, dtype=f32), np.empty((3, 256), np.int8)
    (plane,) = _like(img[..., 0], f32, 1)

    def by_table():
        _quantize((levels - mean[:, None]) * inv_std[:, None], 0.02, -3, tables)
        out[:, :4] = out[:, -4:] = -3
        for c in range(3):
            tables[c].take(img[..., c], out=out[c, 4:-4], mode="wrap")

    def by_arithmetic():
        out[:, :4] = out[:, -4:] = -3
        for c in range(3):
            np.multiply(np.subtract(img[..., c], mean[c], out=plane), inv_std[c], out=plane)
            _quantize(plane, 0.02, -3, out[c, 4:-4])

    return [by_table, by_arithmetic]


def _bordered(img):
    """A 16-bit buffer, and the call that fills it with the image and a replicated border."""
    padded = np.empty((img.shape[0] + 2, img.shape[1] + 2), np.int16)

    def fill():
        padded[1:-1, 1:-1] = img
        _replicate_edges(padded, 1)

    return padded, fill


def _smooth(before, middle, after, out):
    np.add(before, after, out=out)
    out += middle
    out += middle
    return out


def gaussian(threads, img, out):
    p, fill = _bordered(img)
    (rows,), (total,) = _like(p[:, 2:], np.int16, 1), _like(img, np.int16, 1)

    def run():
        fill()
        _smooth(p[:, :-2], p[:, 1:-1], p[:, 2:], rows)
        np.add(_smooth(rows[:-2], rows[1:-1], rows[2:], total), 8, out=total)
        np.right_shift(total, 4, out=out, casting="unsafe")

    return run


def sobel(threads, img, out):
    p, fill = _bordered(img)
    (rows,), (gx, gy) = _like(p[:, 2:], np.int16, 1), _like(img, np.int16, 2)

    def run():
        fill()
        np.subtract(p[:, 2:], p[:, :-2], out=rows)
        _smooth(rows[:-2], rows[1:-1], rows[2:], gx)
        _smooth(p[:, :-2], p[:, 1:-1], p[:, 2:], rows)
        np.subtract(rows[2:], rows[:-2], out=gy)
        np.add(np.abs(gx, out=gx), np.abs(gy, out=gy), out=gx)
        np.clip(gx, np.int16(0), np.int16(255), out=out, casting="unsafe")

    return run


def swish_bias(threads, x, bias, out):
    def run():
        np.add(np.exp(np.negative(x, out=out), out=out), 1, out=out)
        np.add(np.divide(x, out, out=out), bias, out=out)

    return run


def gelu_f32(threads, x, out):
    """NumPy has no erf, so this is formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7."""
    magnitude, t = _like(x, f32, 2)

    def run():
        np.multiply(np.abs(x, out=magnitude), 0.3275911 / 2**0.5, out=t)
        np.divide(1, np.add(t, 1, out=t), out=t)
        np.multiply(t, 1.061405429 / 2, out=out)
        for coefficient in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
            np.multiply(np.add(out, coefficient / 2, out=out), t, out=out)
        np.exp(np.multiply(np.square(x, out=t), -0.5, out=t), out=t)
        np.multiply(np.multiply(out, t, out=out), magnitude, out=out)
        np.subtract(np.maximum(x, 0, out=t), out, out=out)

    return run


def softmax_rows(threads, x, out):
    def run():
        np.exp(np.subtract(x, x.max(axis=1, keepdims=True), out=out), out=out)
        np.multiply(out, 1 / out.sum(axis=1, keepdims=True), out=out)

    return run


def letterbox_frame(bgr):
    """The picture's height, width, top and left inside the square."""
    height, width = (n * 640 // max(bgr.shape[:2]) for n in bgr.shape[:2])
    return height, width, (640 - height) // 2, (640 - width) // 2


def taps(size, source):
    """For each new sample, the old ones either side of it and the weight of the second."""
    at = (np.arange(size, dtype=f32) + 0.5) * (f32(source) / f32(size)) - 0.5
    left = np.floor(at).astype(np.int32)
    return left.clip(0, source - 1), (left + 1).clip(0, source - 1), at - left.astype(f32)


def _blend(a, b, weight):
    mixed = np.subtract(b, a, dtype=f32)
    mixed *= weight
    mixed += a
    return mixed


def letterbox(threads, bgr, out):
    height, width, top, left = letterbox_frame(bgr)
    (y0, y1, fy), (x0, x1, fx) = taps(height, bgr.shape[0]), taps(width, bgr.shape[1])
    # One gather picks the columns, reverses the channels and makes them planar.
    columns = [3 * x + np.array([[2], [1], [0]]) for x in (x0, x1)]
    rows = bgr.reshape(len(bgr), -1)

    def run():
        upper, lower = (_blend(*(part.take(x, axis=1) for x in columns), fx) for part in (rows[y0], rows[y1]))
        picture = _blend(upper, lower, fy[:, None, None])
        picture *= f32(1 / 255)
        out[...] = 114 - 128
        _quantize(picture.transpose(1, 0, 2), 1 / 255, -128, out[:, top : top + height, left : left + width])

    return run


def nv12_to_rgb(threads, luma, chroma, out):
    height, width = luma.shape
    y, channel = _like(luma.reshape(height // 2, 2, width), np.int32, 2)
    planes = out.reshape(height // 2, 2, width, 3)

    def run():
        np.multiply(luma.reshape(y.shape), 298, out=y, dtype=np.int32)
        u, v = (np.subtract(chroma[..., k], 128, dtype=np.int32) for k in range(2))
        for c, tint in enumerate((409 * v, -100 * u - 208 * v, 516 * u)):
            tint += 128 - 16 * 298
            np.right_shift(np.add(y, tint.repeat(2, axis=1)[:, None], out=channel), 8, out=channel)
            np.clip(channel, np.int32(0), np.int32(255), out=planes[..., c], casting="unsafe")

    return run


def develop_raw10(threads, packed, black, gamma, out, sums):
    height, width, _ = out.shape
    p = np.empty((height + 2, width + 2), np.uint16)
    raw = p[1:-1, 1:-1]

    def develop_site(row, column):
        """Each colour at one of the four places in a 2x2 cell, and nowhere else."""

        def at(dy, dx):
            return p[1 + row + dy : 1 + height + dy : 2, 1 + column + dx : 1 + width + dx : 2]

        across, down = at(0, -1) + at(0, 1), at(-1, 0) + at(1, 0)
        if row == column:
            colours = at(0, 0), (across + down + 2) >> 2, (at(-1, -1) + at(-1, 1) + at(1, -1) + at(1, 1) + 2) >> 2
        else:
            colours = (across + 1) >> 1, at(0, 0), (down + 1) >> 1
        for c, colour in enumerate(colours[::-1] if row else colours):
            out[row::2, column::2, c] = gamma.take(colour, mode="clip")
            sums[c] += colour.sum(axis=1, dtype=np.uint32).sum(dtype=np.uint64)

    def run():
        low = np.ascontiguousarray(packed[..., 4])
        for k in range(4):
            np.bitwise_or(np.left_shift(packed[..., k], 2, dtype=np.uint16), (low >> 2 * k) & 3, out=raw[:, k::4])
        np.subtract(np.maximum(raw, black, out=raw), black, out=raw)
        p[:, 0], p[:, -1] = p[:, 2], p[:, -3]
        p[0], p[-1] = p[2], p[-3]
        sums[:] = 0
        for row, column in np.ndindex(2, 2):
            develop_site(row, column)

    return run


RESIDUAL = (5 / 6, 4 / 6), 10 * 5 / 6 - 7 * 4 / 6 - 30, -30, 70  # gains, bias and bounds, in stored values


def residual(threads, x, skip, out):
    return _weighted_sum(x, skip, *RESIDUAL, out)


def decode_boxes(threads, box, classes, stride, corners, scores, labels):
    _, _, height, width = box.shape
    (bins,) = _like(box, f32, 1)
    moments = np.stack([np.ones(16, f32), np.arange(16, dtype=f32)])
    cx, cy = np.arange(width, dtype=f32) + 0.5, np.arange(height, dtype=f32)[:, None] + 0.5

    def run():
        np.subtract(box, box.max(axis=1, keepdims=True), out=bins, dtype=f32)
        np.exp(np.multiply(bins, f32(0.08), out=bins), out=bins)
        totals = np.einsum("mb,sbhw->mshw", moments, bins)
        reach = totals[1] / totals[0]
        for k, side in enumerate((cx - reach[0], cy - reach[1], cx + reach[2], cy + reach[3])):
            np.multiply(side, stride, out=corners[..., k])
        np.divide(1, 1 + np.exp(np.subtract(60, classes.max(axis=0), dtype=f32) * f32(0.1)), out=scores)
        labels[...] = classes.argmax(axis=0)

    return run


def mix_audio(threads, tracks, gains, mixed, peak):
    total, scaled = _like(mixed, np.int32, 2)

    def run():
        total[...] = 0
        for track, gain in zip(tracks, gains):
            np.add(np.multiply(track, gain, out=scaled, dtype=np.int32), 16384, out=scaled)
            np.add(total, np.right_shift(scaled, 15, out=scaled), out=total)
        np.clip(total, np.int32(-32768), np.int32(32767), out=mixed, casting="unsafe")
        peak[...] = max(int(mixed.max()), -int(mixed.min()))

    return run
