"""Thirty ordinary camera, audio and quantized-model programs, written from the manual alone."""

from gpu_kit import *

GOALS = 1.5, 0.8


@cache
def const(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device)


def new(x, dtype, *shape):
    return torch.empty(shape or x.shape, dtype=dtype, device=x.device)


# Elementwise chains
add("matte_blend", "def f(back: f16[N, H, W, 3], front: f16[N, H, W, 3], alpha: f16[N, H, W, 1]): return back + alpha * (front - back)",
    [f16(5, 1080, 1920, 3, low=0), f16(5, 1080, 1920, 3, low=0), f16(5, 1080, 1920, 1, low=0)], torch.lerp, tolerance=2e-3)
add("flat_field", """def f(raw: s16[N, 1520, 2028], dark: s16[1520, 2028], gain: f32[1520, 2028]):
    return cast(clamp(round(cast(raw - dark, f32) * gain), 0, 4095), s16)""",
    [s16(15, 1520, 2028, low=0, high=4096), s16(1520, 2028, low=240, high=272), f32(1520, 2028, low=1, high=1.6)],
    lambda raw, dark, gain: ((raw - dark) * gain).round_().clamp_(0, 4095).short())
close("snake_activation", """def f(x: f32[N, C, T], alpha: f32[C, 1]):
    s = sin(alpha * x)
    return x + s * s / alpha""", [f32(6, 96, 44100, low=-4, high=4), f32(96, 1, low=0.5, high=2)],
    lambda x, alpha: torch.addcdiv(x, (alpha * x).sin_().square_(), alpha))
add("quantized_residual", """def f(a: qasymm8(0.043, 121)[N, 38, 38, 232], b: qasymm8(0.027, 134)[N, 38, 38, 232]):
    return add(a, b, dtype=qasymm8(0.058, 126))""", [u8(200, 38, 38, 232), u8(200, 38, 38, 232)],
    lambda a, b: torch.add(const(126.5 - (121 * 0.043 + 134 * 0.027) / 0.058, a.device), a, alpha=0.043 / 0.058)
    .add_(b, alpha=0.027 / 0.058).clamp_(0, 255).byte(), tolerance=1)
add("unpack_int4", """def f(packed: u8[R, G, 32], scale: f16[R, G, 1]):
    codes = reshape(stack((packed & 15, packed >> 4), -1), (R, G, 64))
    return (cast(codes, f16) - 8) * scale""", [u8(18944, 56, 32), f16(18944, 56, 1, low=0.002, high=0.03)],
    lambda p, s: torch.addcmul(s * -8, torch.stack((p & 15, p >> 4), -1).flatten(2), s),
    lambda p, s: torch.stack((p & 15, p >> 4), -1).flatten(2).view(torch.int8).sub_(8) * s, tolerance=2e-3)
add("motion_mask", "def f(now: u8[N, H, W], background: u8[H, W]): return abs_diff(now, background) > 24", [u8(75, 972, 1296), u8(972, 1296)],
    lambda a, b: torch.maximum(a, b).sub_(torch.minimum(a, b)) > 24)

# Views and layout changes
add("crop_to_planar", """def f(img: u8[N, H, W, 3]):
    return transpose(cast((cast(img, f32) - [123.7, 116.3, 103.5]) * [1 / 58.4, 1 / 57.1, 1 / 57.4], f16), (0, 3, 1, 2))""",
    [u8(80, 540, 960, 3)[:, 11:529, 221:739]],
    lambda x: torch.addcmul(const((-123.7 / 58.4, -116.3 / 57.1, -103.5 / 57.4), x.device)[:, None, None], x.permute(0, 3, 1, 2),
                            const((1 / 58.4, 1 / 57.1, 1 / 57.4), x.device)[:, None, None], out=new(x, torch.float16, len(x), 3, *x.shape[1:3])),
    tolerance=2e-3)
add("deinterleave_pcm", "def f(pcm: s16[T, 6]): return cast(transpose(pcm), f32) * (1 / 32768)", [s16(5760001, 6)],
    lambda x: torch.mul(x.T, 1 / 32768, out=new(x, torch.float32, 6, len(x))))
add("mirror_frames", "def f(img: u8[N, H, W, 3]): return img[:, :, ::-1]", [u8(33, 768, 1366, 3)], lambda x: x.flip(2))
add("pixel_shuffle", """def f(x: f16[N, 27, H, W]):
    return reshape(transpose(reshape(x, (N, 3, 3, 3, H, W)), (0, 1, 4, 2, 5, 3)), (N, 3, 3 * H, 3 * W))""",
    [f16(9, 27, 360, 638)], lambda x: nn.pixel_shuffle(x, 3))

# Padding and joining
add("reflect_features", "def f(x: f16[N, C, H, W]): return pad(x, ((0, 0), (0, 0), (3, 3), (3, 3)), mode='reflect')",
    [f16(7, 64, 270, 405)], lambda x: nn.pad(x, (3, 3, 3, 3), mode="reflect"))
add("join_skip", "def f(up: u8[N, 129, 129, 256], skip: u8[N, 129, 129, 48]): return concatenate((up, skip), -1)",
    [u8(22, 129, 129, 256), u8(22, 129, 129, 48)], lambda a, b: torch.cat((a, b), -1))
add("tile_anchors", "def f(boxes: f32[N, 4]): return tile(boxes, (1, 9))", [f32(1310401, 4)],
    lambda x: x.repeat(1, 9), lambda x: x[:, None].expand(-1, 9, -1).reshape(-1, 36))

# Reductions
close("filter_and_sum", "def f(x: f32[M, T, F], weights: f32[M, 1, F]): return reduce_dot(x, weights, 0)", [f32(7, 22501, 257), f32(7, 1, 257)],
    lambda x, w: (x * w).sum(0), lambda x, w: torch.einsum("mtf,mf->tf", x, w[:, 0]))
close("total_radiance", "def f(img: f32[H, W, 3]): return reduce_sum(img)", [f32(3648, 5472, 3, low=0, high=8)], torch.sum)
add("label_map", "def f(logits: f16[N, 19, H, W]): return argmax(logits, 1)", [f16(10, 19, 513, 1025, low=-9, high=9)],
    lambda x: x.argmax(1), lambda x: x.max(1).indices)
add("channel_peaks", "def f(x: u8[N, H, W, C]): return reduce_max(x, (1, 2))", [u8(250, 75, 75, 144)], lambda x: x.amax((1, 2)))
close("frame_loudness", "def f(x: f32[C, T]): return 10 * log10(reduce_sum_square(windows(x, 400, 160, axes=(1,)), -1) / 400 + 1e-10)",
    [f32(50, 960017)], lambda x: torch.linalg.vector_norm(x.unfold(1, 400, 160), dim=-1).square_().div_(400).add_(1e-10).log10_().mul_(10))

# Normalizations
add("ctc_softmax", "def f(logits: f16[N, T, 1025]): return softmax(logits)", [f16(72, 749, 1025, low=-8, high=8)], lambda x: x.softmax(-1), tolerance=2e-3)
close("instance_norm", """def f(x: f32[N, C, H, W], gain: f32[C], bias: f32[C]):
    return mean_stddev_normalize(x, (2, 3), 1e-5) * gain[:, None, None] + bias[:, None, None]""", [f32(10, 128, 135, 181), f32(128), f32(128)],
    lambda x, g, b: nn.instance_norm(x, weight=g, bias=b), lambda x, g, b: nn.group_norm(x, x.shape[1], g, b))
add("layer_norm", """def f(x: f16[N, 1500, 384], gain: f16[384], bias: f16[384]):
    return cast(mean_stddev_normalize(x, -1, 1e-5, dtype=f32) * cast(gain, f32) + cast(bias, f32), f16)""", [f16(88, 1500, 384), f16(384), f16(384)],
    lambda x, g, b: nn.layer_norm(x, (384,), g, b), tolerance=2e-3)
add("quantize_tokens", """def f(x: f16[T, D]):
    scale = cast(reduce_max(abs(x), -1, keepdims=True), f32) / 127
    return quantize(cast(x, f32), s8, scale=scale)""", [f16(30011, 2304, low=-6, high=6)],
    lambda x: (x / torch.linalg.vector_norm(x, float("inf"), -1, keepdim=True, dtype=torch.float32).div_(127)).round_().to(torch.int8),
    lambda x: (x * (127 / torch.linalg.vector_norm(x, float("inf"), -1, keepdim=True))).round_().to(torch.int8), tolerance=1)

# Pooling, stencils and resizing
add("stem_max_pool", "def f(x: f16[N, H, W, 64]): return max_pool(x, 3, 2)", [f16(60, 147, 147, 64)], lambda x: nhwc(nn.max_pool2d, x, 3, 2))
close("pool_spectrogram", "def f(x: f32[N, C, T, F]): return average_pool(x, 2, axes=(2, 3))", [f32(11, 64, 1001, 64)], lambda x: nn.avg_pool2d(x, 2))
add("depthwise_5x5", "def f(x: f16[N, H, W, 240], w: f16[5, 5, 240], bias: f16[240]): return depthwise_conv(x, w, bias, padding=2)",
    [f16(150, 38, 38, 240), f16(5, 5, 240), f16(240)], lambda x, w, b: nhwc(nn.conv2d, x, oihw(w), b, padding=2, groups=240), tolerance=3e-3)
close("decimating_fir", """def f(x: f32[C, T], taps: f32[47]):
    return compute((C, (T - 47) // 3 + 1), lambda c, i: reduce_dot(x[c, 3 * i:3 * i + 47], taps))""", [f32(28, 1440013), f32(47)],
    lambda x, t: nn.conv1d(x[:, None], t[None, None], stride=3)[:, 0],
    lambda x, t: nn.conv1d(x[None], t.expand(len(x), 1, 47), stride=3, groups=len(x))[0], tolerance=1e-3)
close("gradient_magnitude", "def f(x: f32[N, H, W]): return hypot(x[:, 1:-1, 2:] - x[:, 1:-1, :-2], x[:, 2:, 1:-1] - x[:, :-2, 1:-1])",
    [f32(19, 1025, 1281, low=0)], lambda x: torch.hypot(x[:, 1:-1, 2:] - x[:, 1:-1, :-2], x[:, 2:, 1:-1] - x[:, :-2, 1:-1]))


def sharpen(img):
    x = img[:, 1:-1, 1:-1].short().mul_(5)
    return x.sub_(img[:, :-2, 1:-1]).sub_(img[:, 2:, 1:-1]).sub_(img[:, 1:-1, :-2]).sub_(img[:, 1:-1, 2:]).clamp_(0, 255).byte()


add("sharpen_rgb", """def f(img: u8[N, H, W, 3]):
    x = cast(img, s16)
    return cast(5 * x[:, 1:-1, 1:-1] - x[:, :-2, 1:-1] - x[:, 2:, 1:-1] - x[:, 1:-1, :-2] - x[:, 1:-1, 2:], u8)""", [u8(4, 2464, 3280, 3)], sharpen)
close("enlarge_depth", "def f(depth: f32[N, H, W]): return resize(depth, (1080, 1920), axes=(1, 2))", [f32(20, 392, 686, low=0.3, high=10)],
    lambda x: nn.interpolate(x[:, None], (1080, 1920), mode="bilinear")[:, 0], tolerance=2e-4)
add("shrink_frames", "def f(x: f16[N, 3, 720, 1280]): return resize(x, (378, 672), axes=(2, 3))", [f16(30, 3, 720, 1280, low=0)],
    lambda x: nn.interpolate(x, (378, 672), mode="bilinear"), tolerance=2e-3)
