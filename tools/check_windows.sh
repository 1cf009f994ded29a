#!/bin/bash
# Installs tdsl with `pip install ".[zig]"` in a Windows Python under Wine, and runs tools/smoke.py there.
#
#     micromamba create -p build/windows --platform win-64 -c conda-forge python=3.11 pip
#     tools/check_windows.sh build/windows/python.exe
#
# Targets besides `cpu` may follow. Needs wine and wine64.
# Wine 8 lacks a function that Python calls from 3.12 on.
set -euo pipefail
windows_python=$(realpath "$1")
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
export WINEPREFIX=$scratch/prefix WINEDEBUG=-all
# NumPy needs Microsoft's C library, which lies beside this Python, and not Wine's. A crash should not wait for a debugger.
export WINEDLLOVERRIDES="ucrtbase=n,b;winedbg.exe=d"
trap 'wineserver --wait; rm -rf "$scratch"' EXIT
unset CC PYTHONPATH TDSL_CACHE_DIR XDG_CACHE_HOME

# Under Wine, Python starts only if its standard streams are pipes.
in_wine() { true | wine "$@" 2>&1 | cat; }

in_wine winecfg -v win10
in_wine "$windows_python" -m venv "$scratch/a folder"
python=$scratch/a\ folder/Scripts/python.exe
version=$(in_wine "$python" -c "print('%d.%d' % __import__('sys').version_info[:2], end='')")

# The wheels are fetched out here, so that Wine needs no network. On Windows, tqdm asks for colorama.
mkdir "$scratch/source"
cp -r pyproject.toml README.md dsl backends lowering stdlib "$scratch/source"
python3 -m pip download -q -d "$scratch/wheels" --platform win_amd64 --python-version "$version" --only-binary :all: \
    "$scratch/source[zig,images,onnx]" setuptools colorama
install() { (cd "$scratch/source" && in_wine "$python" -m pip install -q --no-compile --no-index --find-links ../wheels "$1"); }

install ".[zig]"
in_wine "$python" tools/smoke.py cpu "${@:2}"
install ".[images,onnx]"
in_wine "$python" tools/smoke.py
