"""What ONNX Runtime's quantizer and optimizer write, which includes operators of its own domain."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from model_support import check, model_of, normal, saved
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

BLOCK = """(float[1, 4, 8, 8] x) => (float[1, 5] y) {
    features = Conv<pads = [1, 1, 1, 1], group = 2>(x, kernels, shift)
    leaky = LeakyRelu<alpha = 0.1>(features)
    gate = Sigmoid(leaky)
    gated = Mul(leaky, gate)
    total = Add(gated, x)
    both = Concat<axis = 1>(total, features)
    peaks = MaxPool<kernel_shape = [2, 2]>(both)
    pooled = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(peaks)
    mean = GlobalAveragePool(pooled)
    flat = Flatten(mean)
    hidden = MatMul(flat, mix)
    logits = Gemm<transB = 1>(hidden, last, bias)
    y = Softmax<axis = 1>(logits)
}"""


def operators(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.fixture
def block(tmp_path):
    weights = dict(kernels=normal(4, 2, 3, 3) / 4, shift=normal(4), mix=normal(8, 6) / 4, last=normal(5, 6) / 2)
    return saved(model_of(BLOCK, bias=normal(5), **weights), tmp_path)


@pytest.mark.parametrize(
    ("form", "codes", "written"),
    [
        (QuantFormat.QOperator, QuantType.QUInt8, {"QLinearConv", "QLinearAdd", "QLinearConcat", "QGemm"}),
        (QuantFormat.QDQ, QuantType.QUInt8, {"Conv", "DequantizeLinear"}),
        (QuantFormat.QDQ, QuantType.QInt8, {"Conv", "DequantizeLinear"}),
    ],
)
def test_static_int8(form, codes, written, block):
    """The weights have 7 bits, so that ONNX Runtime's sums do not saturate on any CPU."""
    x = normal(1, 4, 8, 8)
    feeds = iter([{"x": x}, None])
    reader = SimpleNamespace(get_next=lambda: next(feeds))
    quantization.quantize_static(block, block, reader, form, per_channel=True, reduce_range=True, activation_type=codes)
    assert written <= operators(block)
    check(block, (x,), (x[..., ::-1],), tolerance=0.02)


def test_dynamic_int8(block):
    quantization.quantize_dynamic(block, block, weight_type=QuantType.QUInt8, reduce_range=True)
    assert {"ConvInteger", "MatMulInteger", "DynamicQuantizeLinear"} <= operators(block)
    check(block, (normal(1, 4, 8, 8),), tolerance=0.002)


def test_a_dynamic_int8_lstm(tmp_path):
    text = "(float[T, 1, 3] x) => (float[T, 1, 1, 8] y) { y = LSTM<hidden_size = 8>(x, w, r, b) }"
    path = saved(model_of(text, w=normal(1, 32, 3), r=normal(1, 32, 8) / 3, b=normal(1, 64)), tmp_path)
    quantization.quantize_dynamic(path, path, reduce_range=True)
    assert "DynamicQuantizeLSTM" in operators(path)
    check(path, (normal(5, 1, 3),), tolerance=0.01)


@pytest.mark.parametrize(
    "call",
    [
        "Gelu(x)",
        "BiasGelu(x, v)",
        "FastGelu(x, v)",
        "QuickGelu<alpha = 1.5>(x)",
        "FusedMatMul<alpha = 0.5, transB = 1>(x, x)",
        "SkipLayerNormalization<epsilon = 0.01>(x, x, v, v, v)",
        "DynamicQuantizeMatMul(x, codes, scale, zero, v)",
        "MatMulNBits<K = 16, N = 16, bits = 4, block_size = 16>(x, nibbles, v)",
    ],
)
def test_fused_operators(call, tmp_path):
    codes = np.random.default_rng(0).integers(0, 128, (16, 16), np.uint8)
    weights = dict(v=normal(16), codes=codes, nibbles=codes[:, None, :8], scale=np.float32(0.1), zero=np.uint8(60))
    model = model_of(f"(float[2, 3, 16] x) => (float[2, 3, N] y) {{ y = com.microsoft.{call} }}", **weights)
    check(saved(model, tmp_path), (normal(2, 3, 16),))
