"""Scans, filters, scatters, sorts, FFTs and math functions, as a new user wrote them from the manual alone."""
from gpu_kit import *

GOALS = 1.0, 0.5

@cache
def constant(values, device): return torch.tensor(values, dtype=torch.float32, device=device)
@cache
def hann(n, device): return torch.hann_window(n, device=device)
def lfilter(x, b, a):
    from torchaudio.functional import lfilter
    return lfilter(x, constant(a, x.device), constant(b, x.device), clamp=False)

# Scans and recursive filters
add("biquad_lowpass", """def f(x: f32[C, T]):
    def step(z, v):
        y = 0.0675 * v + z[0]
        return (0.135 * v + 1.143 * y + z[1], 0.0675 * v - 0.413 * y), y
    return scan(step, (0.0, 0.0), x, axis=1)[1]""", [f32(768, 11025)],
    lambda x: lfilter(x, (0.0675, 0.135, 0.0675), (1.0, -1.143, 0.413)), tolerance=1e-4)
add("pcen", """def f(mel: f32[B, F, T]):
    def step(m, v):
        m = 0.96 * m + 0.04 * v
        return m, m
    smooth = scan(step, 0.0, mel, axis=2)[1]
    return sqrt(mel * (smooth + 1e-6) ** -0.8 + 2.0) - 2.0 ** 0.5""", [f32(48, 80, 1001, low=0, high=4)],
    lambda mel: lfilter(mel, (0.04, 0.0), (1.0, -0.96)).add_(1e-6).pow_(-0.8).mul_(mel).add_(2.0).sqrt_().sub_(2.0**0.5), tolerance=1e-4)
def denoise(clip):
    out = clip.float()
    for t in range(1, len(out)): torch.lerp(out[t - 1], out[t], 0.25, out=out[t])
    return out.round_().byte()
add("temporal_denoise", """def f(clip: u8[T, H, W]):
    def step(mean, frame):
        mean = mean + 0.25 * (cast(frame, f32) - mean)
        return mean, cast(round(mean), u8)
    return scan(step, cast(clip[0], f32), clip)[1]""", [u8(15, 720, 1280)], denoise, tolerance=1)
add("peak_hold", """def f(level: f16[T, F]):
    def step(peak, v):
        peak = max(peak, v)
        return peak, peak
    return scan(step, level[0], level)[1]""", [f16(1875, 4097, low=-90, high=0)], lambda level: level.cummax(0).values)

# Running totals
add("oscillator_phase", "def f(step: f32[V, T]): return cumsum(step, 1)", [f32(1200, 8000, low=0, high=0.5)], lambda x: x.cumsum(1), tolerance=1e-4)
add("integral_image", "def f(img: u8[H, W]): return cumsum(cumsum(img, 1, dtype=s32), 0)", [u8(1944, 2592)],
    lambda img: img.cumsum(1, dtype=torch.int32).cumsum_(0))

# Box and median filters
def box_by_pooling(img):
    x = nn.pad(img.permute(2, 0, 1)[None].float(), (7, 7, 7, 7), mode="replicate")
    return nn.avg_pool2d(nn.avg_pool2d(x, (1, 15), 1), (15, 1), 1).round_().byte()[0].permute(1, 2, 0)
def box_by_sums(img):
    x = nn.pad(img.permute(2, 0, 1), (7, 7, 7, 7), mode="replicate").unfold(1, 15, 1).sum(-1, dtype=torch.int32)
    return (x.unfold(2, 15, 1).sum(-1, dtype=torch.int32) / 225).round_().byte().permute(1, 2, 0)
add("box_blur_rgb", "def f(img: u8[H, W, 3]): return box_filter(img, 15)", [u8(1080, 1920, 3)], box_by_pooling, box_by_sums, tolerance=1)
add("depth_median", "def f(depth: s16[H, W]): return median_filter(depth, 5)", [s16(800, 1280, low=0, high=10000)],
    lambda d: nn.pad(d[None], (2, 2, 2, 2), mode="replicate")[0].unfold(0, 5, 1).unfold(1, 5, 1).flatten(2).median(-1).values)
add("harmonic_median", """def f(mag: f32[F, T]): return median_filter(mag, 17, "reflect", axes=(1,))""", [f32(1025, 1293, low=0)],
    lambda mag: nn.pad(mag, (8, 8), mode="reflect").unfold(1, 17, 1).median(-1).values)

# Scatters and histograms
add("raw_histogram", "def f(raw: s16[H, W]): return bincount(raw, 4096)", [s16(3040, 4056, low=0, high=4096)],
    lambda raw: torch.bincount(raw.view(-1), minlength=4096))
def equalize_by_hand(img):
    total = torch.bincount(img.view(-1), minlength=256).cumsum(0)
    return (total * 255 // img.numel()).byte()[img.int()]
add("equalize", """def f(img: u8[H, W]):
    total = cumsum(bincount(img, 256), dtype=s64)
    return cast(total * 255 // (H * W), u8)[img]""", [u8(1520, 2688)], equalize_by_hand)
close("pillar_sums", "def f(points: f32[N, D], cell: s32[N]): return scatter(full((12000, D), 0, f32), cell, points, op='add')",
    [f32(120007, 64), s32(120007, low=0, high=12000)], lambda p, cell: p.new_zeros(12000, p.shape[1]).index_add_(0, cell, p))
add("z_buffer", "def f(z: f32[N], pixel: s64[N]): return scatter(full((375 * 1242,), 100, f32), pixel, z, op='min')",
    [f32(1300021, low=0.5, high=80), s64(1300021, low=0, high=375 * 1242)],
    lambda z, pixel: z.new_full((375 * 1242,), 100).scatter_reduce_(0, pixel, z, "amin"))

# Compress, sorts and medians
def near_points(p):
    kept = p[p[:, 2] > 0.6][:250000]
    return nn.pad(kept, (0, 0, 0, 250000 - len(kept)))
add("crop_point_cloud", "def f(p: f32[N, 4]): return compress(p[:, 2] > 0.6, p, 250000)[0]", [f32(921600, 4)], near_points)
add("sort_weight_rows", "def f(w: f16[N, K]): return sort(w)", [f16(3072, 768)], lambda w: w.sort().values)
add("rank_scores", "def f(cost: f32[B, N]): return argsort(cost)", [f32(48, 8732)], lambda cost: cost.argsort(stable=True))
add("top_logits", "def f(logits: f16[B, V]): return top_k(logits, 40)[0]", [f16(64, 50257, low=-12, high=12)], lambda x: x.topk(40).values)
add("burst_median", "def f(burst: u8[9, H, W, 3]): return median(burst, 0)", [u8(9, 720, 1280, 3)], lambda burst: burst.median(0).values)
add("noise_floor", "def f(power: f32[B, F, T]): return median(power, -1)", [f32(16, 257, 1251, low=0)], lambda power: power.median(-1).values)

# Fourier transforms
close("frame_spectra", "def f(frames: f32[N, 960]): return rfft(frames)", [f32(6001, 960)], lambda x: torch.view_as_real(torch.fft.rfft(x)).unbind(-1))
def spectrogram(x):
    return torch.stft(x, 400, 160, window=hann(400, x.device), center=False, return_complex=True).abs().log1p_().mT
close("log_spectrogram", """def f(sound: f32[B, T]):
    window = 0.5 - 0.5 * cos(cast(arange(400), f32) * (2 * pi / 400))
    re, im = rfft(windows(sound, 400, 160, axes=(1,)) * window)
    return log1p(hypot(re, im))""", [f32(24, 160000)],
    spectrogram, lambda x: torch.fft.rfft(x.unfold(1, 400, 160) * hann(400, x.device)).abs().log1p_())
close("fft_reverb", """def f(blocks: f32[N, 2048], response: f32[2048]):
    re, im = complex_mul(rfft(pad(blocks, ((0, 0), (0, 2048)))), rfft(pad(response, (0, 2048))))
    return irfft(re, im)""", [f32(938, 2048), f32(2048)],
    lambda x, h: torch.fft.irfft(torch.fft.rfft(x, 4096).mul_(torch.fft.rfft(h, 4096, norm="forward")), norm="forward"))

# Math functions
close("tof_phase", "def f(q: f32[N, H, W], i: f32[N, H, W]): return atan2(q, i)", [f32(9, 576, 640), f32(9, 576, 640)], torch.atan2)
add("gamma_encode", "def f(img: f16[H, W, 3]): return img ** (1 / 2.2)", [f16(2160, 3840, 3, low=0)], lambda img: img.pow(1 / 2.2), tolerance=2e-3)
