"""A model under each runtime. As a program, it reports what a first answer costs a new process.

python benchmarks/model_runners.py {tdsl,onnxruntime} MODEL.onnx
"""

import json
import re
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from model_inputs import INPUTS, Inputs

Run = Callable[[], Sequence[np.ndarray]]
WARM_CALLS = 3  # after which a runtime's arenas have stopped growing


def in_tdsl(path: Path, threads: int, inputs: Inputs) -> Run:
    import tdsl

    main = tdsl.compile(path, threads=threads).main
    return lambda: results if isinstance(results := main(*inputs), tuple) else (results,)


def in_onnxruntime(path: Path, threads: int, inputs: Inputs) -> Run:
    """With every optimization, and told the sizes, which lets it fold the arithmetic on shapes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    for name, size in named_sizes(path.stem, inputs).items():
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feeds = {port.name: array for port, array in zip(session.get_inputs(), inputs)}
    return lambda: session.run(None, feeds)


def named_sizes(model: str, inputs: Inputs) -> dict[str, int]:
    return dict(zip(("batch_size", "sequence_length"), inputs[0].shape)) if model.startswith("minilm") else {}


RUNNERS = {"tdsl": in_tdsl, "onnxruntime": in_onnxruntime}


def with_batch(model: Any, batch: int) -> Any:
    del model.graph.value_info[:]
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = batch
    return model


def in_torch(model: Any, device: str) -> Callable[[Any], Any]:
    """A ResNet's graph as eager calls, with its batch norms folded as they are in the file."""
    import torch
    from onnx import helper, numpy_helper
    from torch.nn import functional

    calls = {
        "Conv": lambda a, *xs: functional.conv2d(*xs, stride=a["strides"], padding=a["pads"][:2]),
        "MaxPool": lambda a, x: functional.max_pool2d(x, a["kernel_shape"], a["strides"], a["pads"][:2]),
        "GlobalAveragePool": lambda a, x: functional.adaptive_avg_pool2d(x, 1),
        "Flatten": lambda a, x: x.flatten(1),
        "Gemm": lambda a, x, w, bias: functional.linear(x, w if a.get("transB") else w.T, bias),
        "Relu": lambda a, x: x.relu_(),
        "Add": lambda a, x, y: x + y,
    }
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    stored |= {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    weights = {name: torch.tensor(numpy_helper.to_array(tensor), device=device) for name, tensor in stored.items()}
    nodes = [node for node in model.graph.node if node.op_type != "Constant"]
    attributes = [{each.name: helper.get_attribute_value(each) for each in node.attribute} for node in nodes]

    @torch.inference_mode()
    def run(images: Any) -> Any:
        values = {**weights, model.graph.input[0].name: images}
        for node, own in zip(nodes, attributes):
            values[node.output[0]] = calls[node.op_type](own, *(values[name] for name in node.input))
        return values[model.graph.output[0].name]

    return run


def main(runner: str, path: Path) -> None:
    inputs, start = INPUTS[path.stem](), time.perf_counter()
    run = RUNNERS[runner](path, 1, inputs)
    run()
    seconds = time.perf_counter() - start
    for _ in range(WARM_CALLS):
        run()
    # getrusage would count the parent's memory at the fork.
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps({"seconds": seconds, "megabytes": int(kilobytes) / 1024}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
