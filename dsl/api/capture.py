"""A Python function as a `Source`: its text, and a copy of what it names in its file or its enclosing function."""

import ast
import dis
import enum
import inspect
import math
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tdsl.api.arguments import MAX_NESTING, Quantized, as_numpy
from tdsl.api.kernel import Kernel
from tdsl.api.operators import Operator
from tdsl.dtypes import PLAIN_TYPES, QUANTIZED_TYPES, QuantizedType, as_type
from tdsl.frontend import sources
from tdsl.frontend.captured import Constant, Imported, Package, Record, Unusable
from tdsl.frontend.interface import ListValue, Source
from tdsl.lowering.errors import Error
from tdsl.lowering.ir.types import DType

# All that a kernel could name in release 0.1, when it saw nothing of its file.
# One that names no more than this keeps the meaning that it had.
_FIRST_NAMES = """
    abs abs_diff activation add all any arange argmax argmin average_pool batch_norm batch_to_space bitcast
    bitwise_and bitwise_not bitwise_or bitwise_xor bool cast ceil channel_shuffle clamp compute concatenate cos
    depth_to_space depthwise_conv dequantize div dtype enumerate equal erf exp f16 f32 f64 fill_border flatten float
    floor fma full gather greater greater_equal halving_add halving_sub int kernel l2_normalize l2_pool left_shift
    len less less_equal log log_softmax logical_and logical_not logical_or logical_xor max max_pool
    mean_stddev_normalize min mul mul_high neg not_equal pad pow prelu qasymm16 qasymm8 qasymm8_signed qsymm16
    qsymm8 quantize range reduce_max reduce_mean reduce_min reduce_prod reduce_sum reduce_sum_square reshape resize
    reverse reversed right_shift round rounding_doubling_mul_high rounding_halving_add rounding_shift_right rsqrt
    s16 s32 s64 s8 saturating_shift_left schedule select separable_conv sigmoid sin softmax sorted space_to_batch
    space_to_depth split sqrt squared_diff stack str sub sum tanh tdsl tile transpose trunc tuple u16 u32 u64 u8
    unstack widening_add widening_mul widening_sub zip
    shape ndim name bits is_float is_integer is_signed is_quantized storage scale offset index ops
"""
_NUMPY_PACKAGES = ("numpy", "numpy.fft", "numpy.linalg", "numpy.lib.stride_tricks")

Attributes = dict[str, "Attributes"]  # the chains of attributes that follow a name

_open: list[FunctionType] = []  # the functions that are being captured, under the lock of compiling


class PythonFunction:
    """`around` holds the enclosing function's names, which Python does not keep for annotations and decorators."""

    def __init__(self, function: FunctionType, around: Mapping[str, Any] | None = None) -> None:
        self.function = function = inspect.unwrap(function)
        self.text = sources.from_function(function)
        try:
            tree = ast.parse(f"if 1:\n{self.text.text}" if self.text.text[0].isspace() else self.text.text)
        except SyntaxError:
            tree = ast.parse("")  # a lambda's line need not be a whole statement
        definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        if not definitions or definitions[0].name != function.__code__.co_name:
            raise Error(f"{function.__name__} must be written with `def`")
        self.definition = definitions[0]
        self.warned: dict[Any, Any] = {}
        self.name, code = self.definition.name, function.__code__
        heading = list(_heading(self.definition))
        self.nodes = [node for root in (*heading, *self.definition.body) for node in ast.walk(root)]
        sizes = {size for root in heading for size in _size_names(root)}
        outer = {name for root in heading for name in _names_in(root)}
        outer -= {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
        self.names = sorted({*_global_names(code), *code.co_freevars, *outer} - sizes - {self.name})
        self.around = {name: value for name, value in (around or {}).items() if name in outer}

    @property
    def is_self_contained(self) -> bool:
        """Whether it names only what the first release had."""
        attributes = (node.attr for node in self.nodes if isinstance(node, ast.Attribute))
        in_defaults = (name for node in self._written_defaults().values() for name in _names_in(node))
        return set(_FIRST_NAMES.split()).issuperset([*self.names, *attributes, *in_defaults])

    @property
    def stands_alone(self) -> bool:
        """Whether it can be checked before the rest of its file has run."""
        return self.is_self_contained and not any(isinstance(value, Kernel) for value in self._values().values())

    def _values(self) -> dict[str, Any]:
        cells = zip(self.function.__code__.co_freevars, self.function.__closure__ or ())
        visible = {**self.function.__globals__, **self.around, **dict(_filled(cells))}
        return {name: visible[name] for name in self.names if name in visible}

    def source(self, is_kernel: bool = True) -> Source:
        """With the names as they are now."""
        values = self._values()
        defaults = self._defaults()
        if is_kernel and self.is_self_contained:
            values = {name: value for name, value in values.items() if self._hides_the_library(name, value)}
            defaults = {}
        attributes = _attributes(self.nodes)
        _open.append(self.function)
        try:
            captured = [(name, capture(value, attributes.get(name, {}))) for name, value in values.items()]
            captured += [(f"{name}=", capture(value, {})) for name, value in defaults.items()]
        finally:
            _open.pop()
        return self.text._replace(captured=tuple(captured))

    def _written_defaults(self) -> dict[str, ast.expr]:
        arguments = self.definition.args
        positional = zip(arguments.args[::-1], arguments.defaults[::-1])
        pairs = [*positional, *zip(arguments.kwonlyargs, arguments.kw_defaults)]
        return {parameter.arg: node for parameter, node in pairs if node}

    def _defaults(self) -> dict[str, Any]:
        """Those that name something, as Python evaluated them at the `def`."""
        parameters = inspect.signature(self.function).parameters
        return {name: parameters[name].default for name, node in self._written_defaults().items() if _names_in(node)}

    def _hides_the_library(self, name: str, value: Any) -> bool:
        if _is_users_function(value):
            message = f"in the kernel {self.name}, {name} is tdsl's own and not your function of that name"
            advice = f"make yours a @tdsl.kernel, or write tdsl.ops.{name}"
            place = self.text.file, self.text.first_line
            warnings.warn_explicit(f"{message}: {advice}", UserWarning, *place, registry=self.warned)
        is_called = any(isinstance(node, ast.Call) and getattr(node.func, "id", "") == name for node in self.nodes)
        return isinstance(value, Kernel) or not (is_called or callable(value) or name in PLAIN_TYPES)


def _heading(definition: ast.FunctionDef) -> Iterator[ast.expr]:
    """The annotations, without their quotes, and the arguments of schedules."""
    parameters = (*definition.args.args, *definition.args.kwonlyargs)
    for annotation in filter(None, (*(each.annotation for each in parameters), definition.returns)):
        if not (isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)):
            yield annotation
            continue
        try:
            yield ast.parse(annotation.value.strip(), mode="eval").body
        except (SyntaxError, ValueError):
            continue  # the front end says what is wrong with it
    for decorator in definition.decorator_list:
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("schedule"):
            yield from (keyword.value for keyword in decorator.keywords)


def _names_in(root: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(root) if isinstance(node, ast.Name)]


def _size_names(annotation: ast.expr) -> Iterator[str]:
    """A name that stands alone in a shape is a size, whatever the file calls so."""
    if isinstance(annotation, ast.Subscript):
        keys = annotation.slice.elts if isinstance(annotation.slice, ast.Tuple) else [annotation.slice]
        yield from (key.id for key in keys if isinstance(key, ast.Name))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _filled(cells: Any) -> Iterator[tuple[str, Any]]:
    for name, cell in cells:
        try:
            yield name, cell.cell_contents
        except ValueError:
            continue  # the enclosing function has not given it a value yet


def _attributes(nodes: list[ast.AST]) -> Attributes:
    found: Attributes = {}

    def chain(node: ast.AST) -> Attributes:
        if isinstance(node, ast.Attribute):
            return chain(node.value).setdefault(node.attr, {})
        return found.setdefault(node.id, {}) if isinstance(node, ast.Name) else {}

    for node in nodes:
        chain(node)
    return found


def capture(value: Any, attributes: Attributes, depth: int = 0) -> Any:
    """A value in the terms of `frontend.captured`. Of an object, only these attributes are taken."""
    try:
        return _capture(value, attributes, depth)
    except Error as error:
        if error.at:
            raise
        return Unusable(f"cannot be used in a kernel: {error.message}", error.hint)


def _capture(value: Any, attributes: Attributes, depth: int) -> Any:
    if depth > 2 * MAX_NESTING:
        raise Error("it is nested too deeply")
    if isinstance(value, enum.Enum):
        return Record({"value": capture(value.value, {})}) if "value" in attributes else capture(value.value, {})
    if isinstance(value, Quantized):
        return Constant(as_numpy(value.array, "it"), value.dtype)
    if not isinstance(value, str | type) and (isinstance(value, np.generic) or hasattr(type(value), "__dlpack__")):
        return Constant(np.asarray(value) if isinstance(value, np.generic) else as_numpy(value, "it"))
    if isinstance(value, int | float | str):
        return value.item() if isinstance(value, np.str_) else value
    if value is None or value is ... or isinstance(value, DType | QuantizedType):
        return value
    if path := _package_path(value):
        return Package(path)
    if isinstance(value, np.dtype):
        return as_type(value)
    if isinstance(value, Kernel | FunctionType):
        return _imported(value)
    if isinstance(value, Mapping):
        return Record({k: capture(x, {}, depth + 1) for k, x in value.items() if type(k) in (str, int)})
    if isinstance(value, tuple | list | range) and not attributes.keys() - {"index"}:
        return (tuple if isinstance(value, tuple) else ListValue)(capture(item, {}, depth + 1) for item in value)
    if isinstance(value, slice) and all(type(x) in (int, type(None)) for x in (value.start, value.stop, value.step)):
        return value
    if not attributes:
        raise Error(f"it is a {type(value).__name__}", hint="a kernel sees numbers, strings, tuples, types and arrays")
    present = (name for name in attributes if hasattr(value, name))
    return Record({name: capture(getattr(value, name), attributes[name], depth + 1) for name in present})


def _package_path(value: Any) -> str | None:
    """Where NumPy, `math` or tdsl has this, if one does."""
    name = getattr(value, "__name__", "") if callable(value) or isinstance(value, ModuleType) else ""
    if isinstance(value, ModuleType):
        return name if name in (*_NUMPY_PACKAGES, "math", "tdsl", "tdsl.ops", "tdsl.language") else None
    if isinstance(value, Operator) or any(value is own for own in (int, float, bool, *QUANTIZED_TYPES.values())):
        return f"tdsl.{name}"
    packages = filter(None, map(sys.modules.get, (*_NUMPY_PACKAGES, math.__name__)))
    return next((f"{package.__name__}.{name}" for package in packages if vars(package).get(name) is value), None)


def _is_users_function(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return False
    file = value.__code__.co_filename
    return "site-packages" not in file and not file.startswith(sysconfig.get_path("stdlib"))


def _imported(function: Kernel | FunctionType) -> Imported:
    if getattr(function, "__wrapped__", function) in _open:
        raise Error("it calls the function that calls it", hint="only a function that calls itself may recur")
    if isinstance(function, Kernel):
        compiled = function._function
        assert compiled.file.source
        return Imported(compiled.file.source, compiled.name, compiled.file.files)
    if not _is_users_function(function) or hasattr(function, "__wrapped__"):
        hint = "call it before the kernel, and pass its result as an argument"
        raise Error(f"it is a function of {function.__module__}, which only Python can run", hint=hint)
    helper = PythonFunction(function)
    source = helper.source(is_kernel=False)
    return Imported(source, helper.name, sources.data_files(source))
