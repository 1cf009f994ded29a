"""The conformance cases: Compute Library recordings, the workloads, and edge values."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import reference

ROOT = Path(__file__).resolve().parent.parent
ULP = 2.0**-23
NAN, INF = float("nan"), float("inf")


@dataclass
class Case:
    name: str
    source: str
    function: str
    arguments: tuple
    expected: object
    atol: float = 0
    rtol: float = 0


def spell_type(operand):
    parameters = [repr(operand[key]) for key in ("scale", "offset") if key in operand]
    return f"{operand['dtype']}({', '.join(parameters)})" if parameters else operand["dtype"]


def spell_options(record):
    """A recording's parameters as the arguments of the tdsl call."""
    op, options, output = record["op"], dict(record["params"]), record["output"]
    if op == "fill_border":
        for key in ("border", "padding"):
            side = options[key]
            options[key] = ((side["top"], side["bottom"]), (side["left"], side["right"]))
        if "constant" in options:
            code = options.pop("constant")
            options["value"] = (code - output["offset"]) * output["scale"] if "scale" in output else code
    if op == "tile":
        options["multiples"] = tuple(options["multiples"])
    spelled = [f"{key}={value!r}" for key, value in options.items()]
    if op in ("cast", "quantize", "mul") or ("scale" in output and op not in ("tile", "fill_border")):
        spelled.append(f"dtype={spell_type(output)}")
    return spelled


def recordings(folder: Path = ROOT / "acl-golden") -> Iterator[Case]:
    arrays = np.load(folder / "arrays.npz")
    for record in json.loads((folder / "cases.json").read_text()):
        names = "xy"[: len(record["inputs"])]
        parameters = ", ".join(f"{n}: {spell_type(i)}[...]" for n, i in zip(names, record["inputs"]))
        source = f"def f({parameters}):\n    return {record['op']}({', '.join([*names, *spell_options(record)])})\n"
        arguments = tuple(arrays[i["array"]] for i in record["inputs"])
        tolerance = record["tolerance"]
        expected = arrays[record["output"]["array"]]
        yield Case(f"acl/{record['id']}", source, "f", arguments, expected, tolerance["abs"], tolerance["rel"])


def workload_inputs(h, w, seed=0):
    """For each workload, a function that makes its arguments at an image size of h by w."""
    rng = np.random.default_rng(seed)

    def ints(dtype, *shape):
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)

    def reals(low, high, *shape):
        return rng.uniform(low, high, shape).astype(np.float32)

    u8, s8, s16 = np.uint8, np.int8, np.int16
    return dict(
        sub_f32=lambda: (reals(-9, 9, h, w), reals(-9, 9, h, w)),
        sub_u8=lambda: (ints(u8, h, w), ints(u8, h, w)),
        sub_q8=lambda: (ints(u8, h, w), ints(u8, h, w)),
        sub_mean=lambda: (reals(0, 255, h, w, 3), reals(100, 130, 3)),
        cast_u8=lambda: (reals(-50, 300, h, w),),
        cast_f16=lambda: (reals(-7e4, 7e4, h, w),),
        exp_f32=lambda: (reals(-20, 20, h, w),),
        log_f32=lambda: (reals(1e-3, 100, h, w),),
        sin_f32=lambda: (reals(-100, 100, h, w),),
        rsqrt_f32=lambda: (reals(1e-3, 100, h, w),),
        tile_narrow=lambda: (ints(u8, h, w, 3),),
        tile_wide=lambda: (reals(-9, 9, h, w),),
        pad_replicate=lambda: (ints(u8, h, w),),
        refill_border=lambda: (ints(u8, h + 6, w + 6),),
        preprocess=lambda: (ints(u8, h, w, 3), reals(100, 130, 3), reals(0.016, 0.018, 3)),
        gaussian=lambda: (ints(u8, h, w),),
        sobel=lambda: (ints(u8, h, w),),
        swish_bias=lambda: (reals(-9, 9, h, w), reals(-1, 1, w)),
        gelu_f32=lambda: (reals(-6, 6, h, w),),
        softmax_rows=lambda: (reals(-9, 9, h, w),),
        letterbox=lambda: (ints(u8, h, w, 3),),
        nv12_to_rgb=lambda: (ints(u8, h + h % 2, w + w % 2), ints(u8, (h + 1) // 2, (w + 1) // 2, 2)),
        develop_raw10=lambda: (ints(u8, h + h % 2, (w + 3) // 4, 5), 64, np.sort(ints(u8, 1024))),
        residual=lambda: (ints(s8, 1, h, w, 24), ints(s8, 1, h, w, 24)),
        decode_boxes=lambda: (ints(s8, 4, 16, h, w), ints(s8, 80, h, w), 8.0),
        mix_audio=lambda: (ints(s16, h, w, 2), ints(s16, h)),
    )


# (absolute, relative); every other workload is exact.
TOLERANCES = dict(
    residual=(1, 0), exp_f32=(0, 2.5 * ULP), log_f32=(0, 2.5 * ULP), sin_f32=(0, 2.5 * ULP),
    rsqrt_f32=(0, 2.5 * ULP), swish_bias=(1e-6, 1e-6), gelu_f32=(1e-6, 1e-6), softmax_rows=(0, 1e-5),
    decode_boxes=(1e-3, 1e-5),
)  # fmt: skip


def workloads(sizes=((1, 1), (3, 7), (5, 16), (9, 67), (70, 259)), seed=0) -> Iterator[Case]:
    for path in sorted((ROOT.parent / "examples" / "workloads").glob("*.tdsl")):
        source = path.read_text()
        meaning = vars(reference.load(source))
        for h, w in sizes:
            for name, make in workload_inputs(h, w, seed).items():
                if name in meaning:
                    arguments = make()
                    label, expected = f"{path.stem}/{name}_{h}x{w}", meaning[name](*arguments)
                    yield Case(label, source, name, arguments, expected, *TOLERANCES.get(name, (0, 0)))


# name, expression, {parameter: (type, values)}, (result type, values)
EDGES = [
    ("cast_saturates", "cast(x, s8)", dict(x=("f32", [300, -300, 99.9, -0.9])), ("s8", [127, -128, 99, 0])),
    ("cast_specials", "cast(x, s32)", dict(x=("f32", [INF, -INF, 3e9, NAN])), ("s32", [2**31 - 1, -(2**31), 2**31 - 1, 0])),
    ("sub_wraps", "x - y", dict(x=("u8", [5, 9]), y=("u8", [9, 5])), ("u8", [252, 4])),
    ("sub_saturates_against_one_value", "sub(x, 5)", dict(x=("u8", [9, 3])), ("u8", [4, 0])),
    ("mul_saturates", "mul(x, x)", dict(x=("u16", [50000, 255])), ("u16", [65535, 65025])),
    ("round_ties", "round(x)", dict(x=("f32", [0.5, -4.5, 0.49999997, 8388609])), ("f32", [0, -4, 0, 8388609])),
    ("quantize_ties", "quantize(x, qasymm8_signed(0.5, 3))", dict(x=("f32", [0.25, 0.75, 1.25, -1.25, NAN, INF])), ("s8", [3, 5, 5, 1, 3, 127])),
    ("fusion_keeps_wrap", "cast(x + y, s16)", dict(x=("u8", [200]), y=("u8", [100])), ("s16", [44])),
    ("fusion_keeps_f16", "cast(cast(x, f16), f32)", dict(x=("f32", [2049, 70000])), ("f32", [2048, INF])),
    ("rsqrt_specials", "rsqrt(x)", dict(x=("f32", [0, INF, -1])), ("f32", [INF, 0, NAN])),
    ("exp_range", "exp(x)", dict(x=("f32", [89, -110, 0, -INF])), ("f32", [INF, 0, 1, 0])),
    ("max_nan", "max(x, y)", dict(x=("f32", [NAN, 2]), y=("f32", [2, NAN])), ("f32", [NAN, NAN])),
    ("zeros_are_ordered", "1 / min(x, y)", dict(x=("f32", [0.0, -0.0]), y=("f32", [-0.0, 0.0])), ("f32", [-INF, -INF])),
    ("round_keeps_the_sign", "1 / round(x)", dict(x=("f32", [-0.3, 0.3])), ("f32", [-INF, INF])),
    ("literal_on_the_left", "sub(200, x)", dict(x=("u8", [201, 50])), ("u8", [0, 150])),
    ("widened_result", "squared_diff(x, y, dtype=s32)", dict(x=("u8", [0, 255]), y=("u8", [255, 5])), ("s32", [65025, 62500])),
    ("mul_ties", "mul(x, 1, scale=0.5, rounding='to_nearest_even')", dict(x=("s16", [1, 3, -5])), ("s16", [0, 2, -2])),
    ("no_contraction", "x * x - y", dict(x=("f32", [1 + 2**-12]), y=("f32", [1 + 2**-11])), ("f32", [0])),
    ("division_never_traps", "x // y", dict(x=("s32", [-(2**31), 7, -7]), y=("s32", [-1, 0, 2])), ("s32", [-(2**31), 0, -4])),
    ("select_across_widths", "select(x > 4, y, -y)", dict(x=("u8", [0, 9]), y=("f32", [1.5, 2.5])), ("f32", [-1.5, 2.5])),
]  # fmt: skip


def edges(table=EDGES) -> Iterator[Case]:
    """Each row, repeated to lengths that put its values in a vector body and in a tail."""

    def column(dtype, values, length):
        return np.resize(np.array(values, reference.DTYPES[dtype]), length)

    for name, expression, inputs, result in table:
        parameters = ", ".join(f"{parameter}: {dtype}[N]" for parameter, (dtype, _) in inputs.items())
        source = f"def f({parameters}):\n    return {expression}\n"
        for length in (0, 1, 15, 17, 67, 261):
            arguments = tuple(column(*operand, length) for operand in inputs.values())
            yield Case(f"edges/{name}_{length}", source, "f", arguments, column(*result, length))
