#!/bin/bash
# Runs a benchmark on the avx2 target, with each peer held to AVX2 too: as_avx2.sh benchmarks/cpu.py --threads 1
# ONNX Runtime has no such setting, and keeps its full width.
export NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR" OPENBLAS_CORETYPE=Haswell
export OPENCV_CPU_DISABLE=AVX512-SKX,AVX512-CLX,AVX512-ICL OPENCV_IPP=avx2
export ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 FBGEMM_ENABLE_INSTRUCTIONS=AVX2
export NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+f16c,+bmi2,+popcnt
export HL_JIT_TARGET=x86-64-linux-sse41-avx-avx2-fma-f16c
exec python "$@" --target avx2
