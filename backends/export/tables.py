"""A function and one call of it, as the data that `checks.c` works on."""

from collections.abc import Sequence

from tdsl.backends.export.signature import Exported, Port
from tdsl.backends.export.text import array
from tdsl.backends.export.variants import Variant, packed_count


def variant_row(variant: Variant, prefix: str, code: str) -> str:
    return f"{{{prefix}_measure, {array('unsigned char', variant.packed)}, {variant.alias}, {code}}}"


def function_row(function: Exported, variant_rows: Sequence[str]) -> str:
    counts = f"{len(function.program.inputs)}, {len(function.ports)}, {len(variant_rows)}, {len(function.aliases)}"
    rows = "".join(f"    {row},\n" for row in variant_rows)
    aliases = array("tdsl_alias", ("{{{}, {}, {}}}".format(*alias) for alias in function.aliases))
    return f"{{{counts}, (const tdsl_variant[]){{\n{rows}}}, {aliases}}}"


def call_of(function: Exported, table: str, is_query: bool) -> str:
    """The statements that declare `call`, and for a query `shapes`, from the arguments."""
    ports = function.ports
    lines = [
        "const tdsl_tensor tensors[] = {",
        *(f"    {_tensor(function, port, is_query)}," for port in ports),
        "};",
        f"int64_t frame[] = {{[{1 + sum(1 + 2 * port.rank for port in ports)}] = (intptr_t)tdsl_constants}};",
        f"tdsl_place places[{len(ports)}];",
        f"tdsl_call call = {{.f = &{table}, .tensors = tensors, .frame = frame, .places = places}};",
    ]
    if is_query:
        shapes = (f"{port.name}_shape" if port.rank else "NULL" for port in ports if port.is_result)
        lines.append(f"int64_t *const shapes[] = {{{', '.join(shapes)}}};")
    return "\n".join(f"    {line}" for line in lines)


def _tensor(function: Exported, port: Port, is_query: bool) -> str:
    name, buffer = port.name, port.buffer
    data = shape = strides = "NULL"
    offset = "0"
    if is_query:
        shape = f"{name}_shape" if port.rank and not port.is_result else shape
    elif port.is_by_value:
        data = f"&{name}_value"
    else:
        data, offset = f"{name}_data", f"{name}_offset" if function.device else offset
        shape, strides = (f"{name}_shape", f"{name}_strides") if port.rank else (shape, strides)
    row_rank = packed_count(buffer.laid_out("pitched"))
    return f"{{{data}, {shape}, {strides}, {port.rank}, {row_rank}, {buffer.dtype.itemsize}, {offset}}}"
