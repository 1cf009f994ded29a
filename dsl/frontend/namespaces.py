"""Source files as tables of definitions: a user's file with its imports, and the standard library."""

from __future__ import annotations

import os
import pickle
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

from lark import Token

from tdsl import stdlib
from tdsl.backends import cache as disk
from tdsl.frontend import limits, sources
from tdsl.frontend.captured import Imported
from tdsl.frontend.interface import Source
from tdsl.frontend.parser import parse
from tdsl.frontend.suggestions import suggest
from tdsl.frontend.syntax import Node, pack, span, subtrees
from tdsl.lowering.errors import Error

_HEAD = re.compile(r"^(?:def (?P<function>\w+)|(?P<constant>\w+) = )", re.MULTILINE)
ONNX_MODULE = "onnx_operators"  # which any file can import from


@dataclass(eq=False, repr=False)
class Definition:
    """A top-level `def` or assignment."""

    namespace: Namespace
    source: Source
    name: str
    is_function: bool
    tree: Node | slice  # or where its text lies, in a library

    @cached_property
    def node(self) -> Node:
        """A library's definitions are parsed as they are needed, once for each installation."""
        if isinstance(self.tree, Node):
            return self.tree
        key = disk.key(self.source.file, self.name, disk.installation())
        if not (entry := disk.get(key)):
            text = self.source.text
            (node,) = parse(Source("\n" * text.count("\n", 0, self.tree.start) + text[self.tree], self.source.file, ""))
            entry = disk.put(key, b"", pack(node))
        return cast(Node, pickle.loads(entry.notes))


@dataclass(eq=False, repr=False)
class Namespace:
    """What the top level of a source names. `files` has the text of each import, by path."""

    is_library: bool = False
    follows_numpy: bool = False  # it is Python, or imports NumPy
    captured: dict[str, Any] = field(default_factory=dict)
    definitions: dict[str, Definition] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The public functions that it defines itself."""
        functions = (name for name, each in self.definitions.items() if each.is_function and each.namespace is self)
        return [name for name in functions if not (self.is_library and name.startswith("_"))]

    def function(self, name: str) -> Definition:
        if name not in self.names:
            raise Error(f"there is no function named {name!r}", hint=suggest(name, self.names))
        return self.definitions[name]


@cache
def library() -> Namespace:
    return _installed(Path(stdlib.__file__).parent, follows_numpy=False)


@cache
def numpy_library() -> Namespace:
    return _installed(Path(__file__).with_name("numpy"), follows_numpy=True)


@cache
def onnx_library() -> Namespace:
    return _installed(Path(__file__).parents[1] / "onnx" / "operators", follows_numpy=False)


def _installed(folder: Path, follows_numpy: bool) -> Namespace:
    namespace = Namespace(is_library=True, follows_numpy=follows_numpy)
    for path in sorted(folder.glob("*.tdsl")):
        source = Source(path.read_text("utf-8"), f"{folder.name}/{path.name}", "/")
        heads = list(_HEAD.finditer(source.text, source.text.index('"""', 3)))  # past the file's docstring
        for head, stop in zip(heads, [*(each.start() for each in heads[1:]), None]):
            name, is_function = head["function"] or head["constant"], bool(head["function"])
            namespace.definitions[name] = Definition(namespace, source, name, is_function, slice(head.start(), stop))
    return namespace


def load(source: Source) -> Namespace:
    return _load(source, [os.path.realpath(source.file)], {})


def load_imported(imported: Imported) -> Definition:
    namespace = load(imported.source)
    for path, text in imported.files.items():
        if namespace.files.get(path) != text:
            raise Error(f"{path} has changed since {imported.name} was compiled", hint="call tdsl.compile() again")
    return namespace.definitions[imported.name]


def _load(source: Source, importers: list[str], loaded: dict[str, Namespace]) -> Namespace:
    namespace = Namespace(follows_numpy=source.captured is not None, captured=dict(source.captured or ()))
    namespace.files |= sources.data_files(source)
    for node in parse(source):
        for token, definition in _definitions(node, namespace, source, importers, loaded):
            if namespace.definitions.setdefault(token.value, definition) is not definition:
                raise Error(f"{token.value} is defined twice", span(source, token))
    return namespace


def _definitions(
    node: Node, namespace: Namespace, source: Source, importers: list[str], loaded: dict[str, Namespace]
) -> Iterator[tuple[Token, Definition]]:
    if node.data == "function":
        _check_parameters(node.children[2], source)
        yield node.children[1], Definition(namespace, source, node.children[1].value, True, node)
    elif node.data in ("assign", "declare"):
        for token in _assigned(node.children[: -1 if node.data == "assign" else 1], source):
            yield token, Definition(namespace, source, token.value, False, node)
    elif node.data == "use":
        name, alias = node.children[1].children
        check_package(name, source)
        namespace.follows_numpy |= name.value == "numpy"
        yield alias or name, Definition(namespace, source, (alias or name).value, False, node)
    elif node.data == "import":
        other = _import(node.children[0], namespace, source, importers, loaded)
        for name, alias in (entry.children for entry in subtrees(node)):
            if name.value not in other.definitions or (other.is_library and name.value not in other.names):
                hint = suggest(name.value, other.definitions)
                raise Error(f"{node.children[0]}.tdsl does not define {name}", span(source, name), hint)
            yield alias or name, other.definitions[name.value]
    elif node.data != "discard" or node.children[0].data != "string":
        raise Error("the top level takes only functions, constants and imports", span(source, node))


def check_package(name: Token, source: Source) -> None:
    if name.value not in ("numpy", "math", "tdsl"):
        hint = f"for a .tdsl file beside this one, write `from {name} import f`"
        raise Error("only numpy, math and tdsl can be imported whole", span(source, name), hint)


def _assigned(targets: Iterable[Node], source: Source) -> Iterator[Token]:
    for target in targets:
        if target.data == "name":
            yield target.children[0]
        elif target.data in ("tuple", "starred"):
            yield from _assigned(subtrees(target), source)
        else:
            raise Error("only names can be assigned to", span(source, target))


def _check_parameters(parameters: Node, source: Source) -> None:
    seen = set()
    for parameter in parameters.children:
        if name := parameter.children[parameter.data == "rest"]:
            if name.value == "out":
                raise Error("`out` is reserved for the array that a call writes to", span(source, name), "rename it")
            if name.value in seen:
                raise Error(f"there are two parameters named {name}", span(source, name))
            seen.add(name.value)


def _import(
    name: Token, namespace: Namespace, source: Source, importers: list[str], loaded: dict[str, Namespace]
) -> Namespace:
    file = os.path.join(source.folder, f"{name}.tdsl")
    if not os.path.exists(file):
        if name == ONNX_MODULE:
            return onnx_library()
        file = model if os.path.exists(model := os.path.join(source.folder, f"{name}.onnx")) else file
    identity = os.path.realpath(file)
    try:
        if identity in importers:
            cycle = [*importers[importers.index(identity) :], identity]
            raise Error(f"import cycle: {' -> '.join(map(os.path.basename, cycle))}")
        if identity not in loaded:
            limits.check(len(importers), limits.IMPORT_DEPTH, "the depth of imports")
            imported = sources.from_path(file)
            loaded[identity] = _load(imported, [*importers, identity], loaded)
            loaded[identity].files[file] = imported.text
    except Error as error:
        raise Error(error.message, error.at or span(source, name), error.hint) from None
    namespace.files |= loaded[identity].files
    return loaded[identity]
