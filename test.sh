#!/bin/bash
# Installs the test tools on Debian, then lints, checks types and runs the tests on every target.
set -euo pipefail
cd "$(dirname "$0")"

packages=(gcc g++ clang libc6-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user pocl-opencl-icd oclgrind
    ocl-icd-opencl-dev cmake make mlir-16-tools chromium git python3-venv)
if [ "$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed)" != "${#packages[@]}" ]; then
    as_root=()
    [ "$(id -u)" = 0 ] || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

[ -e .venv/bin/python ] || python3 -m venv .venv
source .venv/bin/activate
pip install -q -e '.[test]'
unset PYTHONDONTWRITEBYTECODE

ruff check .
ruff format --check .

# mypy cannot follow the mapping of folders to packages, so it reads an installed copy.
rm -rf build/typecheck build/lib
pip install -q --no-deps --target build/typecheck .
MYPYPATH=build/typecheck mypy --strict -p tdsl

.ci/arm-python
pytest -q -n auto --dist worksteal --durations 10
