"""Models that tdsl cannot run, files that are damaged, and names that look like code."""

import ast
import random
from contextlib import suppress

import numpy as np
import onnx
import pytest
from model_support import check, model_of, normal, saved

import tdsl
from tdsl.command.main import main as command

NETWORK = """(float[1, 2, 6, 6] x) => (float[1, 9] y) {
    features = Conv<pads = [1, 1, 1, 1], strides = [1, 1]>(x, w)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(features)
    flat = Reshape(pooled, shape)
    y = Softmax<axis = 1>(flat)
}"""


def network():
    return model_of(NETWORK, w=normal(1, 2, 3, 3), shape=[1, -1])


def test_one_error_lists_all_that_is_unsupported(tmp_path, monkeypatch, capsys):
    text = """(float[9, 9] x, bfloat16[3] half, string[2] words) => (float a, int64[2, N] b, float[9, 9] c) {
        a = Det(x)
        b = NonZero(x)
        noisy = local.Shake(x)
        tilted = Relu<tilt = 2>(noisy)
        c = Pad<mode = "spiral">(tilted, pads)
    }"""
    saved(model_of(text, pads=[0] * 4), tmp_path)
    monkeypatch.chdir(tmp_path)
    assert command(["import", "model.onnx"]) == 1
    said = capsys.readouterr().err
    assert all(word in said for word in ("Det", "NonZero", "local.Shake", "tilt", "spiral", "bfloat16", "string"))
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(ghost)", "nothing gives the value 'ghost'"),
        ("y = Relu(x)  y = Abs(x)", "two values are named 'y'"),
        ("a = Relu(y)  y = Abs(a)", "in a circle"),
        ("y = Relu(x, x)", "Relu cannot have 2 inputs"),
        ("y = Add(x, count)", "in the Add that gives 'y'"),
        ("y = Add(x, three)", "cannot broadcast"),
        (
            'y = local.F(x) } <domain: "local", opset_import: ["local" : 1]> F(a) => (b) { b = local.F(a)',
            "calls itself",
        ),
    ],
)
def test_an_inconsistent_graph(nodes, message, tmp_path):
    model = model_of(f"(float[2] x) => (float[2] y) {{ {nodes} }}", count=1, three=normal(3))
    with pytest.raises(tdsl.Error, match=message):
        tdsl.compile(saved(model, tmp_path))


def test_weights_that_do_not_fill_their_shape(tmp_path):
    model = network()
    model.graph.initializer[0].dims[0] = 2**40
    with pytest.raises(tdsl.Error, match="'w' does not fill its shape"):
        tdsl.compile(saved(model, tmp_path))


def test_a_file_that_is_cut_short(tmp_path):
    model, path = network(), tmp_path / "model.onnx"
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(tdsl.Error, match="not a valid ONNX model"):
            tdsl.compile(path)


def test_a_name_that_is_not_text(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(network().SerializeToString().replace(b"pooled", b"pool\xff\xff"))
    with pytest.raises(tdsl.Error, match="not UTF-8"):
        tdsl.compile(path)


def test_a_damaged_file_runs_or_is_refused(tmp_path):
    data, draw, path = network().SerializeToString(), random.Random(0), tmp_path / "model.onnx"
    ran = 0
    for _ in range(80):
        damaged = bytearray(data)
        damaged[draw.randrange(len(data))] = draw.choice([0, 1, 2, 7, 127, 255, draw.randrange(256)])
        path.write_bytes(damaged)
        with suppress(tdsl.Error):
            tdsl.compile(path, "interp")
            ran += 1
    assert 5 < ran < 75


@pytest.mark.parametrize("place", ["../weights.bin", "{outside}", "link.bin", "missing.bin", "short.bin", "."])
def test_external_weights_must_be_whole_and_in_the_models_folder(place, tmp_path):
    model, folder, outside = network(), tmp_path / "model", tmp_path / "weights.bin"
    weights = model.graph.initializer[0]
    folder.mkdir()
    outside.write_bytes(weights.raw_data)
    (folder / "short.bin").write_bytes(weights.raw_data[:-4])
    (folder / "link.bin").symlink_to(outside)
    onnx.external_data_helper.set_external_data(weights, place.format(outside=outside))
    weights.ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    message = {"missing.bin": "are missing", "short.bin": "does not fill"}.get(place, "outside its folder")
    with pytest.raises(tdsl.Error, match=message):
        tdsl.compile(folder / "model.onnx")


@pytest.mark.parametrize(
    "name", ['"""\nraise ValueError("run")\n"""', "*/ #error run /*", "../w", "lambda", "max", "main", "f32", "7", "π"]
)
def test_no_name_becomes_code(name, tmp_path):
    text = "(float[N, 12] x) => (float[N, 12] y) { total = Add(x, w)  y = Relu(total) }"
    model = model_of(text, w=normal(12))
    graph = model.graph
    graph.name = graph.doc_string = graph.node[0].name = model.doc_string = model.producer_name = name
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    graph.input[0].name = graph.node[0].input[0] = name
    graph.initializer[0].name = graph.node[0].input[1] = name + "!"
    graph.node[0].output[0] = graph.node[1].input[0] = name + "?"
    check(path := saved(model, tmp_path), (normal(2, 12),))
    assert command(["import", str(path), "-o", str(tmp_path / "model.tdsl")]) == 0
    statements = [
        node for node in ast.walk(ast.parse((tmp_path / "model.tdsl").read_text())) if isinstance(node, ast.stmt)
    ]
    assert sorted(type(node).__name__ for node in statements) == ["Assign"] * 3 + ["Expr", "FunctionDef", "Return"]
    assert all(key.isidentifier() for key in np.load(tmp_path / "model.npz"))
    assert "#error run" not in tdsl.compile(path, "c").main.source()
