"""The standard library, called directly: `tdsl.ops.sub(a, b, policy="wrap", target="opencl")`."""

from tdsl.api import operators as _operators
from tdsl.lowering.errors import user_facing as _user_facing


@_user_facing
def __getattr__(name: str) -> _operators.Operator:
    return globals().setdefault(name, _operators.operator(name))  # type: ignore[no-any-return]


def __dir__() -> list[str]:
    return list(_operators.library().signatures)
