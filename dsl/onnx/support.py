"""Which operators, types and attributes can be translated, and into what."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from tdsl.frontend.entry import signature
from tdsl.frontend.interface import Parameter
from tdsl.frontend.namespaces import onnx_library
from tdsl.lowering.ir.types import F64
from tdsl.onnx.graph import Node

_SAME_NAME = "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor IsNaN Log Round Sigmoid Sign Sin Sinh"
# Operators that need no more than this. Each of the others is a function in operators/, which has its name.
EXPRESSIONS = {
    **{op: op.lower() + "({0})" for op in f"{_SAME_NAME} Sqrt Tan Tanh".split()},
    **{"Add": "{0} + {1}", "Sub": "{0} - {1}", "Mul": "{0} * {1}", "Neg": "-{0}", "Reciprocal": "1 / {0}"},
    **{"And": "{0} & {1}", "Or": "{0} | {1}", "Xor": "{0} ^ {1}", "Not": "~{0}"},
    **{"BitwiseAnd": "{0} & {1}", "BitwiseOr": "{0} | {1}", "BitwiseXor": "{0} ^ {1}", "BitwiseNot": "~{0}"},
    **{"Less": "{0} < {1}", "LessOrEqual": "{0} <= {1}", "Greater": "{0} > {1}", "GreaterOrEqual": "{0} >= {1}"},
    **{"Equal": "{0} == {1}", "Where": "select({0}, {1}, {2})", "Relu": "max({0}, 0)"},
    **{"Identity": "{0}", "MatMul": "{0} @ {1}"},
}
ON_FLOATS = {"Div": "{0} / {1}"}
# These need `exp` or its like, which f64 lacks.
_NOT_ON_F64 = {
    *"Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Log Sigmoid Sin Sinh Tan Tanh Elu Gelu HardSwish".split(),  # noqa: SIM905
    *("Softmax", "LogSoftmax", "Softplus", "ReduceLogSum", "ReduceLogSumExp", "LRN", "LSTM", "GRU", "RNN"),
}

# The parameters whose values are needed at compile time.
DECIDING = {
    **dict.fromkeys(("Reshape", "Expand", "ConstantOfShape"), "shape"),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"), "axes"),
    **dict.fromkeys(("ReduceProd", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum"), "axes"),
    **dict.fromkeys(("CumSum", "CumProd"), "axis"),
    **dict.fromkeys(("Split", "SplitToSequence"), "split"),
    **dict.fromkeys(("SequenceAt", "SequenceInsert", "SequenceErase"), "position"),
    "Col2Im": "image_shape block_shape",
    "Compress": "condition",
    "DFT": "dft_length axis",
    "Dropout": "ratio training_mode",
    "Loop": "trips condition",
    "MaxUnpool": "output_shape",
    "MelWeightMatrix": "num_mel_bins dft_length",
    "NonZero": "x",
    "OneHot": "depth",
    "Pad": "pads axes",
    "Range": "start limit delta",
    "ReduceLogSumExp": "axes",
    "Resize": "roi scales sizes",
    "Slice": "starts ends axes steps",
    "STFT": "frame_step frame_length",
    "Tile": "repeats",
    "TopK": "k",
    "Upsample": "scales",
}
# The inputs, by position, of which only the shape or the type is used.
UNREAD = {"Shape": 0, "Size": 0, "EyeLike": 0, "SequenceLength": 0}

TYPE_ATTRIBUTES = {"to", "dtype", "output_dtype", "output_datatype", "precision"}
# These repeat what the operands say, or matter only in training and for types that tdsl lacks.
IGNORED = {"kernel_shape", "hidden_size", "saturate", "round_mode", "stash_type", "seed", "consumed_inputs"}

_ACTIVATIONS = "Relu Tanh Sigmoid Affine LeakyRelu ThresholdedRelu ScaledTanh HardSigmoid Elu Softsign Softplus"
_PLACEMENTS = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
# The values that a text attribute may have, by its name, or by its operator and its name.
_CHOICES = {
    "activations": f"{_ACTIVATIONS} {_ACTIVATIONS.lower()}",
    "approximate": "none tanh",
    "auto_pad": "NOTSET VALID SAME_UPPER SAME_LOWER",
    "direction": "forward reverse bidirectional",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
    "reduction": "none add mul min max",
    "BitShift.direction": "LEFT RIGHT",
    "DepthToSpace.mode": "DCR CRD",
    "GridSample.mode": "nearest linear bilinear cubic bicubic",
    "Pad.mode": "constant reflect edge wrap",
    "Resize.coordinate_transformation_mode": f"{_PLACEMENTS} tf_half_pixel_for_nn",
    "Resize.mode": "nearest linear cubic",
    "RoiAlign.coordinate_transformation_mode": "half_pixel output_half_pixel",
    "RoiAlign.mode": "avg",
    "TensorScatter.mode": "linear circular",
    "Upsample.mode": "nearest linear",
}
# The operators of ONNX Runtime's own domain that have a function. The first two mean what ONNX's own do.
MICROSOFT = {
    *("QuantizeLinear", "DequantizeLinear", "Gelu", "QGemm", "QLinearAdd", "QLinearMul", "QLinearSigmoid"),
    *("QLinearLeakyRelu", "QLinearSoftmax", "QLinearConcat", "QLinearWhere", "QLinearAveragePool"),
    *("QLinearGlobalAveragePool", "DynamicQuantizeMatMul", "MatMulIntegerToFloat", "DynamicQuantizeLSTM"),
    *("FusedMatMul", "BiasGelu", "FastGelu", "QuickGelu", "SkipLayerNormalization", "MatMulNBits"),
}


def is_supported(domain: str, op: str) -> bool:
    if domain == "com.microsoft":
        return op in MICROSOFT
    return domain == "" and op[:1].isupper() and (op in EXPRESSIONS or op in onnx_library().names)


@cache
def parameters(op: str) -> tuple[Parameter, ...]:
    """Those of the operator's function. Inputs go by position, and attributes by name."""
    return signature(onnx_library(), op).parameters if op in onnx_library().definitions else ()


def takes(op: str, count: int) -> bool:
    """Whether the operator's function takes so many inputs."""
    inputs = [each for each in parameters(op) if not each.keyword_only]
    if op in EXPRESSIONS or any(each.kind == "tuple" for each in inputs):
        return count >= EXPRESSIONS.get(op, "").count("{")
    return sum(not each.has_default for each in inputs) <= count <= len(inputs)


def input_name(op: str, position: int) -> str:
    positional = [each.name for each in parameters(op) if not each.keyword_only]
    return positional[min(position, len(positional) - 1)] if positional else ""


def is_deciding(op: str, position: int) -> bool:
    return input_name(op, position) in DECIDING.get(op, "").split()


def update(node: Node, version: int) -> None:
    """Says in today's terms what an older version of the operator meant."""
    if node.op in ("Softmax", "LogSoftmax", "Hardmax") and version < 13:
        node.attributes = {"axis": 1, **node.attributes, "flattened": True}
    elif node.op == "Resize" and version < 11:
        node.op = "Upsample"
    elif node.op == "RoiAlign" and version < 16:
        node.attributes.setdefault("coordinate_transformation_mode", "output_half_pixel")
    elif node.op == "DFT" and version < 20:
        node.attributes.setdefault("axis", 1)
    elif node.op == "Scan" and version < 9:
        node.attributes["batched"] = True


def faults(node: Node) -> Iterator[str]:
    """What the node asks of a supported operator that is not supported."""
    names = {parameter.name for parameter in parameters(node.op)}
    for name, value in node.attributes.items():
        if name not in names | IGNORED:
            yield f"the attribute {name!r:.80} of {node.op}"
        elif name in names and not _is_choice(node.op, name, value):
            yield f"the attribute {name}={value!r:.80} of {node.op}"
    if node.op in _NOT_ON_F64 and node.inputs[0] and node.inputs[0].dtype is F64:
        yield f"the type double in {node.op}"


def _is_choice(op: str, name: str, value: Any) -> bool:
    if isinstance(value, tuple):
        return all(_is_choice(op, name, item) for item in value)
    if not isinstance(value, str):
        return True
    if name == "equation":
        return bool(re.fullmatch(r"([A-Za-z, ]|\.\.\.|->)*", value))
    return value in _CHOICES.get(f"{op}.{name}", _CHOICES.get(name, "")).split()
