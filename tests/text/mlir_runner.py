"""Has MLIR's own tools check, compile and run an exported program."""

import subprocess

import numpy as np

from tdsl.lowering.text.mlir import to_mlir

TO_LLVM = """empty-tensor-to-alloc-tensor scf-bufferize linalg-bufferize func-bufferize arith-bufferize
bufferization-bufferize tensor-bufferize convert-linalg-to-loops convert-scf-to-cf expand-strided-metadata
lower-affine convert-math-to-llvm convert-arith-to-llvm convert-memref-to-llvm convert-func-to-llvm convert-cf-to-llvm
reconcile-unrealized-casts"""


def tool(*command, text):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[:2000] + done.stderr[:2000]
    return done.stdout


def element(dtype):
    return "i1" if dtype.kind == "b" else f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def declared_type(buffer):
    sizes = "".join(f"{n.attr}x" if n.is_const else "?x" for n in buffer.shape)
    return f"tensor<{sizes}{element(buffer.dtype.numpy)}>"


def constant(name, array, buffer):
    exact = f"tensor<{''.join(f'{n}x' for n in array.shape)}{element(array.dtype)}>"
    data = str(array.tolist()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
    return f"""%{name}.data = arith.constant dense<{data if array.size else ""}> : {exact}
        %{name} = tensor.cast %{name}.data : {exact} to {declared_type(buffer)}"""


def comparison(k, buffer):
    scalar, tensor, rank = element(buffer.dtype.numpy), declared_type(buffer), len(buffer.shape)
    axes, bits = ", ".join(f"d{axis}" for axis in range(rank)), f"i{scalar[1:]}"
    floats = buffer.dtype.is_float
    same_place = f"affine_map<({axes}) -> ({axes})>"
    return f"""%wrong{k + 1} = linalg.generic {{
        indexing_maps = [{same_place}, {same_place}, affine_map<({axes}) -> ()>],
        iterator_types = [{", ".join(['"reduction"'] * rank)}]
      }} ins(%got#{k}, %want{k} : {tensor}, {tensor}) outs(%wrong{k} : tensor<i32>) {{
      ^bb0(%a: {scalar}, %b: {scalar}, %before: i32):
        %a.bits = arith.bitcast %a : {scalar} to {bits}
        %b.bits = arith.bitcast %b : {scalar} to {bits}
        %same = arith.cmpi eq, %a.bits, %b.bits : {bits}
        %a.nan = {"arith.cmpf uno" if floats else "arith.cmpi ne"}, %a, %a : {scalar}
        %b.nan = {"arith.cmpf uno" if floats else "arith.cmpi ne"}, %b, %b : {scalar}
        %nan = arith.andi %a.nan, %b.nan : i1
        %fine = arith.ori %same, %nan : i1
        %number = arith.constant {k} : i32
        %after = arith.select %fine, %before, %number : i32
        linalg.yield %after : i32
      }} -> tensor<i32>"""


def wrong_result(program, arrays, expected):
    """The name of a result whose bits MLIR computes otherwise, or None."""
    inputs, outputs = (", ".join(map(declared_type, buffers)) for buffers in (program.inputs, program.results))
    arguments = ", ".join(f"%in{k}" for k in range(len(arrays)))
    main = [
        "func.func @main() -> i32 {",
        "%wrong0 = arith.constant dense<-1> : tensor<i32>",
        *(constant(f"in{k}", *pair) for k, pair in enumerate(zip(arrays, program.inputs))),
        *(constant(f"want{k}", np.asarray(x), program.results[k]) for k, x in enumerate(expected)),
        f'%got:{len(expected)} = call @"{program.name}"({arguments}) : ({inputs}) -> ({outputs})',
        *(comparison(k, buffer) for k, buffer in enumerate(program.results)),
        f"%answer = tensor.extract %wrong{len(expected)}[] : tensor<i32>\nreturn %answer : i32\n}}",
    ]
    lowered = tool("mlir-opt-16", *(f"--{name}" for name in TO_LLVM.split()), text=to_mlir(program) + "\n".join(main))
    wrong = int(tool("mlir-cpu-runner-16", "--entry-point-result=i32", "--O0", text=lowered))
    return None if wrong < 0 else program.results[wrong].name
