"""What real models hold, and ONNX's node tests do not."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from model_support import check, model_of, normal, reference, saved

import tdsl
from tdsl.backends import cache
from tdsl.command.main import main as command

LAYER = "(float[N, 12] x) => (float[N, 5] y) { product = MatMul(x, w)  y = Softplus(product) }"


@pytest.fixture
def layer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(model_of(LAYER, w=normal(12, 5)), tmp_path)


@pytest.mark.parametrize(
    "node",
    [
        "ConstantOfShape(turned)",
        "Range(height, width, step)",
        "If(wide) <then_branch = a () => (float[] p) { p = Neg(x) }, else_branch = b () => (float[] q) { q = Abs(x) }>",
    ],
)
def test_many_nodes_may_need_the_same_sizes(tmp_path, node):
    """More of them than `templates.PLAIN_CALLS`."""
    names, kind = [f"y{k}" for k in range(10)], "int64" if "Range" in node else "float"
    text = f"""(float[H, W] x) => ({kind}[] z) {{
        shape = Shape(x)  turned = Gather(shape, order)  height = Gather(shape, zero)  width = Gather(shape, one)
        step = Sub(width, height)  wide = Less(height, width)
        {" ".join(f"{name} = {node}" for name in names)}
        z = Concat<axis = 0>({", ".join(names)})
    }}"""
    model = model_of(text, order=np.int64([1, 0]), zero=np.int64(0), one=np.int64(1))
    check(saved(model, tmp_path), (normal(3, 4),))


def test_shape_arithmetic_leaves_the_axes_dynamic(tmp_path):
    text = """(float[B, S, 8] x) => (float[B, 2, S, 4] y, float[B, T, 8] z) {
        shape = Shape(x)
        lead = Slice(shape, zero, two)
        heads = Concat<axis = 0>(lead, two, rest)
        split = Reshape(x, heads)
        y = Transpose<perm = [0, 2, 1, 3]>(split)
        z = Slice(x, one, far, one)
    }"""
    vectors = dict(zero=[0], one=[1], two=[2], rest=[-1], far=[10**9])
    path = saved(model_of(text, **vectors), tmp_path)
    check(path, (normal(2, 5, 8),), (normal(1, 1, 8),), (normal(3, 7, 8),))
    assert "[B, 2, S, 4]" in tdsl.compile(path).main.ir("tensor")


def test_axes_named_none_are_not_one_size(tmp_path):
    text = "(float[None] a, float[None] b) => (float[N] y) { y = Concat<axis = 0>(a, b) }"
    check(saved(model_of(text), tmp_path), (normal(2), normal(3)))


def test_a_round_number_may_mean_the_end_of_every_axis(tmp_path):
    text = "(float[A, B, C] x) => (float[A, B, C] y) { y = Slice(x, starts, ends) }"
    check(saved(model_of(text, starts=[0, 0, 1], ends=[10**9] * 3), tmp_path), (normal(2, 3, 4),))


def test_an_input_that_decides_a_branch_is_a_compile_time_value(tmp_path):
    text = """(float[N] x, int64 rate) => (float[M] y) {
        is_wide = Equal(rate, wide)
        y = If(is_wide) <
            then_branch = a () => (float[M] twice) { twice = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[M] less) { less = Neg(x) }
        >
    }"""
    path = saved(model_of(text, wide=16000), tmp_path)
    check(path, *((normal(5), np.array(rate)) for rate in (16000, 8000, 16000)))


def test_a_branch_that_data_decides(tmp_path):
    text = """(float[100] x) => (float[100] y) {
        total = ReduceSum<keepdims = 0>(x)
        is_positive = Greater(total, zero)
        y = If(is_positive) <
            then_branch = a () => (float[100] p) { p = Relu(x) }, else_branch = b () => (float[100] q) { q = Abs(x) }
        >
    }"""
    check(saved(model_of(text, zero=np.float32(0)), tmp_path), (normal(100),), (-normal(100),))


@pytest.mark.parametrize(("op", "gates", "more"), [("LSTM", 4, ""), ("GRU", 3, ", linear_before_reset = 1")])
def test_recurrent_layers_take_any_length(op, gates, more, tmp_path):
    text = f"""(float[T, B, 3] x, int32[B] lengths) => (float[T, 2, B, 8] y, float[2, B, 8] h) {{
        y, h = {op}<hidden_size = 8, direction = "bidirectional"{more}>(x, w, r, b, lengths)
    }}"""
    model = model_of(text, w=normal(2, 8 * gates, 3), r=normal(2, 8 * gates, 8) / 3, b=normal(2, 16 * gates))
    calls = (normal(6, 2, 3), np.int32([6, 4])), (normal(9, 2, 3), np.int32([1, 9]))
    check(saved(model, tmp_path), *calls, target="cpu")


@pytest.mark.parametrize("use", ["Gather(x, at)", "Slice(x, at, next)"])
def test_a_carried_position_is_not_the_constant_that_it_starts_as(use, tmp_path):
    text = f"""(float[100] x) => (int64[1] last, float[4, 1] y) {{
        last, y = Loop(turns, , first) <
            body = step (int64 turn, bool go, int64[1] at) => (bool go_on, int64[1] next, float[1] picked) {{
                go_on = Identity(go)  next = Add(at, first)  picked = {use}
            }}
        >
    }}"""
    check(saved(model_of(text, turns=4, first=[1]), tmp_path), (normal(100),))


def test_local_functions_take_attributes_and_call_each_other(tmp_path):
    text = """(float[N] x) => (float[N] y) { y = local.Twice<slope = 0.25>(x) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        Twice<slope>(a) => (c) { b = local.Leak<slope: float = @slope>(a)  c = local.Leak<slope = 0.5>(b) }
        <domain: "local", opset_import: ["" : 17]>
        Leak<slope>(a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }"""
    check(saved(model_of(text), tmp_path), (normal(9),))


def test_opset_11_keeps_its_meanings(tmp_path):
    text = """(float[2, 3, 4] x) => (float[2, 1, 3] y) {
        flat = Softmax(x)
        total = ReduceSum<axes = [2], keepdims = 0>(flat)
        y = Unsqueeze<axes = [1]>(total)
    }"""
    check(saved(model_of(text, 11), tmp_path), (normal(2, 3, 4),))


def test_an_output_may_be_an_input_or_a_constant(tmp_path):
    text = "(float[N] x) => (float[N] x, float[20] w, int64[1] shape) { shape = Shape(x) }"
    check(saved(model_of(text, w=normal(20)), tmp_path), (normal(3),))


def test_the_qdq_form_runs_as_integers(tmp_path, target):
    text = """(uint8[1, 4, 6, 6] codes) => (uint8[1, 3, 6, 6] y) {
        x = DequantizeLinear(codes, x_scale, x_zero)
        w = DequantizeLinear<axis = 0>(w_codes, w_scale)
        b = DequantizeLinear<axis = 0>(b_codes, b_scale)
        real = Conv<pads = [1, 1, 1, 1]>(x, w, b)
        y = QuantizeLinear(real, y_scale, y_zero)
    }"""
    random, scales = np.random.default_rng(0), np.float32([2**-7, 2**-8, 2**-6])  # which make floats exact too
    weights = dict(w_codes=random.integers(-127, 128, (3, 4, 3, 3), np.int8), b_codes=np.int32([900, -70, 5]))
    weights |= dict(x_scale=np.float32(0.5), w_scale=scales, b_scale=scales / 2, y_scale=np.float32(4))
    path = saved(model_of(text, x_zero=np.uint8(114), y_zero=np.uint8(120), **weights), tmp_path)
    check(path, (random.integers(0, 256, (1, 4, 6, 6), np.uint8),), target=target, tolerance=0)
    assert command(["import", str(path), "-o", str(tmp_path / "model.tdsl")]) == 0
    assert re.findall(r"= (\w+)\(", (tmp_path / "model.tdsl").read_text())[:2] == ["QLinearConv", "load"]


def test_changed_external_weights_are_seen(tmp_path):
    for sign in (1, -1):
        (tmp_path / "weights.bin").unlink(missing_ok=True)
        model = model_of(LAYER, w=sign * normal(12, 5))
        path = saved(model, tmp_path, save_as_external_data=True, location="weights.bin", size_threshold=0)
        check(path, (normal(2, 12),))


def test_weights_that_the_cache_drops_come_back(tmp_path):
    text = "(float[N, 12] x, int64[2] shape) => (float[A, B] y) { total = Add(x, w)  y = Reshape(total, shape) }"
    x, w = normal(2, 12), normal(12) + 7
    main = tdsl.compile(saved(model_of(text, w=w), tmp_path), "interp").main
    for shape in [(4, 6), (3, 8)]:
        (kept,) = (path for path in Path(cache.folder()).glob("*.npz") if w.tobytes() in path.read_bytes())
        kept.unlink()
        assert np.array_equal(main(x, shape), (x + w).reshape(shape))


def test_the_manual_shows_what_import_writes(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/models.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    saved(model_of(re.search(r'scores (.*?)"""', manual, re.DOTALL)[1]), tmp_path)
    assert command(["import", "model.onnx"]) == 0
    assert re.search(r"```text\n(.*?)```", manual, re.DOTALL)[1] in Path("model.tdsl").read_text()


def test_what_was_written_runs_without_onnx(layer):
    assert command(["import", "model.onnx"]) == 0
    np.save("x.npy", x := normal(3, 12))
    Path("hidden").mkdir()
    Path("hidden/onnx.py").write_text("raise ModuleNotFoundError(name='onnx')")
    environment = os.environ | {"PYTHONPATH": "hidden", "TDSL_CACHE_DIR": str(layer.parent / "cache")}

    def run(file):
        words = [Path(sys.executable).with_name("tdsl"), "run", file, "x.npy", "-t", "interp", "-o", "y.npy"]
        return subprocess.run(words, env=environment, capture_output=True, text=True)

    assert run("model.tdsl").returncode == 0
    assert np.allclose(np.load("y.npy"), reference(layer, x)[0], atol=1e-6)
    assert "pip install onnx" in run("model.onnx").stderr


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        ("ir", "stage y"),
        ("emit", "#include"),
        ("export -t c -o kernels", "model.h"),
        ("verify -t cpu --cases 2", "main"),
    ],
)
def test_commands_take_a_model(words, printed, layer, capsys):
    name, *flags = words.split()
    assert command([name, "model.onnx", *flags]) == 0
    assert printed in capsys.readouterr().out


def test_a_model_goes_between_other_steps(layer):
    x, network = normal(3, 12), tdsl.compile(layer)
    expected = reference(layer, x * 2)[0].argmax(1)
    source = "from model import main\ndef decide(x: f32[N, 12]):\n    return argmax(main(x * 2), 1)"
    assert np.array_equal(tdsl.compile(source, "interp").decide(x), expected)

    @tdsl.kernel(target="interp")
    def decide(x):
        return network.main(x * 2).argmax(1)

    assert np.array_equal(decide(x), expected)
