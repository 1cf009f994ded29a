"""ResNet-18 as an ONNX file. Its publisher gives only the weights, so the graph is put together here."""

import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file


def save_resnet18(path):
    weights, nodes = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")), []

    def node(op, name, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def layer(x, conv, norm, stride=1):
        margin = weights[f"{conv}.weight"].shape[-1] // 2
        x = node("Conv", conv, x, f"{conv}.weight", strides=[stride] * 2, pads=[margin] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return node("BatchNormalization", norm, x, *statistics)

    x = node("Relu", "relu", layer("image", "conv1", "bn1", 2))
    x = node("MaxPool", "pool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{k}" for stage in range(1, 5) for k in range(2)):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = node("Relu", f"{block}.relu", layer(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1))
        y = layer(y, f"{block}.conv2", f"{block}.bn2")
        if shrinks:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = node("Relu", block, node("Add", f"{block}.sum", x, y))
    x = node("Flatten", "features", node("GlobalAveragePool", "average", x))
    node("Gemm", "logits", x, "fc.weight", "fc.bias", transB=1)

    image = helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, (1, 3, 224, 224))
    logits = helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, (1, 1000))
    constants = [numpy_helper.from_array(weights[name], name) for name in sorted(weights) if "num_batches" not in name]
    graph = helper.make_graph(nodes, "resnet18", [image], [logits], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
