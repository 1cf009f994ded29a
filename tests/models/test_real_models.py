"""Pretrained models, fetched from Hugging Face: MiniLM in int8, and the examples' ResNet-18 in floats."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from model_support import model_of, reference, saved
from PIL import Image

import tdsl

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, *words):
    return subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py", *words], text=True)


def test_a_sentence_encoder_in_int8():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    vocabulary = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "vocab.txt")).read_text("utf-8").split("\n")
    sentences = ["the cat is asleep", "interest rates rose again", "a kitten is sleeping", "banks charge more now"]
    tokens = np.array([[vocabulary.index(word) for word in f"[CLS] {text} [SEP]".split()] for text in sentences])
    inputs = tokens, np.ones_like(tokens), np.zeros_like(tokens)
    ours, theirs = (states.mean(1) for states in (tdsl.compile(path).main(*inputs), reference(path, *inputs)[0]))
    cosines = ours @ theirs.T / np.outer(np.linalg.norm(ours, axis=1), np.linalg.norm(theirs, axis=1))
    assert cosines.diagonal().min() > 0.98  # ONNX Runtime's own sums saturate on some CPUs
    assert cosines.argsort(1)[:, -2].tolist() == [2, 3, 0, 1]


def test_a_photograph_is_classified_alike_here_and_on_the_board(tmp_path):
    printed = example("classify", "--board", "--output", tmp_path)
    assert re.match(r" *\d+\.\d%  Egyptian cat\n", printed) and printed.endswith("the same bits on AArch64.\n")

    photo = np.asarray(Image.open(EXAMPLES / "chelsea.png"))
    planes = [Image.fromarray(np.float32(photo[:, 75:375, c])).resize((224, 224), Image.BILINEAR) for c in range(3)]
    image = (np.stack(planes, -1) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    (logits,) = reference(tmp_path / "resnet18.onnx", np.float32(image.transpose(2, 0, 1)[None]))[0]
    chances, classes = tdsl.compile(tmp_path / "classify.tdsl").classify(photo)
    assert np.array_equal(classes, logits.argsort()[:-6:-1])
    assert np.allclose(chances, np.exp(logits[classes]) / np.exp(logits).sum(), rtol=2e-3)


def test_a_line_of_text_is_decoded(tmp_path):
    """With a model that names the strongest colour in each strip of 8 pixels, or nothing if it is grey."""
    text = """(float[1, 3, 48, W] x) => (float[1, T, 4] y) {
        strips = AveragePool<kernel_shape = [48, 8], strides = [48, 8]>(x)
        y = Einsum<equation = "nchw,ck->nwk">(strips, letters)
    }"""
    model = model_of(text, letters=np.float32([[0, 2, -1, -1], [0, -1, 2, -1], [0, -1, -1, 2]]))
    model.metadata_props.add(key="character", value="b\ng\nr")
    colours = {"r": (255, 0, 0), "g": (0, 255, 0), "b": (0, 0, 255), "-": (0, 0, 0)}
    Image.fromarray(np.uint8([[colours[c] for c in "rr-rgg-bb"]]).repeat(48, 0).repeat(8, 1)).save(
        tmp_path / "line.png"
    )
    assert (
        example("read_text", tmp_path / "line.png", "--model", saved(model, tmp_path), "--target", "interp") == "rrgb\n"
    )
