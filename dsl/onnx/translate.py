"""A model's file as tdsl source and its weights."""

import os
import zipfile
from typing import Any, NamedTuple

import numpy as np

from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import Array


class Translation(NamedTuple):
    text: str
    weights: list[bytes | memoryview]  # the pieces of a .npz file, or none if the source needs none
    external: dict[str, str]  # the digest of each other file that was read, by its path from the model's folder


def translate(path: str, data: bytes, weights_file: str) -> Translation:
    """`data` is what the file at `path` holds. The source loads its weights from `weights_file`."""
    try:
        from tdsl.onnx import deciding, files, integers, reading, writing
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("onnx", "google"):
            raise
        raise Error(f"reading {path} needs the onnx package", hint="pip install onnx") from None
    tensors = files.Tensors(os.path.dirname(path))
    try:
        reader = reading.Reader(files.parse(data, tensors), tensors)
    except (files.Inconsistent, RecursionError) as error:
        raise Error(f"{path} is not a valid ONNX model: {error}") from None
    integers.use_integers(reader.graph)
    reader.graph.drop_unused()
    decisions = deciding.Decisions(reader.graph, reader.refuse)
    if reader.unsupported:
        lines = (f"\n  {what}{_places(names)}" for what, names in sorted(reader.unsupported.items()))
        raise Error(f"{path} uses what tdsl does not support:{''.join(lines)}")
    writer = writing.Writer(reader.graph, decisions.inputs, weights_file)
    return Translation(writer.text, _archive(writer.weights) if writer.weights else [], tensors.digests)


def _places(names: list[str]) -> str:
    return f", at {names[0]!r:.80}" + f" and {len(names) - 1} more" * (len(names) > 1) if names else ""


def _archive(arrays: dict[str, Array]) -> list[bytes | memoryview]:
    """As `numpy.savez` writes it, but with no copies, and no date, so that one model always gives the same bytes."""
    stream: Any = _Pieces()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(member, header)
                member.write(array.ravel().view(np.uint8).data)
    return list(stream.pieces)


class _Pieces:
    """A stream that keeps what it is given."""

    def __init__(self) -> None:
        self.pieces: list[bytes | memoryview] = []

    def write(self, piece: bytes | memoryview) -> int:
        self.pieces.append(piece)
        return len(piece)

    def flush(self) -> None:
        pass
