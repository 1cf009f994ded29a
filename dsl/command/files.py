"""Arrays and text to and from files."""

import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tdsl.lowering.errors import Error
from tdsl.lowering.ir.ops import Array
from tdsl.lowering.text.parser import MAX_CHARACTERS

IMAGE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
SUFFIXES = (".npy", *IMAGE_FORMATS)
_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_PNG_BIT_DEPTH = 24  # its place in the file


def suffix_of(path: str) -> str:
    if (suffix := Path(path).suffix.lower()) not in SUFFIXES:
        raise Error(f"{path} is not a {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file")
    return suffix


def _pillow() -> Any:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError:
        raise Error("PNG and JPEG files need Pillow", hint="pip install pillow") from None
    return PIL


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8") as file:
            return file.read(MAX_CHARACTERS + 1)
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or 'it is not UTF-8 text'}") from None


def load_array(path: str, channels: int | None, wants_16_bits: bool) -> Array:
    """An image is turned upright, and converted if the parameter states its number of channels."""
    try:
        if suffix_of(path) != ".npy":
            return _load_image(path, channels, wants_16_bits)
        with open(path, "rb") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    except Error:
        raise
    except Exception as error:  # decoders raise many kinds on a damaged file
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _load_image(path: str, channels: int | None, wants_16_bits: bool) -> Array:
    pillow = _pillow()
    with pillow.Image.open(path, formats=("PNG", "JPEG")) as stored:
        image = pillow.ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)
    if stored.format == "PNG" and Path(path).read_bytes()[_PNG_BIT_DEPTH] == 16:
        fault = f"{path} has 16 bits in each of several channels, and Pillow reads only the top 8"
        if wants_16_bits:
            raise Error(fault, hint="save the pixels as a .npy file")
        print(f"note: {fault}", file=sys.stderr)
    if image.mode not in _MODES.values():
        image = image.convert("L" if image.mode == "1" else "RGBA" if image.has_transparency_data else "RGB")
    if (mode := _MODES.get(channels or 0, image.mode)) != image.mode:
        print(f"note: {path} is read as {mode}, not {image.mode}, to suit the function", file=sys.stderr)
    return np.asarray(image.convert(mode))


def encode_array(array: Array, path: str) -> bytes:
    suffix, stream = suffix_of(path), io.BytesIO()
    if suffix == ".npy":
        np.save(stream, array)
        return stream.getvalue()
    kind = IMAGE_FORMATS[suffix]
    pixels = array[..., 0] if array.shape[2:] == (1,) else array
    grey, colour = (("uint8", "uint16", "bool"), (2, 3, 4)) if kind == "PNG" else (("uint8",), (3,))
    is_colour = pixels.ndim == 3 and pixels.dtype == np.uint8 and pixels.shape[2] in colour
    if not (pixels.size and (is_colour or (pixels.ndim == 2 and pixels.dtype.name in grey))):
        hint = "write a .npy file, or return u8[H, W] or u8[H, W, 3]"
        raise Error(f"{path}: {kind} cannot hold {array.dtype} of shape {array.shape}", hint=hint)
    try:
        _pillow().Image.fromarray(pixels).save(stream, kind, quality=95)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {error}") from None
    return stream.getvalue()


def write_files(contents: Mapping[str, bytes]) -> None:
    """Each is written beside its place first, so a failure leaves the files that were there."""
    drafts: dict[Path, Path] = {}
    try:
        for name, data in contents.items():
            path = Path(name)
            if path.exists() and not path.is_file():  # a pipe, or /dev/stdout
                path.write_bytes(data)
                continue
            path = path.resolve()
            path.parent.mkdir(parents=True, exist_ok=True)
            drafts[path] = path.with_name(f".tdsl-{os.getpid()}-{len(drafts)}")
            drafts[path].write_bytes(data)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise Error(f"cannot write {name}: {error.strerror}") from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
