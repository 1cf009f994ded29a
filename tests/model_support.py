"""Small models written in ONNX's own text, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime

import tdsl


def model_of(text, opset=17, **weights):
    opsets = f'"" : {opset}, "com.microsoft" : 1, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> model {text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return model


def saved(model, folder, **options):
    onnx.save(model, path := folder / "model.onnx", **options)
    return path


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def reference(path, *inputs):
    """Without its optimizer, which would change what an int8 model means."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), inputs, strict=True)})


def check(path, *calls, target="interp", tolerance=1e-5):
    """Each call is a tuple of inputs. The tolerance is a share of the largest output."""
    main = tdsl.compile(path, target).main
    for inputs in calls:
        results = main(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        for actual, expected in zip(results, reference(path, *inputs), strict=True):
            error = tolerance * np.abs(expected.astype(float)).max(initial=0)
            np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=error, strict=True)
