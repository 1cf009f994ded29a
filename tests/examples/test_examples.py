import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PHOTOGRAPH = np.asarray(Image.open(EXAMPLES / "chelsea.png"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], text=True)


def picture(name):
    return np.asarray(Image.open(name)).astype(int)


def test_photo(run):
    assert re.search(r"sharpen.*NumPy [\d.]+ ms", run("photo"), re.DOTALL)
    before, after = np.hsplit(picture("sharpened.png"), 2)
    assert np.array_equal(before, PHOTOGRAPH)
    assert np.abs(np.diff(after, axis=1)).mean() > 1.3 * np.abs(np.diff(before, axis=1)).mean()


def test_letterbox(run):
    assert "int8[3, 640, 640]" in run("letterbox")
    framed = picture("letterbox.png")
    assert (framed[:107] == 114).all() and (framed[532:] == 114).all()
    assert np.abs(framed[107:532] - Image.fromarray(PHOTOGRAPH).resize((640, 425), Image.BILINEAR)).max() <= 1


@pytest.mark.parametrize(("name", "levels"), [("nv12_to_rgb", 1.5), ("develop_raw10", 3.5)])
def test_the_photograph_comes_back(run, name, levels):
    run(name)
    result = picture(f"{name}.png")
    assert np.abs(result - PHOTOGRAPH[:, : result.shape[1]]).mean() < levels


def test_residual(run):
    assert re.search(r"from -30 to 70\nLargest error: 0\.5\d", run("residual"))


def test_decode_boxes(run):
    assert run("decode_boxes") == "Class 15, score 0.95, from (120, 200) to (312, 424)\n"


def test_mix_audio(run):
    printed = run("mix_audio")
    with wave.open("mix_audio.wav") as sound:
        samples = np.frombuffer(sound.readframes(48_000), np.int16)
    assert len(samples) == 96_000 and f"Peak: {np.abs(samples).max()}," in printed and samples.max() > 15_000


def test_clahe(run):
    assert "differ from OpenCV's: 0\n" in run("clahe")
    before, after = np.hsplit(picture("clahe.png"), 2)
    assert after.std() > 1.3 * before.std()


def test_corners(run):
    x, y = map(
        int, re.search(r"93 corners, the strongest at \[ *(\d+) +(\d+)\].* 93, 93 the same", run("corners")).groups()
    )
    changed = (picture("corners.png") != PHOTOGRAPH).any(-1)
    assert changed[y, x - 4 : x + 5].all() and 1000 < changed.sum() <= 93 * 17


def test_spectrogram(run):
    assert re.search(r"297 frames, within 0\.0\d+ dB", run("spectrogram"))
    assert picture("spectrogram.png").shape == (240, 891)
