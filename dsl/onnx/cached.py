"""A model's source, translated once and then kept in the cache with its weights. A later process needs no onnx."""

import gc
import os

from tdsl.backends import cache
from tdsl.lowering.errors import Error

_WORTH_COLLECTING = 1 << 22  # bytes. A collection walks the whole heap of the process.


def source_text(path: str) -> str:
    """It loads its weights from the cache's folder."""
    if not (digest := _digest(path)):
        read_model(path)  # which says why
    if entry := cache.get(_key(digest)):
        weights_file, external = entry.notes
        is_current = all(_digest(os.path.join(os.path.dirname(path), name)) == external[name] for name in external)
        if is_current and (not weights_file or cache.touch(os.path.join(cache.folder(), weights_file))):
            return entry.artifact.decode()
    text = _translated(path)
    if os.path.getsize(path) >= _WORTH_COLLECTING:
        gc.collect()  # the graph has cycles, and holds the model's whole file
    return text


def read_model(path: str) -> bytes:
    try:
        with open(path, "rb") as stream:
            return stream.read()
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _translated(path: str) -> str:
    from hashlib import sha256

    from tdsl.onnx.translate import translate

    data = read_model(path)
    text, weights, external = translate(path, data, "weights.npz")
    weights_file = f"{cache.key([sha256(piece).digest() for piece in weights])}.npz" if weights else ""
    if weights:
        cache.write_file(weights_file, weights)
        text = text.replace('"weights.npz"', f'"{weights_file}"')
    cache.put(_key(sha256(data).hexdigest()), text.encode(), (weights_file, external))
    return text


def _key(digest: str) -> str:
    return cache.key("model", cache.installation(), digest)


def _digest(path: str) -> str:
    try:
        return cache.file_digest(path)
    except (OSError, ValueError):
        return ""
