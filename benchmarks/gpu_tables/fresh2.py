"""30 ordinary programs on 100-300 MB each beside eager PyTorch on a GPU, written from the manual alone."""

from gpu_kit import *

GOALS = 1.5, 0.8
half = partial(add, tolerance=2e-3)


def rotary(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat((torch.addcmul(a * cos, b, sin, value=-1), torch.addcmul(b * cos, a, sin)), -1)


def sobel_slices(x):
    d, s = x[..., 2:] - x[..., :-2], torch.add(x[..., 2:], x[..., 1:-1], alpha=2).add_(x[..., :-2])
    return torch.hypot(torch.add(d[:, 2:], d[:, 1:-1], alpha=2).add_(d[:, :-2]), s[:, 2:] - s[:, :-2])


@cache
def sobel_weights(device):
    across = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]], device=device)
    return torch.stack((across, across.T))[:, None]


def diffuse(v):
    total = v[:-2, 1:-1, 1:-1] + v[2:, 1:-1, 1:-1]
    total.add_(v[1:-1, :-2, 1:-1]).add_(v[1:-1, 2:, 1:-1]).add_(v[1:-1, 1:-1, :-2]).add_(v[1:-1, 1:-1, 2:])
    return total.mul_(0.1).add_(v[1:-1, 1:-1, 1:-1], alpha=0.4)


# Elementwise, with broadcasts, short axes and views
half("squeeze-excite gate and skip", "def f(x, gate, skip): return x * sigmoid(gate)[:, None, None] + skip",
     [f16(48, 57, 75, 168), f16(48, 168, low=-4, high=4), f16(48, 57, 75, 168)],
     lambda x, gate, skip: torch.addcmul(skip, x, gate.sigmoid()[:, None, None]))
close("matte over a background", "def f(front, back, alpha): return back + alpha[..., None] * (front - back)",
      [f32(3, 1081, 1921, 3, low=0), f32(3, 1081, 1921, 3, low=0), f32(3, 1081, 1921, low=0)],
      lambda front, back, alpha: torch.lerp(back, front, alpha[..., None]))
half("SwiGLU of a projection's halves", """
def f(x):
    gate, value = split(x, 2, -1)
    return activation(gate, "swish", 1) * value""",
     [f16(9001, 5504, low=-4, high=4)], lambda x: nn.silu(x[:, :2752]).mul_(x[:, 2752:]))
close("rotary positions", """
def f(x, c, s):
    a, b = split(x, 2, -1)
    return concatenate((a * c - b * s, b * c + a * s), -1)""",
      [f32(14, 1499, 12, 80), f32(1499, 1, 40), f32(1499, 1, 40)], rotary)
add("quantize by channel", "def f(x, scale): return quantize(x, s8, scale[:, None, None])",
    [f32(40, 88, 95, 127, low=-3, high=3), f32(88, low=0.01, high=0.04)],
    lambda x, scale: (x / scale[:, None, None]).round_().clamp_(-128, 127).to(torch.int8), tolerance=1)
close("stereo PCM to mono", "def f(x): return (cast(x[:, 0], f32) + cast(x[:, 1], f32)) / 65536",
      [s16(26_460_001, 2)],
      lambda x: x[:, 0].float().add_(x[:, 1]).div_(65536), lambda x: x.sum(1, dtype=torch.float32).div_(65536))
add("motion mask of cropped frames", "def f(a, b): return cast(abs_diff(a, b) > 25, u8)",
    [u8(36, 1080, 1920)[:, 31:-30, 101:-100], u8(36, 1080, 1920)[:, 31:-30, 101:-100]],
    lambda a, b: (torch.maximum(a, b).sub_(torch.minimum(a, b)) > 25).view(torch.uint8))
close("unit normals", "def f(v): return l2_normalize(v)", [f32(7_000_003, 3)], lambda v: nn.normalize(v, dim=-1))

# Layout
half("BGR frames to normalized planes", """
def f(img, mean, scale):
    return cast(transpose((cast(img[..., ::-1], f32) - mean) * scale, (0, 3, 1, 2)), f16)""",
     [u8(50, 513, 769, 3), f32(3, low=100, high=130), f32(3, low=0.016, high=0.018)],
     lambda img, mean, scale: torch.sub(img.flip(-1), mean).mul_(scale).permute(0, 3, 1, 2).to(
         torch.float16, memory_format=torch.contiguous_format))
add("tile rows of five", "def f(x): return tile(x, (1, 7))", [f32(1_200_007, 5)],
    lambda x: x.repeat(1, 7), lambda x: x[:, None].expand(-1, 7, -1).reshape(len(x), -1))
add("Bayer mosaic to four channels", "def f(raw): return space_to_depth(raw[..., None], 2)",
    [s16(4, 3040, 4056, low=0, high=4096)],
    lambda raw: raw.view(-1, 1520, 2, 2028, 2).permute(0, 1, 3, 2, 4).reshape(-1, 1520, 2028, 4),
    lambda raw: torch.stack([raw[:, y::2, x::2] for y in (0, 1) for x in (0, 1)], -1))
add("portrait frames turned upright", "def f(img): return transpose(img[:, ::-1], (0, 2, 1, 3))",
    [u8(30, 719, 1279, 3)], lambda img: img.flip(1).transpose(1, 2).contiguous())
add("reflected border", 'def f(x): return pad(x, ((0, 0), (0, 0), (3, 3), (3, 3)), "reflect")',
    [f32(9, 32, 255, 341)], lambda x: nn.pad(x, (3, 3, 3, 3), "reflect"))

# Reductions
close("sum of products over beams", "def f(x, w): return reduce_sum(x * w, 1)",
      [f32(31, 6, 257, 501), f32(31, 6, 257, 501)], lambda x, w: (x * w).sum(1))
close("whole-array sum", "def f(x): return reduce_sum(x)", [f32(37, 1201, 1153, low=0)], lambda x: x.sum())
add("argmax over 19 planar classes", "def f(x): return argmax(x, 1)", [f32(5, 19, 513, 1025)], lambda x: x.argmax(1))
add("range of each channel", "def f(x): return reduce_max(x, (0, 1, 2)) - reduce_min(x, (0, 1, 2))",
    [f32(64, 75, 75, 136)],
    lambda x: x.amax((0, 1, 2)) - x.amin((0, 1, 2)), lambda x: torch.sub(*x.view(-1, 136).aminmax(dim=0)[::-1]))
close("RMS level of 10 ms frames", "def f(x): return sqrt(reduce_mean(x * x, -1))", [f32(110_003, 441)],
      lambda x: torch.linalg.vector_norm(x, dim=-1).div_(21))
add("row profiles of scanned pages", "def f(x): return reduce_sum(x, 2, dtype=s32)", [u8(21, 3508, 2481)],
    lambda x: x.sum(2, dtype=torch.int32))

# Normalizations
close("softmax over seven", "def f(x): return softmax(x)", [f32(3_500_017, 7, low=-6, high=6)], lambda x: x.softmax(-1))
add("softmax over whole heat maps", "def f(x): return softmax(x)", [f32(17, 1_382_401, low=-8, high=8)],
    lambda x: x.softmax(-1), lambda x: (e := (x - x.amax(-1, True)).exp_()).div_(e.sum(-1, True)), tolerance=2e-4)
half("residual and layer norm", """
def f(x, skip, gain, bias): return mean_stddev_normalize(x + skip, -1, 1e-5) * gain + bias""",
     [f16(20, 1370, 1152), f16(20, 1370, 1152), f16(1152), f16(1152)],
     lambda x, skip, gain, bias: nn.layer_norm(x + skip, (1152,), gain, bias))
close("instance norm and ReLU", "def f(x): return max(mean_stddev_normalize(x, (2, 3), 1e-5), 0)",
      [f32(6, 48, 243, 325)], lambda x: nn.instance_norm(x).relu_(), lambda x: nn.group_norm(x, 48).relu_())

# Stencils
add("depthwise 5x5 and ReLU6", "def f(x, w, b): return clamp(depthwise_conv(x, w, b, padding=2), 0, 6)",
    [f32(44, 47, 61, 184), f32(5, 5, 184), f32(184)],
    lambda x, w, b: nn.relu6(nhwc(nn.conv2d, x, oihw(w), b, padding=2, groups=184), inplace=True), tolerance=2e-3)
add("FIR filter of 47 taps", "def f(x: f32[C, T], taps: f32[K]): return windows(x, K, axes=(1,)) @ taps",
    [f32(48, 480_001), f32(47)], lambda x, taps: nn.conv1d(x[:, None], taps[None, None])[:, 0], tolerance=2e-3)
add("Sobel magnitude", """
def f(x):
    d, s = x[..., 2:] - x[..., :-2], x[..., 2:] + 2 * x[..., 1:-1] + x[..., :-2]
    return hypot(d[:, 2:] + 2 * d[:, 1:-1] + d[:, :-2], s[:, 2:] - s[:, :-2])""",
    [f32(11, 1083, 1925, low=0)],
    sobel_slices, lambda x: torch.hypot(*nn.conv2d(x[:, None], sobel_weights(x.device)).unbind(1)), tolerance=2e-3)
close("one diffusion step in a volume", """
def f(v):
    around = v[:-2, 1:-1, 1:-1] + v[2:, 1:-1, 1:-1] + v[1:-1, :-2, 1:-1] + v[1:-1, 2:, 1:-1]
    return 0.1 * (around + v[1:-1, 1:-1, :-2] + v[1:-1, 1:-1, 2:]) + 0.4 * v[1:-1, 1:-1, 1:-1]""",
      [f32(181, 363, 365)], diffuse)
add("max pool 3x3/2", "def f(x): return max_pool(x, 3, 2, 1)", [f16(72, 113, 151, 64)],
    lambda x: nhwc(nn.max_pool2d, x, 3, 2, 1))

# Resizing
add("enlarge logits bilinearly", "def f(x): return resize(x, (481, 849), axes=(2, 3))", [f32(6, 21, 121, 213)],
    lambda x: nn.interpolate(x, (481, 849), mode="bilinear"), tolerance=1e-4)
add("shrink frames with antialiasing", "def f(x): return resize(x, (384, 682), antialias=True)",
    [f32(8, 1080, 1920, 3, low=0)],
    lambda x: nhwc(nn.interpolate, x, (384, 682), mode="bilinear", antialias=True), tolerance=5e-4)
