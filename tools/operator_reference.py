"""Write docs/operators.md, and the stubs that editors read, from the standard library."""

import ast
from collections.abc import Iterator
from pathlib import Path

import stubs

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "operators.md"
MIGRATION = Path(__file__).with_name("compute_library.md")
# The library's files that have public functions, in the page's order.
SECTIONS = {
    "core": "Conversion",
    "arithmetic": "Arithmetic",
    "logic": "Comparison and logic",
    "math": "Exponential",
    "logarithms": "Logarithm",
    "powers": "Root and power",
    "trigonometry": "Trigonometry",
    "hyperbolic": "Hyperbolic",
    "activation": "Activation",
    "quantized": "Quantization",
    "fixed_point": "Fixed-point",
    "layout": "Layout",
    "border": "Border",
    "reduce": "Reduction",
    "products": "Contraction",
    "convolution": "Convolution",
    "sequences": "Sequence",
    "recurrent": "Recurrent",
    "sorting": "Sorting",
    "fourier": "Fourier",
    "image": "Image",
    "pooling": "Pooling",
    "resize": "Resizing",
    "filters": "Filtering",
    "normalize": "Normalization",
    "detection": "Detection",
}
INTRODUCTION = """\
<!-- Written by tools/operator_reference.py from stdlib/*.tdsl and tools/compute_library.md. Edit those. -->
# Operators

Every function here is in scope in every `.tdsl` file, and can be called from Python as `tdsl.ops.<name>`.
`compute` and slicing belong to [the language](language.md). If you know Arm Compute Library, start with
[the table of its names](#coming-from-compute-library)."""


def library() -> dict[str, ast.Module]:
    return {path.stem: ast.parse(path.read_text("utf-8")) for path in (ROOT / "stdlib").glob("*.tdsl")}


def public_functions(module: ast.Module) -> list[ast.FunctionDef]:
    return [node for node in module.body if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")]


def signature(function: ast.FunctionDef) -> str:
    for parameter in (*function.args.args, *function.args.kwonlyargs):
        parameter.annotation = None
    return f"{function.name}({ast.unparse(function.args)})".replace("'", '"')


def documentation(node: ast.Module | ast.FunctionDef, name: str) -> str:
    if not (text := ast.get_docstring(node)):
        raise SystemExit(f"{name} needs a docstring")
    return text


def paragraphs() -> Iterator[str]:
    modules = library()
    if unplaced := [name for name, module in modules.items() if public_functions(module) and name not in SECTIONS]:
        raise SystemExit(f"add {', '.join(unplaced)} to SECTIONS")
    yield INTRODUCTION
    yield "| Family | Operators |\n|---|---|\n" + "\n".join(
        f"| {title} | {', '.join(f'[{f.name}](#{f.name})' for f in public_functions(modules[name]))} |"
        for name, title in SECTIONS.items()
    )
    for name, title in SECTIONS.items():
        yield from (f"## {title} operators", documentation(modules[name], f"{name}.tdsl"))
        for function in public_functions(modules[name]):
            yield from (f"### {function.name}", f"`{signature(function)}`", documentation(function, function.name))
    yield MIGRATION.read_text("utf-8")


def page() -> str:
    return "\n\n".join(paragraphs())


def files() -> dict[Path, str]:
    modules = library()
    functions = [function for name in SECTIONS for function in public_functions(modules[name])]
    typed = {ROOT / "dsl" / "language.pyi": stubs.language(functions), ROOT / "dsl" / "ops.pyi": stubs.ops(functions)}
    return {PAGE: page(), **typed}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
