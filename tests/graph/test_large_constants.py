"""Weights wait in a file while a program compiles, and a model's are never copied whole."""

import os
import tempfile
import tracemalloc

import numpy as np
import onnx
import pytest
from model_support import model_of, normal, saved
from numpy.testing import assert_allclose, assert_array_equal

import tdsl
from tdsl.lowering.ir import values
from tdsl.lowering.ir.values import Values
from tdsl.onnx import files


@pytest.mark.parametrize("has_room", [True, False])
def test_values_come_back_and_are_equal_by_their_bytes(has_room, monkeypatch):
    monkeypatch.setattr(values, "_FULL_FILE", 1 << 20 if has_room else 0)
    monkeypatch.setattr(tempfile, "tempdir", None if has_room else os.devnull)
    arrays = [normal(length, 3).T for length in (0, 5, 11_001, 100_003, 1 << 16)]
    kept = list(map(Values, arrays))
    assert len({*kept, *(Values(array.tobytes()) for array in arrays)}) == len(arrays)
    for array, each in zip(arrays, kept):
        assert (len(each), bytes(each)) == (array.nbytes, array.tobytes())
        assert_array_equal(each.as_array(array.dtype), array.ravel())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_does_not_write_over_its_parents_values():
    inherited, own = Values(bytes([1]) * (1 << 18)), bytes([2]) * (1 << 18)
    waiting, telling = os.pipe()
    if not (child := os.fork()):
        os.read(waiting, 1)
        os._exit(set(bytes(inherited) + bytes(Values(bytes([3]) * (1 << 18)))) != {1, 3})
    later = Values(own)
    os.write(telling, b".")
    assert os.waitpid(child, 0)[1] == 0 and bytes(later) == own
    for end in (waiting, telling):
        os.close(end)


def test_compiling_a_model_holds_its_weights_once_and_then_not_at_all(tmp_path):
    def layers(count, width):
        weights = {f"w{k}": normal(width, width) / width**0.5 for k in range(count)}
        lines = "\n".join(f"x{k + 1} = Gemm<transB = 1>(x{k}, w{k})" for k in range(count))
        text = f"(float[8, {width}] x0) => (float[8, {width}] x{count}) {{ {lines} }}"
        return saved(model_of(text, **weights), tmp_path), list(weights.values())

    tdsl.compile(layers(1, 512)[0]).main(x := normal(8, 512))  # which imports the compiler
    path, weights = layers(24, 512)
    tracemalloc.start()
    try:
        result = (main := tdsl.compile(path).main)(x)
        left, peak = (size / path.stat().st_size for size in tracemalloc.get_traced_memory())
    finally:
        tracemalloc.stop()
    assert left < 0.3 and peak < 1.3
    assert_allclose(result, np.linalg.multi_dot([x, *(w.T for w in weights)]), atol=1e-4)
    assert_array_equal(main(x), result)


def test_a_damaged_file_is_parsed_as_protobuf_would(monkeypatch):
    monkeypatch.setattr(files, "_LEAST_SET_ASIDE", 12)
    monkeypatch.setattr(files.Tensors, "set_aside", lambda self, raw_data: bytes(raw_data))
    text = "(float[3] x) => (float[3] y) { c = Constant<value = float[3] {1, 2, 3}>()\n z = Mul(x, c)\n y = Add(z, w) }"
    data, random = model_of(text, w=normal(3)).SerializeToString(), np.random.default_rng(0)
    changed = (data[:k] + random.bytes(1) + data[k + 1 :] for k in range(len(data)) for _ in range(4))
    for each in (data, *changed, *(data[:k] for k in range(len(data)))):
        try:
            model = files.parse(each, files.Tensors(""))
        except files.Inconsistent:
            assert each != data
        else:
            assert model == onnx.ModelProto.FromString(each)
