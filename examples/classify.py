"""Name what is in a photograph. Resizing, ResNet-18 and top_k are one tdsl function."""

import json
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
from classifier.resnet import save_resnet18
from common import HERE, parser
from huggingface_hub import hf_hub_download
from PIL import Image

import tdsl


def on_the_board(photo, folder):
    """The chances and classes that a static AArch64 program gives, under qemu."""
    export = [Path(sysconfig.get_path("scripts"), "tdsl"), "export", "classify.tdsl", "--target", "neon", "-o", "."]
    build = ["aarch64-linux-gnu-gcc", "-O2", "-static", "-I.", HERE / "classifier/main.c", "classify.c", "-lm"]
    subprocess.run(export, cwd=folder, check=True)
    subprocess.run([*build, "-o", "classify"], cwd=folder, check=True)
    ppm = f"P6 {photo.shape[1]} {photo.shape[0]} 255\n".encode() + photo.tobytes()
    words = subprocess.check_output(["qemu-aarch64", folder / "classify"], input=ppm).decode().split()
    return [float.fromhex(word) for word in words[1::2]], [int(word) for word in words[::2]]


arguments = parser(__doc__, "classifier_build")
arguments.add_argument("picture", nargs="?", default=HERE / "chelsea.png")
arguments.add_argument("--board", action="store_true", help="also run it as a static AArch64 program, under qemu")
chosen = arguments.parse_args()

folder = Path(chosen.output)
folder.mkdir(parents=True, exist_ok=True)
save_resnet18(folder / "resnet18.onnx")
source = shutil.copy(HERE / "classifier/classify.tdsl", folder)  # it imports the model that is beside it
names = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_bytes())["id2label"]

photo = np.asarray(Image.open(chosen.picture).convert("RGB"))
chances, classes = tdsl.compile(source, chosen.target).classify(photo)
for chance, number in zip(chances, classes):
    print(f"{chance:6.1%}  {names[str(number)]}")

if chosen.board:
    if on_the_board(photo, folder) != (chances.tolist(), classes.tolist()):
        sys.exit("The AArch64 program gave other results.")
    print(f"{folder / 'classify'} gives the same bits on AArch64.")
