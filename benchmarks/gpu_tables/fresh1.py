"""30 ordinary programs at the sizes of GPU work, beside eager PyTorch, written from the manual alone."""

from gpu_kit import *

GOALS = 1.5, 0.8

# fmt: off
# Elementwise, with broadcasts and short axes
add("squeeze-excite gate and skip", "def f(x, gate, skip): return x * sigmoid(gate)[:, None, None] + skip",
    [f16(48, 57, 57, 120), f16(48, 120), f16(48, 57, 57, 120)],
    lambda x, gate, skip: torch.addcmul(skip, x, gate.sigmoid()[:, None, None]), tolerance=2e-3)
add("planar prelu", "def f(x, slope): return prelu(x, slope[:, None, None])", [f32(24, 56, 111, 111), f32(56)],
    nn.prelu)
add("rgba over a background", """
def f(top, under):
    alpha = cast(top[..., 3:], f32) / 255
    return cast(round(cast(top[..., :3], f32) * alpha + cast(under, f32) * (1 - alpha)), u8)
""", [u8(6, 1080, 1920, 4), u8(6, 1080, 1920, 3)],
    lambda top, under: torch.lerp(under.float(), top[..., :3].float(), top[..., 3:] / 255).round_().byte(), tolerance=1)
add("dequantize by channel", "def f(x, scale): return dequantize(x, scale, 128)",
    [u8(40, 75, 75, 136), f32(136, low=0.01, high=0.1)], lambda x, scale: x.float().sub_(128).mul_(scale),
    lambda x, scale: torch.addcmul(-128 * scale, x, scale), tolerance=1e-6)
add("centres to corners",
    "def f(b): return concatenate((b[..., :2] - b[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2), -1)",
    [f32(192, 25200, 4, low=0, high=640)],
    lambda b: torch.cat((b[..., :2].sub(b[..., 2:], alpha=0.5), b[..., :2].add(b[..., 2:], alpha=0.5)), -1),
    tolerance=1e-6)
add("decibels of interleaved bins", "def f(z): return 10 * log10(z[..., 0] ** 2 + z[..., 1] ** 2 + 1e-4)",
    [f32(32, 1501, 257, 2)], lambda z: torch.view_as_complex(z).abs().square_().add_(1e-4).log10_().mul_(10),
    lambda z: z[..., 0].square().addcmul_(z[..., 1], z[..., 1]).add_(1e-4).log10_().mul_(10), tolerance=1e-5)

# Views and layout
add("gated halves", "def f(x): return x[..., :688] * sigmoid(x[..., 688:])", [f16(48, 749, 1376)], nn.glu,
    tolerance=2e-3)
add("mirrored crop to planes", "def f(x): return transpose(cast(x[:, :, ::-1], f32) / 255, (0, 3, 1, 2))",
    [u8(40, 540, 720, 3)[:, 45:494, 101:614]], lambda x: x.permute(0, 3, 1, 2).contiguous().flip(3) / 255,
    lambda x: x.flip(2).permute(0, 3, 1, 2).contiguous() / 255, tolerance=1e-6)
add("interleaved pcm to planes", "def f(x): return transpose(cast(x, f32) / 32768, (0, 2, 1))", [s16(10, 441001, 6)],
    lambda x: torch.div(x.mT, 32768, out=torch.empty(x.mT.shape, device=x.device)))
add("split heads", "def f(x): return transpose(reshape(x, (x.shape[0], x.shape[1], 12, 40)), (0, 2, 1, 3))",
    [f16(128, 577, 480)], lambda x: x.unflatten(2, (12, 40)).transpose(1, 2).contiguous())
add("pack bayer planes", "def f(raw): return space_to_depth(raw[..., None], 2)", [s16(4, 3036, 4056, low=0, high=4096)],
    lambda raw: raw.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3))
add("tile rows of 5", "def f(x): return tile(x, (1, 7))", [f32(900001, 5)], lambda x: x.repeat(1, 7),
    lambda x: x[:, None].expand(-1, 7, -1).flatten(1))
add("reflect a planar border", 'def f(x): return pad(x, ((0, 0), (0, 0), (3, 3), (3, 3)), mode="reflect")',
    [f32(8, 32, 255, 341)], lambda x: nn.pad(x, (3, 3, 3, 3), "reflect"))

# Reductions
add("sum of products by channel", "def f(a, b): return reduce_sum(a * b, 1)",
    [f32(12, 96, 93, 155), f32(12, 96, 93, 155)], lambda a, b: (a * b).sum(1),
    lambda a, b: torch.einsum("nchw,nchw->nhw", a, b), tolerance=1e-5)
add("sum of a whole clip", "def f(x): return reduce_sum(x)", [f32(37, 1079, 1201, low=0)], torch.sum, tolerance=1e-5)
add("grey-world means", "def f(x): return reduce_mean(x, (1, 2), dtype=f32)", [u8(20, 1201, 1601, 3)],
    lambda x: x.mean((1, 2), dtype=torch.float32), tolerance=1e-4)
add("ranges for calibration", "def f(x): return reduce_max(abs(x), (0, 1))", [f16(96, 499, 1152)],
    lambda x: torch.linalg.vector_norm(x, torch.inf, (0, 1)), lambda x: x.abs().amax((0, 1)))
add("frame loudness", "def f(x): return sqrt(reduce_mean(windows(x, 400, 160, axes=(1,)) ** 2, -1))",
    [f32(64, 480000)], lambda x: torch.linalg.vector_norm(x.unfold(1, 400, 160), dim=-1).div_(20),
    lambda x: nn.avg_pool1d(x.square(), 400, 160).sqrt_(), tolerance=1e-5)
add("argmax of 19 planes", "def f(x): return argmax(x, 1)", [f32(4, 19, 513, 1025)], lambda x: x.argmax(1),
    lambda x: x.max(1).indices)

# Normalizations
add("softmax of 7 classes", "def f(x): return softmax(x)", [f32(12, 481, 641, 7, low=-6, high=6)],
    lambda x: x.softmax(-1), tolerance=1e-5)
add("softmax of 921600 positions", "def f(x): return softmax(x)", [f32(17, 921600, low=-8, high=8)],
    lambda x: x.softmax(-1), lambda x: (e := (x - x.amax(-1, True)).exp_()).div_(e.sum(-1, True)), tolerance=1e-4)
add("layer norm of 312", "def f(x, gain, bias): return mean_stddev_normalize(x, -1, 1e-5) * gain + bias",
    [f16(256, 401, 312), f16(312), f16(312)], lambda x, gain, bias: nn.layer_norm(x, (312,), gain, bias),
    tolerance=3e-3)
add("instance norm with relu", "def f(x): return max(mean_stddev_normalize(x, (2, 3), 1e-5), 0)",
    [f32(6, 48, 225, 301)], lambda x: nn.instance_norm(x).relu_(), lambda x: nn.group_norm(x, 48).relu_(),
    tolerance=1e-5)
add("unit normals", "def f(x): return l2_normalize(x)", [f32(8, 721, 1281, 3)], lambda x: nn.normalize(x, dim=-1),
    tolerance=1e-5)

# Stencils and resizing
add("depthwise 5x5 with relu6", "def f(x, w, b): return clamp(depthwise_conv(x, w, b, padding=2), 0, 6)",
    [f32(32, 59, 59, 144), f32(5, 5, 144), f32(144)],
    lambda x, w, b: nhwc(nn.conv2d, x, oihw(w), b, padding=2, groups=144).clamp_(0, 6), tolerance=2e-3)
add("fir of 47 taps", """
def f(x: f32[C, N], taps: f32[K]):
    return compute((C, N - K + 1), lambda c, i: reduce_dot(x[c, i + arange(K)], taps))
""", [f32(36, 441000), f32(47)], lambda x, taps: nn.conv1d(x[:, None], taps[None, None])[:, 0],
    lambda x, taps: nn.conv1d(x[None], taps.repeat(len(x), 1, 1), groups=len(x))[0], tolerance=2e-3)
add("gradient magnitude",
    "def f(x): return hypot(x[:, 1:-1, 2:] - x[:, 1:-1, :-2], x[:, 2:, 1:-1] - x[:, :-2, 1:-1])", [f32(9, 1083, 1925)],
    lambda x: torch.hypot(x[:, 1:-1, 2:] - x[:, 1:-1, :-2], x[:, 2:, 1:-1] - x[:, :-2, 1:-1]), tolerance=1e-6)
add("heatmap peaks", "def f(x): return select(max_pool(x, 3, 1, 1, axes=(2, 3)) == x, x, 0)",
    [f16(24, 80, 127, 127, low=0)], lambda x: x * (nn.max_pool2d(x, 3, 1, 1) == x))
add("enlarge logits bilinearly", "def f(x): return resize(x, (513, 681), axes=(2, 3))", [f32(5, 21, 65, 86)],
    lambda x: nn.interpolate(x, (513, 681), mode="bilinear"), tolerance=1e-4)
add("shrink frames bilinearly", "def f(x): return resize(x, (416, 736))", [f32(8, 1080, 1920, 3, low=0)],
    lambda x: nhwc(nn.interpolate, x, (416, 736), mode="bilinear"), tolerance=1e-3)
# fmt: on
