"""Thirty camera, audio and quantized-model programs, written from the manual alone."""

from gpu_kit import *

GOALS = 1.5, 0.8


@cache
def const(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device)


@cache
def backwards(n, device):
    return torch.arange(n - 1, -1, -1, device=device)


def to_planes(x):
    gain, bias = const((0.0171, 0.0175, 0.0174), x.device), const((-2.118, -2.036, -1.804), x.device)
    out = torch.empty((x.shape[0], 3, *x.shape[1:3]), dtype=torch.float16, device=x.device)
    return torch.addcmul(bias[:, None, None], x[..., :3].permute(0, 3, 1, 2), gain[:, None, None], out=out)


def quantize_rows(x):
    scale = torch.linalg.vector_norm(x, float("inf"), -1, keepdim=True).div_(127)
    return (x / scale).round_().to(torch.int8), scale


def sobel_slices(x):
    down, smooth = x[:, 2:] - x[:, :-2], torch.add(x[:, :-2], x[:, 1:-1], alpha=2).add_(x[:, 2:])
    return torch.hypot(smooth[..., 2:] - smooth[..., :-2], torch.add(down[..., :-2], down[..., 1:-1], alpha=2).add_(down[..., 2:]))


def sobel_conv(x):
    g = nn.conv2d(x[:, None], const((-1, 0, 1, -2, 0, 2, -1, 0, 1, -1, -2, -1, 0, 0, 0, 1, 2, 1), x.device).view(2, 1, 3, 3))
    return torch.hypot(g[:, 0], g[:, 1])


# Elementwise chains, broadcasts and short axes
add("rgba_to_model_input", """def f(x: u8[N, H, W, 4]):
    return transpose(cast(cast(x[..., :3], f32) * [0.0171, 0.0175, 0.0174] + [-2.118, -2.036, -1.804], f16), (0, 3, 1, 2))""",
    [u8(11, 1080, 1920, 4)], to_planes, tolerance=2e-3)
close("lens_shading", """def f(raw: s16[N, H, W, 4], black: f32[4], shade: f32[H, W]):
    return clamp((cast(raw, f32) - black) * shade[..., None], 0.0, 4095.0)""",
    [s16(3, 1520, 2028, 4, low=0, high=4096), f32(4, low=240, high=270), f32(1520, 2028, low=1, high=2)],
    lambda raw, black, shade: (raw - black).mul_(shade[..., None]).clamp_(0, 4095))
add("matte_blend", "def f(back: f16[N, H, W, 3], front: f16[N, H, W, 3], alpha: f16[N, H, W, 1]): return back + alpha * (front - back)",
    [f16(13, 720, 1280, 3, low=0), f16(13, 720, 1280, 3, low=0), f16(13, 720, 1280, 1, low=0)], torch.lerp, tolerance=2e-3)
add("mix_to_pcm", "def f(a: f32[T, 2], b: f32[T, 2], fade: f32[T]): return cast(round((a + b * fade[:, None]) * 32767.0), s16)",
    [f32(9261001, 2), f32(9261001, 2), f32(9261001, low=0)],
    lambda a, b, fade: torch.addcmul(a, b, fade[:, None]).mul_(32767).round_().clamp_(-32768, 32767).to(torch.int16), tolerance=1)
close("spectrum_db", "def f(z: f32[B, T, 257, 2]): return 10.0 * log10(max(z[..., 0] * z[..., 0] + z[..., 1] * z[..., 1], 1e-10))",
    [f32(48, 1501, 257, 2)], lambda z: torch.view_as_complex(z).abs().clamp_(min=1e-5).log10_().mul_(20),
    lambda z: z[..., 0].square().addcmul_(z[..., 1], z[..., 1]).clamp_(min=1e-10).log10_().mul_(10))
add("int4_dequantize", """def f(w: u8[R, G, 64], scale: f16[R, G]):
    return (cast(reshape(stack((w & 15, w >> 4), -1), (R, G, 128)), f16) - 8.0) * scale[..., None]""",
    [u8(18944, 28, 64), f16(18944, 28, low=0.001, high=0.02)],
    lambda w, scale: torch.stack((w & 15, w >> 4), -1).flatten(2).view(torch.int8).sub_(8) * scale[..., None], tolerance=1e-3)
add("requantize_channels", """def f(acc: s32[N, 75, 75, 144], bias: s32[144], scale: f32[144]):
    return cast(round(cast(acc + bias, f32) * scale) + 121.0, u8)""",
    [s32(57, 75, 75, 144, low=-40000, high=40000), s32(144, low=-3000, high=3000), f32(144, low=0.001, high=0.004)],
    lambda acc, bias, scale: ((acc + bias) * scale).round_().add_(121).clamp_(0, 255).to(torch.uint8), tolerance=1)
add("gated_linear_unit", "def f(x: f16[B, T, 1024]): return x[..., :512] * sigmoid(x[..., 512:])",
    [f16(96, 749, 1024, low=-4, high=4)], nn.glu, tolerance=2e-3)

# Views, layout, padding and joining
add("portrait_rotate", "def f(x: u8[N, H, W, 3]): return transpose(x[:, :, ::-1], (0, 2, 1, 3))",
    [u8(3, 3024, 4032, 3)], lambda x: torch.rot90(x, 1, (1, 2)).contiguous(),
    lambda x: x.transpose(1, 2).index_select(1, backwards(x.shape[2], x.device)))
add("deinterleave_surround", "def f(x: s16[T, C]): return transpose(x)", [s16(8640007, 6)], lambda x: x.t().contiguous())
add("subpixel_shuffle", """def f(x: f16[N, 27, H, W]):
    return reshape(transpose(reshape(x, (N, 3, 3, 3, H, W)), (0, 1, 4, 2, 5, 3)), (N, 3, 3 * H, 3 * W))""",
    [f16(9, 27, 360, 638)], lambda x: nn.pixel_shuffle(x, 3))
add("reflect_pad_crop", 'def f(x: f32[N, 3, H, W]): return pad(x, ((0, 0), (0, 0), (4, 4), (4, 4)), mode="reflect")',
    [f32(14, 3, 720, 1280)[:, :, 9:710, 131:1148]], lambda x: nn.pad(x, (4, 4, 4, 4), mode="reflect"))
add("join_skip_channels", "def f(a: u8[N, H, W, 96], b: u8[N, H, W, 24]): return concatenate((a, b), -1)",
    [u8(55, 129, 129, 96), u8(55, 129, 129, 24)], lambda a, b: torch.cat((a, b), -1))
add("tile_boxes", "def f(boxes: f32[N, 4]): return tile(boxes, (1, 9))",
    [f32(1310003, 4)], lambda boxes: boxes.repeat(1, 9), lambda boxes: boxes[:, None].expand(-1, 9, -1).reshape(-1, 36))

# Reductions
close("speaker_scores", "def f(a: f32[N, D], b: f32[N, D]): return reduce_dot(a, b, -1)",
    [f32(150001, 192), f32(150001, 192)], torch.linalg.vecdot, lambda a, b: torch.einsum("nd,nd->n", a, b))
close("total_luminance", "def f(x: f32[N, H, W]): return reduce_sum(x)", [f32(5, 3040, 4056, low=0)], torch.sum)
add("segment_labels", "def f(x: f16[N, 19, H, W]): return argmax(x, 1)", [f16(10, 19, 513, 1025, low=-8, high=8)], lambda x: x.argmax(1))
add("calibrate_ranges", "def f(x: f32[N, H, W, C]): return reduce_min(x, (0, 1, 2)), reduce_max(x, (0, 1, 2))", [f32(125, 65, 65, 112)],
    lambda x: tuple(torch.aminmax(x.flatten(0, 2), dim=0)), lambda x: (x.amin((0, 1, 2)), x.amax((0, 1, 2))))
close("frame_loudness", "def f(x: f32[C, T]): return sqrt(reduce_mean(windows(x * x, 400, 160, axes=(1,)), -1))", [f32(107, 480000)],
    lambda x: torch.linalg.vector_norm(x.unfold(1, 400, 160), dim=-1).div_(20), lambda x: nn.avg_pool1d(x.square(), 400, 160).sqrt_())

# Normalizations
add("attention_softmax", "def f(x: f16[B, 12, T, T]): return softmax(x, -1)",
    [f16(14, 12, 577, 577, low=-6, high=6)], lambda x: x.softmax(-1), tolerance=2e-3)
add("residual_layer_norm", """def f(x: f16[B, T, 384], skip: f16[B, T, 384], gain: f16[384], bias: f16[384]):
    return mean_stddev_normalize(x + skip, -1, 1e-5) * gain + bias""",
    [f16(65, 1500, 384), f16(65, 1500, 384), f16(384, low=0.5, high=1.5), f16(384)],
    lambda x, skip, gain, bias: nn.layer_norm(x + skip, (384,), gain, bias), tolerance=3e-3)
close("cepstral_normalize", "def f(x: f32[B, T, 80]): return mean_stddev_normalize(x, 1, 1e-5)", [f32(300, 1237, 80, low=-12, high=3)],
    lambda x: (lambda var, mean: (x - mean).mul_(var.add_(1e-5).rsqrt_()))(*torch.var_mean(x, 1, correction=0, keepdim=True)),
    lambda x: nn.instance_norm(x.mT).mT)
add("quantize_tokens", """def f(x: f32[T, D]):
    scale = reduce_max(abs(x), -1, keepdims=True) / 127.0
    return quantize(x, s8, scale=scale), scale""", [f32(17011, 2560, low=-5, high=5)], quantize_rows, tolerance=1)

# Pooling, stencils and resizing
add("stem_max_pool", "def f(x: f16[N, 113, 113, 64]): return max_pool(x, 3, 2, 1)", [f16(110, 113, 113, 64)], lambda x: nhwc(nn.max_pool2d, x, 3, 2, 1))
close("bin_planes", "def f(x: f32[N, C, H, W]): return average_pool(x, 3, axes=(2, 3))", [f32(3, 3, 2160, 3840, low=0)], lambda x: nn.avg_pool2d(x, 3))
add("depthwise_5x5", "def f(x: f16[N, H, W, C], w: f16[5, 5, C], b: f16[C]): return depthwise_conv(x, w, b, padding=2)",
    [f16(144, 38, 38, 240), f16(5, 5, 240), f16(240)], lambda x, w, b: nhwc(nn.conv2d, x, oihw(w), b, padding=2, groups=240), tolerance=4e-3)
close("sobel_magnitude", """def f(x: f32[N, H, W]):
    down, smooth = x[:, 2:] - x[:, :-2], x[:, :-2] + 2.0 * x[:, 1:-1] + x[:, 2:]
    return hypot(smooth[..., 2:] - smooth[..., :-2], down[..., :-2] + 2.0 * down[..., 1:-1] + down[..., 2:])""",
    [f32(6, 1944, 2592, low=0)], sobel_slices, sobel_conv, tolerance=1e-3)
close("enlarge_to_1080p", "def f(x: f32[N, 3, H, W]): return resize(x, (1080, 1920), axes=(2, 3))",
    [f32(8, 3, 480, 854, low=0)], lambda x: nn.interpolate(x, (1080, 1920), mode="bilinear"), tolerance=3e-4)
close("fir_31_taps", "def f(x: f32[C, T], taps: f32[31]): return compute((C, T - 30), lambda c, i: reduce_dot(x[c, i:i + 31], taps))",
    [f32(22, 1323000), f32(31)], lambda x, taps: nn.conv1d(x[:, None], taps[None, None])[:, 0],
    lambda x, taps: nn.conv1d(x[None], taps.expand(len(x), 1, 31), groups=len(x))[0], tolerance=2e-3)
add("motion_mask", "def f(x: u8[N, H, W]): return abs_diff(x[1:], x[:-1]) > 25", [u8(121, 721, 1283)],
    lambda x: torch.maximum(x[1:], x[:-1]).sub_(torch.minimum(x[1:], x[:-1])) > 25)
