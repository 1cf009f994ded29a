"""The text of dsl/language.pyi and dsl/ops.pyi, from which editors learn the library."""

import ast
import copy
import subprocess
import sys
from collections.abc import Sequence

_HEADER = "# Written by tools/operator_reference.py from stdlib/*.tdsl. Edit those.\n"
_TYPES = ("bool", "u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64", "f16", "f32", "f64")
_SIZES = "ABCDEFGHJKLMNPQRSTUVWXYZ"
_LANGUAGE = '''
from typing import Any

from tdsl.dtypes import qasymm8 as qasymm8
from tdsl.dtypes import qasymm8_signed as qasymm8_signed
from tdsl.dtypes import qasymm16 as qasymm16
from tdsl.dtypes import qsymm8 as qsymm8
from tdsl.dtypes import qsymm16 as qsymm16

# With `Any` as a base and `__class_getitem__`, a type checker accepts any shape, and anything done with the tensor.
class _Tensor(Any):  # type: ignore[misc]
    def __class_getitem__(cls, shape: Any) -> Any: ...

dtype = Any
pi: float
inf: float
nan: float

def array(values: Any, dtype: Any = None) -> Any:
    """A constant tensor from nested lists of numbers. With no `dtype` it takes a type as a literal does."""

def compute(shape: Any, function: Any) -> Any:
    """A tensor of this shape, whose element at each index is `function(*index)`."""

def load(file: str, name: str | None = None) -> Any:
    """A constant tensor: the array of this name in a `.npz` file beside the source, or that of a `.npy` file."""
'''


def language(functions: Sequence[ast.FunctionDef]) -> str:
    types = "".join(f"class {name}(_Tensor): ...\n" for name in _TYPES)
    sizes = "".join(f"{name}: Any\n" for name in _SIZES)
    return _formatted(_LANGUAGE, types, sizes, *(_declaration(function, {}) for function in functions))


def ops(functions: Sequence[ast.FunctionDef]) -> str:
    extras = {"out": None, "target": "cpu", "threads": None}
    return _formatted(
        "from math import inf\nfrom typing import Any", *(_declaration(function, extras) for function in functions)
    )


def _declaration(function: ast.FunctionDef, extras: dict[str, str | None]) -> str:
    function = copy.deepcopy(function)
    arguments = function.args
    arguments.kwonlyargs += map(ast.arg, extras)
    arguments.kw_defaults += map(ast.Constant, extras.values())
    for parameter in filter(None, (*arguments.args, arguments.vararg, *arguments.kwonlyargs)):
        parameter.annotation = ast.Name("Any")
    function.returns, function.body = ast.Name("Any"), function.body[:1]
    return ast.unparse(function)


def _formatted(*parts: str) -> str:
    command = [sys.executable, "-m", "ruff", "format", "--line-length", "120", "--stdin-filename", "stub.pyi"]
    text = _HEADER + "\n\n".join(parts)
    return subprocess.run(command, input=text, capture_output=True, check=True, encoding="utf-8").stdout
