"""Thirty ordinary camera, audio and quantized-model programs, written from the manual alone."""

from gpu_kit import *

GOALS = 1.5, 0.8

half, step = partial(add, tolerance=2e-3), partial(add, tolerance=1)

# Elementwise, with broadcasts
step("flat-field correction", """
def f(raw: u8[N, H, W], dark: u8[H, W], gain: f32[H, W]):
    return cast(round(cast(sub(raw, dark), f32) * gain), u8)
""", [u8(23, 1544, 2064), u8(1544, 2064, high=24), f32(1544, 2064, low=0.9, high=1.4)],
    lambda raw, dark, gain: (torch.maximum(raw, dark).sub_(dark) * gain).round_().clamp_(max=255).byte())
step("RGBA over a background", """
def f(top: u8[H, W, 4], back: u8[H, W, 3]):
    a = cast(top[..., 3:], u16)
    return cast((cast(top[..., :3], u16) * a + cast(back, u16) * (255 - a) + 127) // 255, u8)
""", [u8(3648, 5472, 4), u8(3648, 5472, 3)],
    lambda top, back: torch.lerp(back.float(), top[..., :3].float(), top[..., 3:] / 255).round_().byte())
close("stereo crossfade", """
def f(a: f32[T, 2], b: f32[T, 2], t: f32[T]):
    return a + (b - a) * t[:, None]
""", [f32(7_938_001, 2), f32(7_938_001, 2), f32(7_938_001, low=0)], lambda a, b, t: torch.lerp(a, b, t[:, None]))
half("squeeze-excite gate and residual", """
def f(x: f16[N, H, W, C], gate: f16[N, C], skip: f16[N, H, W, C]):
    return max(x * sigmoid(gate)[:, None, None] + skip, 0)
""", [f16(94, 38, 38, 232), f16(94, 232, low=-4, high=4), f16(94, 38, 38, 232)],
    lambda x, gate, skip: torch.addcmul(skip, x, gate.sigmoid()[:, None, None]).relu_())
step("requantize per channel", """
def f(sums: s32[N, H, W, C], bias: s32[C], scale: f32[C]):
    return quantize(cast(sums + bias, f32) * scale, qasymm8(0.25, 117))
""", [s32(97, 75, 75, 72, low=-40000, high=40000), s32(72, low=-900, high=900), f32(72, low=2e-4, high=9e-4)],
    lambda sums, bias, scale: ((sums + bias) * (scale * 4)).round_().add_(117).clamp_(0, 255).byte())

# Views and layout changes
close("decibels of a cropped spectrum", """
def f(z: f32[N, T, F, 2]):
    return 10 * log10(z[..., 0] * z[..., 0] + z[..., 1] * z[..., 1] + 1e-6)
""", [f32(41, 1003, 513, 2)[:, :, 3:404]],
    lambda z: z.square().sum(-1).add_(1e-6).log10_().mul_(10),
    lambda z: z[..., 0].square().addcmul_(z[..., 1], z[..., 1]).add_(1e-6).log10_().mul_(10))
half("BGR crops to planar f16", """
def f(img: u8[N, H, W, 3], mean: f32[3], scale: f32[3]):
    return transpose(cast((cast(img[..., ::-1], f32) - mean) * scale, f16), (0, 3, 1, 2))
""", [u8(211, 342, 342, 3)[:, 21:320, 21:320], f32(3, low=100, high=125), f32(3, low=0.016, high=0.018)],
    lambda img, mean, scale: (img.flip(3) - mean).mul_(scale).permute(0, 3, 1, 2).to(
        torch.float16, memory_format=torch.contiguous_format))
add("5.1 PCM to planar floats", """
def f(pcm: s16[T, 6]):
    return cast(transpose(pcm), f32) / 32768
""", [s16(5_760_017, 6)],
    lambda pcm: torch.mul(pcm.T, 1 / 32768, out=pcm.new_empty(pcm.T.shape, dtype=torch.float32)),
    lambda pcm: pcm.T.contiguous() / 32768)
add("pack Bayer quads", """
def f(raw: s16[N, H, W]):
    return stack((raw[:, ::2, ::2], raw[:, ::2, 1::2], raw[:, 1::2, ::2], raw[:, 1::2, 1::2]), 1)
""", [s16(4, 3040, 4056, low=0, high=4096)], lambda raw: nn.pixel_unshuffle(raw[:, None], 2))
add("rotate a photograph", """
def f(img: u8[H, W, 3]):
    return transpose(img[::-1], (1, 0, 2))
""", [u8(4480, 6720, 3)],
    lambda img: img.rot90(-1).contiguous(), lambda img: img.transpose(0, 1).contiguous().flip(1))
add("tile a box for each anchor", """
def f(boxes: f32[N, 4]):
    return tile(boxes, (1, 9))
""", [f32(1_100_003, 4)], lambda boxes: boxes.repeat(1, 9), lambda boxes: torch.cat([boxes] * 9, 1))
add("join and shuffle channels", """
def f(a: u8[N, H, W, C], b: u8[N, H, W, C]):
    return channel_shuffle(concatenate((a, b), -1), 2)
""", [u8(870, 28, 28, 58), u8(870, 28, 28, 58)], lambda a, b: torch.stack((a, b), -1).flatten(3))

# Reductions
close("sum of products: beamformer", """
def f(x: f32[T, M, F], w: f32[M, F]):
    return reduce_sum(x * w, 1)
""", [f32(22_501, 7, 257), f32(7, 257)], lambda x, w: (x * w).sum(1), lambda x, w: torch.einsum("tmf,mf->tf", x, w))
add("whole-array sum", """
def f(x: f32[H, W, 3]):
    return reduce_sum(x)
""", [f32(3456, 4608, 3, low=0)], lambda x: x.sum(), tolerance=1e-4)
add("argmax over channels", """
def f(logits: f16[N, C, H, W]):
    return argmax(logits, 1)
""", [f16(15, 21, 513, 513, low=-9, high=9)], lambda x: x.argmax(1), lambda x: x.max(1).indices)
add("grey-world channel means", """
def f(img: u8[N, H, W, 3]):
    return reduce_mean(cast(img, f32), (1, 2))
""", [u8(53, 720, 1280, 3)], lambda img: img.mean((1, 2), dtype=torch.float32),
    lambda img: img.sum(1, dtype=torch.float32).mean(1) / img.shape[1], tolerance=1e-4)
add("calibration range of each channel", """
def f(x: f32[N, C]):
    return reduce_max(abs(x), 0)
""", [f32(148_225, 312, low=-6, high=5)],
    lambda x: torch.linalg.vector_norm(x, torch.inf, 0), lambda x: x.abs().amax(0))
close("RMS of 10 ms frames", """
def f(pcm: s16[N, K]):
    x = cast(pcm, f32)
    return sqrt(reduce_mean(x * x, 1))
""", [s16(180_007, 441)], lambda pcm: torch.linalg.vector_norm(pcm.float(), dim=1) / 21)

# Normalizations
close("softmax over five classes", """
def f(x: f32[N, A, 5]):
    return softmax(x)
""", [f32(509, 8732, 5, low=-8, high=8)], lambda x: x.softmax(-1))
add("softmax over a vocabulary", """
def f(x: f32[N, V]):
    return softmax(x, beta=1.25)
""", [f32(83, 256_206, low=-12, high=12)], lambda x: (x * 1.25).softmax(-1), tolerance=1e-4)
half("layer norm of speech features", """
def f(x: f16[N, T, C], gain: f16[C], bias: f16[C]):
    return mean_stddev_normalize(x, epsilon=1e-5) * gain + bias
""", [f16(331, 749, 176), f16(176), f16(176)], lambda x, gain, bias: nn.layer_norm(x, gain.shape, gain, bias))
add("mean and variance of each mel band", """
def f(mel: f32[N, T, 80]):
    return mean_stddev_normalize(mel, 1, 1e-5)
""", [f32(157, 1601, 80, low=-11, high=2)], lambda mel: nn.instance_norm(mel.mT).mT,
    lambda mel: (mel - mel.mean(1, True)).mul_(mel.var(1, correction=0, keepdim=True).add_(1e-5).rsqrt_()),
    tolerance=1e-4)
step("quantize each token", """
def f(x: f16[N, C]):
    wide = cast(x, f32)
    return quantize(wide, s8, scale=reduce_max(abs(wide), 1, keepdims=True) / 127)
""", [f16(61_003, 896, low=-5, high=5)],
    lambda x: (x * (127 / torch.linalg.vector_norm(x, torch.inf, 1, True))).round_().char())

# Stencils
half("depthwise 5x5 with ReLU6", """
def f(x: f16[N, H, W, C], w: f16[5, 5, C], bias: f16[C]):
    return clamp(depthwise_conv(x, w, bias, padding=2), 0, 6)
""", [f16(131, 33, 33, 288), f16(5, 5, 288), f16(288)],
    lambda x, w, bias: nhwc(nn.conv2d, x, oihw(w), bias, padding=2, groups=288).clamp_(0, 6))
add("causal FIR filter, 47 taps", """
def f(x: f32[C, T], taps: f32[K]):
    past = pad(x, ((0, 0), (K - 1, 0)))
    return compute((C, T), lambda c, i: reduce_dot(past[c, i:i + K], taps))
""", [f32(14, 1_323_001), f32(47)],
    lambda x, taps: nn.conv1d(x[:, None], taps[None, None], padding=46)[:, 0, :-46],
    lambda x, taps: nn.conv1d(x[None], taps.expand(len(x), 1, -1), padding=46, groups=len(x))[0, :, :-46],
    tolerance=2e-3)  # cuDNN may use TF32
close("Laplacian of depth maps", """
def f(z: f32[N, H, W]):
    return z[:, :-2, 1:-1] + z[:, 2:, 1:-1] + z[:, 1:-1, :-2] + z[:, 1:-1, 2:] - 4 * z[:, 1:-1, 1:-1]
""", [f32(59, 480, 848, low=0.3, high=6)],
    lambda z: (z[:, :-2, 1:-1] + z[:, 2:, 1:-1]).add_(z[:, 1:-1, :-2]).add_(z[:, 1:-1, 2:]).sub_(
        z[:, 1:-1, 1:-1], alpha=4))
add("heatmap peaks", """
def f(heat: f32[N, C, H, W]):
    return select(heat == max_pool(heat, 3, 1, 1, axes=(2, 3)), heat, 0)
""", [f32(61, 17, 97, 193, low=0)], lambda heat: heat * (heat == nn.max_pool2d(heat, 3, 1, 1)))

# Resizing
step("enlarge video to 1080p", """
def f(img: u8[N, H, W, 3]):
    return resize(img, (1080, 1920))
""", [u8(21, 480, 854, 3)],
    lambda img: nhwc(nn.interpolate, img.float(), (1080, 1920), mode="bilinear").round_().byte())
add("double a pyramid level and add", """
def f(coarse: f16[N, H, W, C], fine: f16[N, 2 * H, 2 * W, C]):
    return resize(coarse, (2 * H, 2 * W), "nearest") + fine
""", [f16(27, 50, 84, 88), f16(27, 100, 168, 88)],
    lambda coarse, fine: nhwc(nn.interpolate, coarse, scale_factor=2).add_(fine),
    lambda coarse, fine: (
        fine.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)) + coarse[:, :, None, :, None]).view_as(fine))
close("bin pixels 3x3", """
def f(x: f32[N, H, W]):
    return average_pool(x, 3, axes=(1, 2))
""", [f32(19, 1236, 1626, low=0)], lambda x: nn.avg_pool2d(x, 3))
