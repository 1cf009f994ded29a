"""`tdsl import`: an ONNX model as tdsl source, with its weights beside it."""

import tempfile
from argparse import Namespace
from pathlib import Path

import tdsl
from tdsl.command.files import write_files
from tdsl.frontend import sources
from tdsl.lowering.errors import Error
from tdsl.onnx.cached import read_model
from tdsl.onnx.translate import translate


def import_model(options: Namespace) -> None:
    source = Path(options.output or Path(options.file).with_suffix(".tdsl").name)
    if source.suffix != ".tdsl" or set(source.name) & set("'\"\\\n"):
        raise Error(f"{source} must end in .tdsl, and have no quotes or backslashes in its name")
    archive = source.with_suffix(".npz")
    text, pieces, _ = translate(options.file, read_model(options.file), archive.name)
    weights = b"".join(pieces)
    del pieces  # they hold the model's whole file
    with tempfile.TemporaryDirectory() as folder:  # shapes that disagree show here, before anything is written
        Path(folder, archive.name).write_bytes(weights)
        tdsl.Module(sources.from_text(text, str(source), folder), "interp", None)
    contents = {str(source): text.encode()} | ({str(archive): weights} if weights else {})
    write_files(contents)
    print(*contents, sep="\n")
