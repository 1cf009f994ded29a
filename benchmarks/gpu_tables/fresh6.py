"""Thirty camera, audio and quantized-model programs, written from the manual alone."""

from gpu_kit import *

GOALS = 1.5, 0.8


@cache
def constant(values, device, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=device)


close("paired_embedding_dot", "def f(a: f32[N, D], b: f32[N, D]): return reduce_dot(a, b, 1)", [f32(150001, 192), f32(150001, 192)],
      lambda a, b: torch.linalg.vecdot(a, b), lambda a, b: torch.einsum("nd,nd->n", a, b))
add("depthwise_5x5_stride_2", "def f(x: f16[N, H, W, 144], w: f16[5, 5, 144], b: f16[144]): return depthwise_conv(x, w, b, stride=2, padding=2)",
    [f16(96, 75, 75, 144), f16(5, 5, 144), f16(144)], lambda x, w, b: nhwc(nn.conv2d, x, oihw(w), b, stride=2, padding=2, groups=144), tolerance=3e-3)
add("tile_anchor_rows", "def f(x: f32[N, 4]): return tile(x, (1, 9))", [f32(1200007, 4)],
    lambda x: x.repeat(1, 9), lambda x: x[:, None].expand(-1, 9, -1).reshape(-1, 36))
add("ctc_softmax", "def f(x: f16[B, T, V]): return softmax(x)", [f16(64, 749, 1025, low=-8, high=8)], lambda x: x.softmax(-1), tolerance=2e-3)
close("total_exposure", "def f(x: f32[N, H, W]): return reduce_sum(x)", [f32(5, 3036, 4046, low=0)], lambda x: x.sum())
add("segmentation_labels", "def f(x: u8[N, H, W, 21]): return argmax(x, -1)", [u8(32, 513, 513, 21)], lambda x: x.argmax(-1), lambda x: x.max(-1).indices)
add("enlarge_to_1080p", "def f(x: f32[N, 3, H, W]): return resize(x, (1080, 1920), axes=(-2, -1))", [f32(8, 3, 480, 854, low=0)],
    lambda x: nn.interpolate(x, (1080, 1920), mode="bilinear"), tolerance=3e-4)
add("fir_31_taps", """def f(x: f32[C, T], taps: f32[31]):
    return compute((C, T - 30), lambda c, t: reduce_dot(x[c, t:t + 31], taps))""", [f32(48, 480030), f32(31)],
    lambda x, taps: nn.conv1d(x[:, None], taps[None, None])[:, 0],
    lambda x, taps: nn.conv1d(x[None], taps.expand(len(x), 1, -1), groups=len(x))[0], tolerance=2e-3)  # cuDNN may use TF32
add("stem_max_pool", "def f(x: f16[N, 147, 147, 64]): return max_pool(x, 3, 2)", [f16(72, 147, 147, 64)], lambda x: nhwc(nn.max_pool2d, x, 3, 2))
close("bin_3x3", "def f(x: f32[N, H, W]): return average_pool(x, 3, axes=(1, 2))", [f32(10, 1944, 2592, low=0)], lambda x: nn.avg_pool2d(x, 3))
add("centre_for_stft", 'def f(x: f32[B, T]): return pad(x, ((0, 0), (200, 200)), mode="reflect")', [f32(128, 220501)],
    lambda x: nn.pad(x, (200, 200), mode="reflect"))
add("join_skip_channels", "def f(a: u8[N, H, W, 48], b: u8[N, H, W, 256]): return concatenate((a, b), -1)", [u8(24, 129, 129, 48), u8(24, 129, 129, 256)],
    lambda a, b: torch.cat((a, b), -1))
add("speech_layer_norm", """def f(x: f16[B, T, 384], gain: f16[384], bias: f16[384]):
    return cast(mean_stddev_normalize(x, epsilon=1e-5, dtype=f32) * cast(gain, f32) + cast(bias, f32), f16)""",
    [f16(96, 1500, 384), f16(384, low=0.5, high=1.5), f16(384)], lambda x, gain, bias: nn.layer_norm(x, (384,), gain, bias), tolerance=2e-3)
add("mel_frames_first", "def f(x: f16[160, 80, 3001]): return transpose(x, (0, 2, 1))", [f16(160, 80, 3001)], lambda x: x.transpose(1, 2).contiguous())
add("mirror_cropped_rgb", "def f(x: u8[N, H, W, 3]): return reverse(x, 2)", [u8(24, 1080, 1920, 3)[:, 3:1077, 241:1679]], lambda x: x.flip(2))
close("noise_per_bin", "def f(x: f32[B, T, F]): return reduce_std(x, 1)", [f32(112, 1876, 257, low=0)], lambda x: x.std(1, correction=0))

close("bayer_to_planes", """def f(raw: s16[N, H, W], black: f32[4], gain: f32[4]):
    planes = stack((raw[:, ::2, ::2], raw[:, ::2, 1::2], raw[:, 1::2, ::2], raw[:, 1::2, 1::2]), 1)
    return clamp((cast(planes, f32) - black[:, None, None]) * gain[:, None, None], 0, 1)""",
      [s16(3, 3040, 4056, low=0, high=4096), f32(4, low=250, high=262), f32(4, low=0.00026, high=0.0005)],
      lambda raw, black, gain: (nn.pixel_unshuffle(raw[:, None], 2) - black[:, None, None]).mul_(gain[:, None, None]).clamp_(0, 1))
add("matte_over_background", "def f(front: f16[N, H, W, 3], back: f16[H, W, 3], matte: f16[N, H, W, 1]): return back + matte * (front - back)",
    [f16(16, 720, 1280, 3, low=0), f16(720, 1280, 3, low=0), f16(16, 720, 1280, 1, low=0)],
    lambda front, back, matte: torch.lerp(back, front, matte), tolerance=2e-3)
add("requantize_channels", """def f(sums: s32[N, 57, 57, 88], bias: s32[88], scale: f32[88]):
    return cast(round(cast(sums + bias, f32) * scale) + 119, u8)""",
    [s32(160, 57, 57, 88, low=-60000, high=60000), s32(88, low=-5000, high=5000), f32(88, low=0.001, high=0.003)],
    lambda sums, bias, scale: ((sums + bias) * scale).round_().add_(119).clamp_(0, 255).byte())
add("unpack_int4_weights", """def f(packed: u8[R, G, 16], scale: f16[R, G]):
    codes = concatenate((packed & 15, packed >> 4), -1)
    return reshape((cast(codes, f16) - 8) * scale[..., None], (R, G * 32))""", [u8(18944, 112, 16), f16(18944, 112, low=0.001, high=0.02)],
    lambda packed, scale: (torch.cat((packed & 15, packed >> 4), -1).view(torch.int8).sub_(8) * scale[..., None]).flatten(1), tolerance=1e-3)


def quantize_tokens(x):
    scale = torch.linalg.vector_norm(x, torch.inf, -1, keepdim=True, dtype=torch.float32).div_(127)
    return (x / scale).round_().to(torch.int8)


add("quantize_tokens", """def f(x: f16[T, D]):
    wide = cast(x, f32)
    return quantize(wide, s8, scale=reduce_max(abs(wide), -1, keepdims=True) / 127)""", [f16(20011, 3584, low=-6, high=6)], quantize_tokens, tolerance=1)
close("surround_to_planar", "def f(pcm: s16[T, 6], gain: f32[6]): return transpose(cast(pcm, f32) * gain)",
      [s16(5760011, 6), f32(6, low=0.5 / 32768, high=1 / 32768)],
      lambda pcm, gain: torch.mul(pcm.T, gain[:, None], out=gain.new_empty(6, len(pcm))), lambda pcm, gain: pcm.T.contiguous() * gain[:, None])
close("spectrum_decibels", "def f(z: f32[B, T, 201, 2]): return 10 * log10(max(z[..., 0] * z[..., 0] + z[..., 1] * z[..., 1], 1e-10))",
      [f32(32, 3001, 201, 2)], lambda z: torch.view_as_complex(z).abs().clamp_min_(1e-5).log10_().mul_(20),
      lambda z: z[..., 0].square().addcmul_(z[..., 1], z[..., 1]).clamp_min_(1e-10).log10_().mul_(10))
add("group_norm_swish", """def f(x: f16[N, 128, H, W], gain: f16[128], bias: f16[128]):
    unit = reshape(mean_stddev_normalize(reshape(x, (N, 32, -1)), epsilon=1e-5, dtype=f32), x.shape)
    y = unit * cast(gain, f32)[:, None, None] + cast(bias, f32)[:, None, None]
    return cast(y * sigmoid(y), f16)""", [f16(28, 128, 90, 160), f16(128, low=0.5, high=1.5), f16(128)],
    lambda x, gain, bias: nn.silu(nn.group_norm(x, 32, gain, bias), inplace=True), tolerance=3e-3)


def sharpen_luma(y):
    p = nn.pad(y, (1, 1, 1, 1), mode="replicate").short()
    around = (p[:, :-2, 1:-1] + p[:, 2:, 1:-1]).add_(p[:, 1:-1, :-2]).add_(p[:, 1:-1, 2:])
    return torch.rsub(around, p[:, 1:-1, 1:-1] * 5).clamp_(0, 255).byte()


def sharpen_luma_by_conv(y):
    weights = constant(((0, -1, 0), (-1, 5, -1), (0, -1, 0)), y.device, torch.float16)  # every sum is exact in f16
    return nn.conv2d(nn.pad(y, (1, 1, 1, 1), mode="replicate").half()[:, None], weights[None, None])[:, 0].clamp_(0, 255).byte()


add("sharpen_luma", """def f(y: u8[N, H, W]):
    p = cast(pad(y, ((0, 0), (1, 1), (1, 1)), mode="replicate"), s16)
    return cast(5 * p[:, 1:-1, 1:-1] - p[:, :-2, 1:-1] - p[:, 2:, 1:-1] - p[:, 1:-1, :-2] - p[:, 1:-1, 2:], u8)""",
    [u8(40, 1232, 1640)], sharpen_luma, sharpen_luma_by_conv, tolerance=1)


def letterbox(img):
    result = torch.empty((len(img), 3, 640, 640), dtype=torch.float16, device=img.device)
    result[:, :, :140] = result[:, :, 500:] = 0.447
    torch.mul(img.permute(0, 3, 1, 2), constant((1 / 255,), img.device, torch.float16), out=result[:, :, 140:500])
    return result


add("letterbox_planar", """def f(img: u8[64, 360, 640, 3]):
    planes = transpose(cast(img, f16) * (1 / 255), (0, 3, 1, 2))
    return pad(planes, ((0, 0), (0, 0), (140, 140), (0, 0)), value=0.447)""", [u8(64, 360, 640, 3)], letterbox, tolerance=1e-3)
close("frame_loudness", "def f(x: f32[B, T]): return sqrt(reduce_sum_square(windows(x, 400, 160, axes=(1,)), -1)) * 0.05", [f32(112, 480077)],
      lambda x: torch.linalg.vector_norm(x.unfold(1, 400, 160), dim=-1).mul_(0.05), lambda x: nn.avg_pool1d(x.square(), 400, 160).sqrt_())
add("motion_mask", "def f(now: u8[N, H, W, 3], before: u8[N, H, W, 3]): return reduce_max(abs_diff(now, before), -1) > 100",
    [u8(31, 768, 1366, 3), u8(31, 768, 1366, 3)], lambda now, before: torch.maximum(now, before).sub_(torch.minimum(now, before)).amax(-1) > 100)
add("quantized_global_pool", """def f(x: u8[N, 7, 7, 1280]):
    return cast(reduce_sum(x, (1, 2), dtype=s32) - 49 * 117, f32) * (0.0235 / 49)""", [u8(2500, 7, 7, 1280)],
    lambda x: x.sum((1, 2), dtype=torch.int32).sub_(49 * 117) * (0.0235 / 49),
    lambda x: x.mean((1, 2), dtype=torch.float32).sub_(117).mul_(0.0235), tolerance=1e-5)
add("conformer_glu_residual", """def f(x: f16[B, T, 2, C], skip: f16[B, T, C], keep: f16[B, T]):
    return skip + x[:, :, 0] * sigmoid(x[:, :, 1]) * keep[..., None]""", [f16(128, 751, 2, 256, low=-4, high=4), f16(128, 751, 256), f16(128, 751, low=0)],
    lambda x, skip, keep: torch.addcmul(skip, nn.glu(x.flatten(2)), keep[..., None]), tolerance=3e-3)
