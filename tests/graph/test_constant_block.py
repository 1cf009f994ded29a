"""Constants that lowering makes: worked out once, kept in one aligned block, and mapped by later processes."""

import os
from pathlib import Path

import numpy as np
import pytest
from export_support import BAD_ARGUMENT, HOST, Library, export, saved
from numpy.testing import assert_array_equal

import tdsl
from tdsl.backends import cache

SOURCE = """
@schedule(store=["packed"])
def f(x: s32[N, 7]):
    w = load("w.npy")
    packed = compute((5, 7), lambda k, c: w[c, 4 - k])
    return x[:, None, :] * packed + array([3, 1, 4, 1, 5, 9, 2], s32)
"""
W = np.random.default_rng(0).integers(-99, 99, (7, 5), np.int32)
X = np.arange(21, dtype=np.int32).reshape(3, 7)
EXPECTED = X[:, None, :] * W.T[::-1] + [3, 1, 4, 1, 5, 9, 2]


@pytest.fixture
def source(tmp_path):
    np.save(tmp_path / "w.npy", W)
    return saved(tmp_path, SOURCE)


def test_a_stored_stage_of_constants_replaces_what_it_reads(source, target):
    f = tdsl.compile(source, target=target).f
    assert_array_equal(f(X), EXPECTED)
    if target != "interp":
        kernel = f._lowered(X).kernel
        assert sorted(each.array.shape for each in kernel.constants) == [(5, 7), (7,)]
        assert [stage.name for stage in f._lowered(X).plan.stages] == ["result"]


def test_exported_code_holds_it(source, tmp_path):
    out = np.empty(EXPECTED.shape, np.int32)
    assert Library(export(source, HOST, tmp_path), ["gcc"]).call("f", X, out) == 0
    assert_array_equal(out, EXPECTED)


def test_weights_beside_the_code_must_be_its_own(source, tmp_path):
    library, out = (
        Library(export(source, HOST, tmp_path, "--weights", "beside"), ["gcc"]),
        np.empty(EXPECTED.shape, np.int32),
    )
    file = np.fromfile(tmp_path / "my-kernels.weights", np.uint8)
    memory = np.empty(len(file) + 64, np.uint8)
    weights = memory[-memory.ctypes.data % 64 :][: len(file)]

    def give(data):
        return library.lib.my_kernels_set_weights(library.ffi.from_buffer(data), len(data))

    weights[:] = file[::-1]
    assert (give(weights), give(weights[:-1]), library.call("f", X, out)) == (BAD_ARGUMENT,) * 3
    weights[:] = file
    assert (give(weights), library.call("f", X, out)) == (0, 0)
    assert_array_equal(out, EXPECTED)


def test_a_large_file_is_hashed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    (path := tmp_path / "large.npy").write_bytes(bytes(1 << 20))
    monkeypatch.setattr(cache, "_SETTLING", -60)
    digest = cache.file_digest(str(path))
    with monkeypatch.context() as patch:
        patch.delattr("hashlib.file_digest")
        assert cache.file_digest(str(path)) == digest
    path.write_bytes(b"\1" * (1 << 20))
    os.utime(path, (0, 0))
    assert cache.file_digest(str(path)) != digest


@pytest.mark.parametrize("size", [64, 1 << 20])
def test_an_entrys_data_is_aligned_and_checked(size, tmp_path, monkeypatch):
    monkeypatch.setenv("TDSL_CACHE_DIR", str(tmp_path / "cache"))
    values = np.random.default_rng(1).bytes(size)
    cache.put("entry", b"code", data=lambda: [values[:10], values[10:]])
    data = cache.get("entry").data
    assert data.tobytes() == values and data.ctypes.data % 64 == 0
    del data
    [file] = Path(cache.folder()).glob("*.data")
    file.write_bytes(values[:-8] + bytes(8))
    assert cache.get("entry") is None
    file.unlink()
    assert cache.get("entry") is None
