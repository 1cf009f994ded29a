"""The C compiler merges neighbouring moves, and must not crash on any pair."""

from itertools import product

import pytest

from tdsl.backends.emit.generate import preamble
from tdsl.backends.machines import CPUS
from tdsl.backends.runtime.target import backend, status
from tdsl.backends.x86.avx512_moves import MOVES


def test_any_load_can_be_blended_under_any_mask():
    if not status("avx512").available:
        pytest.skip("this CPU cannot run avx512")
    avx512, functions = backend("avx512"), []
    loads = [each.format(slot=1) for kind in (MOVES.broadcast, MOVES.load_low, MOVES.insert) for each in kind.values()]
    for k, (load, bits, mask) in enumerate(product(loads, (8, 16, 32, 64), (0x02, 0x30, 0xCF))):
        blend = f"_mm512_mask_blend_epi{bits}({mask}, {load.replace('@0', 'x[0]').replace('@1', 'a')}, b)"
        functions.append(f"__m512i f{k}(const uint8_t *x, __m512i a, __m512i b) {{ return {blend}; }}")
    code = "\n".join(functions)
    compiler = avx512.compiler.with_flags(*CPUS["avx512"].flags(avx512.machine, avx512.compiler.family))
    assert compiler.shared_library(f"{preamble(avx512.machine, code)}\n{code}", "", needs_libc=False)
