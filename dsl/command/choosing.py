"""Which of a file's functions a command works on, and which of the inputs each of them gets."""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import NamedTuple

from tdsl.api.source_file import SourceFile
from tdsl.command.files import read_text
from tdsl.command.functions import DumpFunction, Function, SourceFunction
from tdsl.frontend import sources
from tdsl.frontend.interface import Signature
from tdsl.lowering.errors import Error
from tdsl.lowering.text.parser import is_dump


class Chosen(NamedTuple):
    functions: list[Function]
    generic: list[str]  # those of a whole file that were left out, because they need example inputs


def open_function(options: Namespace) -> Function:
    names = [options.function] if options.function else []
    return open_functions(options.file, names, options.inputs, whole_file=False).functions[0]


def open_functions(path: str, names: Sequence[str], words: Sequence[str], whole_file: bool = True) -> Chosen:
    """With no names, and no inputs but sizes, `whole_file` takes every function that needs no example inputs."""
    text = "" if path.endswith(".onnx") else read_text(path)
    if is_dump(text):
        function = DumpFunction(text, path, words)
        for name in names:
            _choose([function.signature.name], name, path)
        return _with_known_sizes(Chosen([function], []))
    file = SourceFile(sources.from_text(text, path, os.path.dirname(path)) if text else sources.from_path(path))
    if not file.recall():
        file.parse()
    public = [signature for name, signature in file.signatures.items() if not name.startswith("_")]
    typed = [signature.name for signature in public if not signature.needs_examples]
    parameters = {parameter.name for signature in public for parameter in signature.parameters}
    only_sizes = all("=" in word and _name_in(word) not in parameters for word in words)
    if whole_file and typed and only_sizes and not names:
        names, generic = typed, [signature.name for signature in public if signature.needs_examples]
    else:
        names, generic = [_choose(list(file.signatures), name, path) for name in dict.fromkeys(names or [""])], []
    signatures = [file.signatures[name] for name in names]
    functions: list[Function] = [SourceFunction(file, s.name, _words_for(s, signatures, words)) for s in signatures]
    return _with_known_sizes(Chosen(functions, generic))


def _choose(names: list[str], name: str, path: str) -> str:
    public = [each for each in names if not each.startswith("_")] or names
    if name in names or (not name and len(public) == 1):
        return name or public[0]
    if not names:
        raise Error(f"{path} defines no function")
    fault = f"has no function {name}" if name else "has several functions"
    raise Error(f"{path} {fault}", hint=f"choose with --function: {', '.join(public)}")


def _name_in(word: str) -> str:
    return word.partition("=")[0]


def _words_for(signature: Signature, everyone: Sequence[Signature], words: Sequence[str]) -> list[str]:
    """Leaves out those that name a parameter of the other functions only."""
    own = {parameter.name for parameter in signature.parameters}
    others = {parameter.name for each in everyone for parameter in each.parameters} - own
    return [word for word in words if "=" not in word or _name_in(word) not in others]


def _with_known_sizes(chosen: Chosen) -> Chosen:
    for name in chosen.functions[0].given_sizes:
        if not any(function.has_size(name) for function in chosen.functions):
            sizes = [size for function in chosen.functions for size in function.size_names]
            parameters = [parameter.name for each in chosen.functions for parameter in each.signature.parameters]
            known = ", ".join(dict.fromkeys([*parameters, *sizes]))
            raise Error(f"there is no parameter or size {name}", hint=f"there are {known}")
    return chosen
