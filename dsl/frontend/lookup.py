"""What a name stands for: a local, a definition of the file, something from Python, or the language's own."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tdsl.dtypes import storage
from tdsl.frontend import sequences  # noqa: F401  (it adds to the builtins)
from tdsl.frontend.builtins import BUILTINS
from tdsl.frontend.captured import Constant, Imported, Package, Record, Unusable
from tdsl.frontend.constants import constant
from tdsl.frontend.functions import Scope
from tdsl.frontend.graph import Graph
from tdsl.frontend.namespaces import Definition, Namespace, library, load_imported
from tdsl.frontend.numpy import assignment, functions, python
from tdsl.frontend.statics import like
from tdsl.frontend.suggestions import for_undefined
from tdsl.frontend.syntax import Node
from tdsl.frontend.values import Builtin, Value
from tdsl.frontend.weights import load
from tdsl.lowering.errors import Error

_UNFINISHED = object()


class Lookup:
    """Top-level definitions are evaluated when they are first named."""

    def __init__(self, graph: Graph, evaluate: Callable[[Node, Scope], Value]) -> None:
        self.graph, self.evaluate = graph, evaluate
        self.values: dict[Definition | tuple[Namespace, str], Value] = {}
        self.opened: dict[str, Value] = {}  # the files that `load` has read
        self.imports: dict[Imported, Definition] = {}

    def name(self, name: str, scope: Scope) -> Value:
        holder: Scope | None = scope
        while holder and name not in holder.names:
            holder = holder.parent
        value = holder.names[name] if holder else self._outer(name, scope)
        return assignment.current(self.graph, usable(name, value), name) if scope.follows_numpy else value

    def _outer(self, name: str, scope: Scope) -> Value:
        namespace = scope.definition.namespace
        if definition := namespace.definitions.get(name):
            return self.value_of(definition)
        if name in namespace.captured:
            return self.captured(name, scope)
        if scope.follows_numpy and name in (("int", "float") if scope.in_library else python.BUILTINS):
            return python.BUILTINS[name]
        return self.standard(name, scope)

    def standard(self, name: str, scope: Scope) -> Value:
        if not name.startswith("_") or scope.in_library:
            if name in BUILTINS:
                return BUILTINS[name]
            if name in library().definitions:
                return self.value_of(library().definitions[name])
        if name == "load":
            return Builtin(name, partial(load, self.opened, scope.definition))
        if name == "tdsl":
            return Package(name)
        standard = [other for other in (*BUILTINS, *library().definitions) if not other.startswith("_")]
        own = [*scope.visible(), *scope.definition.namespace.definitions, *scope.definition.namespace.captured]
        raise Error(f"{name:.100} is not defined", hint=for_undefined(name, standard, own))

    def member(self, package: Package, name: str, scope: Scope) -> Value:
        if package.path == "tdsl":
            return package if name in ("ops", "language") else self.standard(name, scope)
        if package.path == "math":
            return python.math_member(name)
        return functions.member(self.graph, package, name)

    def value_of(self, definition: Definition) -> Value:
        if definition not in self.values:
            self.values[definition] = _UNFINISHED
            scope, site = Scope(definition), self.graph.site
            self.evaluate(definition.node, scope)
            self.graph.site = site
            self.values[definition] = scope.names[definition.name]
        if self.values[definition] is _UNFINISHED:
            raise Error(f"{definition.name} is defined in terms of itself")
        return self.values[definition]

    def captured(self, name: str, scope: Scope) -> Value:
        key = (scope.definition.namespace, name)
        if key not in self.values:
            self.values[key] = self.restored(scope.definition.namespace.captured[name], name.rstrip("="), scope)
        return self.values[key]

    def restored(self, value: Value, name: str, scope: Scope) -> Value:
        """The language's value for something captured."""
        if isinstance(value, tuple):
            return like(value, tuple(usable(name, self.restored(item, name, scope)) for item in value))
        if isinstance(value, Constant):
            array = np.frombuffer(value.values, storage(value.dtype).numpy).reshape(value.shape)
            return constant(self.graph, array, value.dtype, name)
        if isinstance(value, Record):
            return Record({key: self.restored(item, name, scope) for key, item in value.members.items()})
        if isinstance(value, Imported):
            if value not in self.imports:
                self.imports[value] = load_imported(value)
            return self.value_of(self.imports[value])
        if isinstance(value, Package) and "." in value.path:
            outer, _, last = value.path.rpartition(".")
            return self.member(self.restored(Package(outer), name, scope), last, scope)
        return value


def usable(name: str, value: Value) -> Value:
    if isinstance(value, Unusable):
        raise Error(f"{name} {value.reason}", hint=value.hint)
    return value
