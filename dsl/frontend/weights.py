"""`load`: a constant tensor from a file beside the source."""

import re
from contextlib import ExitStack
from hashlib import file_digest
from typing import Any

import numpy as np

from tdsl.dtypes import as_type, storage
from tdsl.frontend.constants import constant
from tdsl.frontend.graph import Graph
from tdsl.frontend.namespaces import Definition
from tdsl.frontend.sources import data_path
from tdsl.frontend.suggestions import suggest
from tdsl.frontend.values import Value
from tdsl.lowering.errors import Error


def load(opened: dict[str, Any], caller: Definition, graph: Graph, file: Value, name: Value = None) -> Value:
    """`opened` keeps each file for the next call."""
    import zipfile  # slow to import, and seldom needed
    import zlib

    if not isinstance(file, str) or not isinstance(name, str | None):
        raise Error('load takes the names of a file and of an array in it, as in load("weights.npz", "bias")')
    if (path := data_path(caller.source, file)) not in caller.namespace.files:
        raise Error(f"the name {file!r} must be written out in full, and end in .npz or .npy")
    try:
        if path not in opened:
            opened[path] = _open(path, caller.namespace.files[path])
        array = _pick(opened[path], path, name)
    except (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
        raise Error(f"cannot read {path}: it is damaged, or holds something other than arrays of numbers") from None
    try:
        dtype = storage(as_type(array.dtype.newbyteorder("=")))
    except Error as error:
        raise Error(f"in {path}: {error.message}", hint=error.hint) from None
    wish = re.sub(r"\W", "_", name or "")
    return constant(graph, array.astype(dtype.numpy, copy=False), name=wish if wish.isidentifier() else "constant")


def _open(path: str, digest: str) -> Any:
    """The very file that the cache's key was made from. An archive stays open, and is read an array at a time."""
    with ExitStack() as closing:
        try:
            stream = closing.enter_context(open(path, "rb"))
        except OSError as error:
            raise Error(f"cannot read {path}: {error.strerror}") from None
        if file_digest(stream, "sha256").hexdigest() != digest:
            raise Error(f"{path} has changed since it was compiled", hint="call tdsl.compile() again")
        stream.seek(0)
        if not stream.peek().startswith(b"PK"):
            return np.load(stream, allow_pickle=False)
        archive = np.lib.npyio.NpzFile(stream, own_fid=True, allow_pickle=False)
        closing.pop_all()
        return archive


def _pick(held: Any, path: str, name: str | None) -> Any:
    if isinstance(held, np.ndarray) != (name is None):
        raise Error(f"load takes the name of an array for a .npz file, and none for a .npy file ({path})")
    if name is not None and name not in held.files:
        hint = suggest(name, held.files) or f"it holds {', '.join(held.files):.200}"
        raise Error(f"{path} has no array named {name!r}", hint=hint)
    if not isinstance(array := held if name is None else held[name], np.ndarray):
        raise ValueError(name)
    return array
