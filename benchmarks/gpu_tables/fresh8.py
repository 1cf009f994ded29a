"""Thirty ordinary camera, audio and quantized-model programs, written from the manual alone."""
from gpu_kit import *

GOALS = 1.5, 0.8


@cache
def const(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device)


# One PyTorch call.
close("frame_correlation", "def f(a: f32[N, K], b: f32[N, K]): return reduce_dot(a, b, 1)", [f32(24001, 1103), f32(24001, 1103)],
      torch.linalg.vecdot, lambda a, b: torch.einsum("nk,nk->n", a, b))
add("depthwise_5x5", "def f(x: f16[N, H, W, 144], w: f16[5, 5, 144], b: f16[144]): return depthwise_conv(x, w, b, padding=2)",
    [f16(56, 65, 65, 144), f16(5, 5, 144), f16(144)], lambda x, w, b: nhwc(nn.conv2d, x, oihw(w), b, padding=2, groups=144), tolerance=4e-3)
add("tile_anchors", "def f(x: f32[N, 4]): return tile(x, (1, 9))", [f32(1200007, 4)],
    lambda x: x.repeat(1, 9), lambda x: x[:, None].expand(-1, 9, -1).reshape(-1, 36))
add("token_softmax", "def f(x: f16[B, T, V]): return softmax(x)", [f16(64, 751, 1025, low=-8, high=8)], lambda x: x.softmax(-1), tolerance=2e-3)
close("total_exposure", "def f(x: f32[N, H, W]): return reduce_sum(x)", [f32(5, 3036, 4024, low=0)], torch.sum)
add("class_map", "def f(x: f16[N, 19, H, W]): return argmax(x, 1)", [f16(12, 19, 513, 1025, low=-8, high=8)],
    lambda x: x.argmax(1), lambda x: x.max(1).indices)
add("enlarge_to_1080p", "def f(x: f32[N, 3, H, W]): return resize(x, (1080, 1920), axes=(-2, -1))", [f32(8, 3, 480, 854, low=0)],
    lambda x: nn.interpolate(x, (1080, 1920), mode="bilinear"), tolerance=3e-4)
add("fir_31", "def f(x: f32[C, T], taps: f32[31]): return compute((C, T - 30), lambda c, i: reduce_dot(x[c, i:i + 31], taps))",
    [f32(22, 1323001), f32(31)], lambda x, t: nn.conv1d(x[:, None], t[None, None])[:, 0],
    lambda x, t: nn.conv1d(x[None], t.expand(len(x), 1, -1), groups=len(x))[0], tolerance=2e-3)
add("stft_centre_pad", 'def f(x: f32[B, T]): return pad(x, ((0, 0), (200, 200)), mode="reflect")', [f32(125, 220501)],
    lambda x: nn.pad(x, (200, 200), mode="reflect"))
add("skip_join", "def f(a: u8[N, H, W, A], b: u8[N, H, W, B]): return concatenate((a, b), -1)", [u8(40, 129, 129, 96), u8(40, 129, 129, 24)],
    lambda a, b: torch.cat((a, b), -1))
add("deinterleave_pcm", "def f(x: s16[T, 6]): return transpose(x)", [s16(7938001, 6)], lambda x: x.T.contiguous())
add("stem_max_pool", "def f(x: f16[N, H, W, C]): return max_pool(x, 3, 2, 1)", [f16(64, 151, 151, 64)], lambda x: nhwc(nn.max_pool2d, x, 3, 2, 1))
add("mirror_rgb", "def f(x: u8[N, 1080, 1920, 3]): return x[:, :, ::-1]", [u8(15, 1080, 1920, 3)], lambda x: x.flip(2))
add("conformer_layer_norm", """
def f(x: f16[B, T, 176], gain: f16[176], bias: f16[176]):
    return cast(mean_stddev_normalize(x, -1, 1e-5, dtype=f32) * cast(gain, f32) + cast(bias, f32), f16)
""", [f16(192, 1501, 176), f16(176), f16(176)], lambda x, g, b: nn.layer_norm(x, (176,), g, b), tolerance=2e-3)
add("global_pool", "def f(x: f16[N, C, 13, 13]): return reduce_mean(x, (2, 3))", [f16(500, 1152, 13, 13, low=0, high=6)],
    lambda x: x.mean((2, 3)), tolerance=2e-3)
add("peak_hold", "def f(x: f32[B, T, F]): return reduce_max(x, 1)", [f32(75, 3001, 257)], lambda x: x.amax(1))


# Camera.
def crop_normalize(x):
    crop = x[:, 16:315, 16:315].permute(0, 3, 1, 2)
    scale, shift = const((0.0171, 0.0175, 0.0174), x.device), const((-2.118, -2.036, -1.804), x.device)
    return torch.addcmul(shift[:, None, None], crop, scale[:, None, None], out=x.new_empty(crop.shape, dtype=torch.float32))


close("crop_normalize", """
def f(x: u8[N, 331, 331, 3]):
    return transpose(cast(x[:, 16:315, 16:315], f32) * [0.0171, 0.0175, 0.0174] + [-2.118, -2.036, -1.804], (0, 3, 1, 2))
""", [u8(160, 331, 331, 3)], crop_normalize)
add("overlay", """
def f(back: f16[N, H, W, 3], logo: f16[H, W, 4]):
    return back + logo[..., 3:] * (logo[..., :3] - back)
""", [f16(9, 1080, 1920, 3, low=0), f16(1080, 1920, 4, low=0)], lambda b, o: torch.lerp(b, o[..., :3], o[..., 3:]), tolerance=2e-3)


def pack_bayer(raw, black, gain):
    n, h, w = raw.shape
    cells = raw.view(n, h // 2, 2, w // 2, 2).permute(0, 2, 4, 1, 3)
    planes = torch.sub(cells, black.view(2, 2, 1, 1), out=black.new_empty(cells.shape))
    return planes.mul_(gain.view(2, 2, 1, 1)).clamp_(0, 1).view(n, 4, h // 2, w // 2)


close("pack_bayer", """
def f(raw: s16[N, 3040, 4056], black: f32[4], gain: f32[4]):
    planes = stack(tuple(raw[:, y::2, x::2] for y in range(2) for x in range(2)), 1)
    return clamp((cast(planes, f32) - black[:, None, None]) * gain[:, None, None], 0, 1)
""", [s16(3, 3040, 4056, low=0, high=4096), f32(4, low=250, high=260), f32(4, low=2.6e-4, high=5e-4)], pack_bayer)


def sobel_by_slices(x):
    across, down = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
    gx = (across[:, :-2] + across[:, 2:]).add_(across[:, 1:-1], alpha=2)
    return gx.hypot_((down[:, :, :-2] + down[:, :, 2:]).add_(down[:, :, 1:-1], alpha=2))


SOBEL = (((-1, 0, 1), (-2, 0, 2), (-1, 0, 1)),), (((-1, -2, -1), (0, 0, 0), (1, 2, 1)),)
add("sobel_magnitude", """
def f(x: f32[N, H, W]):
    across, down = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
    return hypot(across[:, :-2] + across[:, 2:] + 2 * across[:, 1:-1], down[:, :, :-2] + down[:, :, 2:] + 2 * down[:, :, 1:-1])
""", [f32(11, 1242, 2208, low=0)], sobel_by_slices, lambda x: torch.hypot(*nn.conv2d(x[:, None], const(SOBEL, x.device)).unbind(1)), tolerance=2e-3)
add("motion_score", "def f(x: u8[N, H, W]): return reduce_sum(abs_diff(x[1:], x[:-1]), (1, 2), dtype=s32)", [u8(181, 720, 1280)],
    lambda x: torch.maximum(x[1:], x[:-1]).sub_(torch.minimum(x[1:], x[:-1])).sum((1, 2), dtype=torch.int32),
    lambda x: x[1:].short().sub_(x[:-1]).abs_().sum((1, 2), dtype=torch.int32))
close("unit_normals", "def f(x: f32[N, H, W, 3]): return l2_normalize(x)", [f32(21, 576, 641, 3)], lambda x: nn.normalize(x, dim=-1, eps=1e-6))

# Audio.
close("power_db", "def f(z: f32[B, T, 201, 2]): return 10 * log10(max(z[..., 0] * z[..., 0] + z[..., 1] * z[..., 1], 1e-10))",
      [f32(33, 3001, 201, 2, low=-20, high=20)], lambda z: torch.view_as_complex(z).abs().clamp_min_(1e-5).log10_().mul_(20),
      lambda z: torch.linalg.vector_norm(z, dim=-1).clamp_min_(1e-5).log10_().mul_(20))
close("windowed_frames", "def f(x: s16[B, T], window: f32[400]): return cast(windows(x, 400, 160, axes=(1,)), f32) * window",
      [s16(37, 480000), f32(400, low=0, high=3e-5)], lambda x, w: x.unfold(1, 400, 160) * w)


def cmvn(x):
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    return (x - mean).mul_(variance.add_(1e-5).rsqrt_())


close("utterance_cmvn", "def f(x: f32[B, T, 80]): return mean_stddev_normalize(x, 1, 1e-5)", [f32(200, 1573, 80, low=-12, high=4)], cmvn)
add("wavenet_gate", "def f(x: f16[B, 384, T], g: f16[B, 384, 1]): return tanh(x[:, :192] + g[:, :192]) * sigmoid(x[:, 192:] + g[:, 192:])",
    [f16(24, 384, 8191, low=-3, high=3), f16(24, 384, 1)], lambda x, g: (y := x + g)[:, :192].tanh() * y[:, 192:].sigmoid(), tolerance=4e-3)


# Quantized models.
def quantize_tokens(x):
    scale = torch.linalg.vector_norm(x, torch.inf, dim=1, keepdim=True).div_(127)
    return (x / scale).round_().to(torch.int8)


def unpack_int4(packed, scale):
    codes = torch.stack((packed & 15, packed >> 4), -1).view(*scale.shape, 128)
    return torch.addcmul(scale[..., None] * -8, codes, scale[..., None]).flatten(1)


add("quantize_tokens", "def f(x: f32[T, D]): return quantize(x, s8, scale=reduce_max(abs(x), 1, keepdims=True) / 127)",
    [f32(30011, 1280, low=-6, high=6)], quantize_tokens, tolerance=1)
add("unpack_int4", """
def f(packed: u8[R, 2048], scale: f16[R, 32]):
    codes = reshape(stack((packed & 15, packed >> 4), -1), (R, 32, 128))
    return flatten((cast(codes, f16) - 8) * scale[..., None], 1)
""", [u8(22016, 2048), f16(22016, 32, low=0.002, high=0.02)], unpack_int4, tolerance=2e-3)
add("requantize", "def f(acc: s32[N, H, W, C], bias: s32[C], scale: f32[C]): return cast(round(cast(acc + bias, f32) * scale + 11), u8)",
    [s32(100, 75, 75, 72, low=-60000, high=60000), s32(72, low=-5000, high=5000), f32(72, low=0.001, high=0.005)],
    lambda a, b, s: torch.addcmul(const(11.0, a.device), a + b, s).round_().clamp_(0, 255).to(torch.uint8), tolerance=1)
add("residual_add_u8", """
def f(a: qasymm8(0.047, 121)[N, H, W, C], b: qasymm8(0.031, 134)[N, H, W, C]):
    return add(a, b, dtype=qasymm8(0.062, 127))
""", [u8(250, 57, 57, 72), u8(250, 57, 57, 72)],
    lambda a, b: torch.add(const(127 - (121 * 0.047 + 134 * 0.031) / 0.062, a.device), a, alpha=0.047 / 0.062)
    .add_(b, alpha=0.031 / 0.062).round_().clamp_(0, 255).to(torch.uint8), tolerance=1)
