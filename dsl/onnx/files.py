"""A model's file and its tensors, checked as they are read."""

import os
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from tdsl.dtypes import PLAIN_TYPES, storage
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.ir.types import DType

TYPES: dict[int, DType] = {
    onnx.helper.np_dtype_to_tensor_dtype(storage(t).numpy): storage(t) for t in PLAIN_TYPES.values()
}
_LEAST_SET_ASIDE = 1 << 14  # bytes
_NUMBER, _WITH_LENGTH = 0, 2  # two of protobuf's wire types


class Inconsistent(Exception):
    """The file is not a valid model."""


def type_name(code: int) -> str:
    codes = onnx.TensorProto.DataType
    return str(codes.Name(code)).lower() if code in codes.values() else str(code)


def parse(data: bytes, tensors: "Tensors") -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        _merge(model, memoryview(data), tensors)
    except (DecodeError, IndexError):
        raise Inconsistent("it is cut short, damaged, or some other kind of file") from None
    if not model.graph.output or not model.opset_import:
        raise Inconsistent("it has no outputs or names no opset, so it may have been cut short")
    _check_text(model)
    return model


def _merge(message: Message, data: memoryview, tensors: "Tensors") -> None:
    """As `MergeFromString`, which would copy all the weights. Long ones are set aside instead, where they lie."""
    merged = end = 0
    while end < len(data):
        start = end
        tag, end = _varint(data, start)
        if tag & 7 not in (_NUMBER, _WITH_LENGTH):
            break
        length, end = _varint(data, end)
        contents = data[end : end + length * (tag & 7 == _WITH_LENGTH)]
        end += len(contents)
        field: Any = message.DESCRIPTOR.fields_by_number.get(tag >> 3) if tag < 1 << 32 else None
        if field and len(contents) == length >= _LEAST_SET_ASIDE and (field.message_type or field.name == "raw_data"):
            message.MergeFromString(bytes(data[merged:start]))
            if field.message_type:
                held = getattr(message, field.name)
                _merge(held if isinstance(held, Message) else held.add(), contents, tensors)
            else:
                setattr(message, field.name, tensors.set_aside(contents))
            merged = end
    message.MergeFromString(bytes(data[merged:]))


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Protobuf's number at `start`, and where it ends."""
    number = 0
    for k in range(10):
        number |= (data[start + k] & 0x7F) << 7 * k
        if data[start + k] < 0x80:
            return number, start + k + 1
    raise DecodeError


def _check_text(message: Message) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for field, held in message.ListFields():
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING) and field.name != "doc_string":
            for item in [held] if isinstance(held, Message | str | bytes) else held:
                if isinstance(item, Message):
                    _check_text(item)
                elif isinstance(item, bytes):
                    raise Inconsistent(f"{item!r:.80} is not UTF-8 text")


class Tensors:
    """`digests` has that of each file of external weights, by its name in the model."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.digests: dict[str, str] = {}
        self._contents: dict[str, bytes] = {}
        self._set_aside: dict[bytes, memoryview] = {}

    def set_aside(self, raw_data: memoryview) -> bytes:
        """What a tensor holds in its place."""
        self._set_aside[token := os.urandom(16)] = raw_data
        return token

    def read(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        return self._dense(tensor) if isinstance(tensor, onnx.TensorProto) else self._sparse(tensor)

    def _dense(self, tensor: onnx.TensorProto) -> Array:
        shape, dtype = tuple(tensor.dims), TYPES[tensor.data_type].numpy
        try:
            if min(shape, default=0) < 0:
                raise ValueError
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                return np.frombuffer(self._external(tensor, prod(shape) * dtype.itemsize), dtype).reshape(shape)
            if raw_data := self._set_aside.get(tensor.raw_data):
                return np.frombuffer(raw_data, dtype).reshape(shape)
            return np.asarray(onnx.numpy_helper.to_array(tensor), dtype)
        except ValueError:
            raise Inconsistent(f"the data of {tensor.name!r:.80} does not fill its shape, {shape}") from None

    def _sparse(self, tensor: onnx.SparseTensorProto) -> Array:
        try:
            values, indices = self.read(tensor.values), self.read(tensor.indices)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            dense.flat[np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices] = values
        except (IndexError, KeyError, MemoryError, TypeError, ValueError):
            raise Inconsistent(f"the indices of {tensor.values.name!r:.80} do not suit its shape") from None
        return dense

    def _external(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        place = {entry.key: entry.value for entry in tensor.external_data}
        name, start = place.get("location", ""), int(place.get("offset", 0))
        if start < 0 or int(place.get("length", size)) != size:
            raise ValueError
        if name not in self._contents:
            self._contents[name] = self._file(name)
            self.digests[name] = sha256(self._contents[name]).hexdigest()
        return memoryview(self._contents[name])[start : start + size]

    def _file(self, name: str) -> bytes:
        folder = os.path.realpath(self.folder)
        path = os.path.realpath(os.path.join(folder, name))
        if os.path.isabs(name) or not path.startswith(os.path.join(folder, "")):
            hint = "keep them beside the model, as a file and not a link"
            raise Error(f"the model's external weights, {name!r:.200}, are outside its folder", hint=hint)
        try:
            if os.path.isfile(path):
                with open(path, "rb") as stream:
                    return stream.read()
        except OSError as error:
            raise Error(f"cannot read the model's external weights, {path!r:.200}: {error.strerror}") from None
        raise Error(f"the model's external weights, {path!r:.200}, are missing")
