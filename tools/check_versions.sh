#!/bin/bash
# Installs tdsl and its extras in a new environment, and runs tools/smoke.py there.
#
#     tools/check_versions.sh lowest python3.11    # the lowest versions that pyproject.toml allows
#     tools/check_versions.sh newest python3.14
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TDSL_CACHE_DIR=$scratch/cache
unset PYTHONPATH

case $1 in
lowest) grep -oP '"\K[\w.-]+(\[\w+\])?>=[\d.]+' pyproject.toml | sed 's/\[.*\]//; s/>=/==/' >"$scratch/pins" ;;
newest) touch "$scratch/pins" ;;
*) echo "say lowest or newest" >&2 && exit 2 ;;
esac

mkdir "$scratch/source"
cp -r pyproject.toml README.md dsl backends lowering stdlib "$scratch/source"
"$2" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install -q --no-compile -c "$scratch/pins" "$scratch/source[images,notebook,dask,onnx,zig]"
"$scratch/venv/bin/pip" freeze | grep -v ^tdsl | xargs
"$scratch/venv/bin/python" tools/smoke.py cpu opencl
# With no other compiler on the path, zig builds the kernels.
PATH= "$scratch/venv/bin/python" tools/smoke.py cpu
