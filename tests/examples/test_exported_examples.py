"""The examples that end in a list or a picture give the same bits as C on an Arm CPU."""

import cv2
import numpy as np
import pytest
from export_support import EXAMPLES, STRICT, export, run
from scipy import signal
from scipy.io import wavfile

import tdsl

GREY = cv2.imread(EXAMPLES / "chelsea.png", cv2.IMREAD_GRAYSCALE)
SECTION = np.float32(signal.butter(2, 100, "highpass", fs=16000, output="sos")[0])
CALLS = {
    "clahe": ("clahe", GREY, np.float32(3)),
    "corners": ("corners", GREY),
    "spectrogram": ("log_mel", wavfile.read(EXAMPLES / "speech.wav")[1], SECTION),
}


def main_of(stem, function, inputs, results):
    """A C program that reads the inputs' bytes, and writes the results'."""
    lines, arguments = [], []
    for k, x in enumerate((*inputs, *results)):
        is_input, shape = k < len(inputs), f"(const int64_t[]){{{', '.join(map(str, x.shape))}}}"
        lines.append(f"void *v{k} = malloc({x.nbytes});")
        lines += [f"if (fread(v{k}, {x.nbytes}, 1, stdin) != 1) return 9;"] * is_input
        arguments += [f"v{k}", shape, "NULL"] if x.ndim else [str(x) if is_input else f"v{k}"]
    lines.append(f"int status = {stem}_{function}({', '.join(arguments)}, malloc(1 << 24), 1 << 24, NULL);")
    lines += [f"fwrite(v{k}, {x.nbytes}, 1, stdout);" for k, x in enumerate(results, len(inputs))]
    headers = f'#include <stdio.h>\n#include <stdlib.h>\n#include "{stem}.h"\n'
    return headers + "\n".join(["int main(void) {", *lines, "return status;", "}\n"])


@pytest.mark.parametrize("stem", CALLS)
def test_under_qemu(stem, tmp_path):
    source, (function, *inputs) = EXAMPLES / f"{stem}.tdsl", CALLS[stem]
    results = getattr(tdsl.compile(source), function)(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    code = export(source, "neon", tmp_path, "--function", function)
    (tmp_path / "main.c").write_text(main_of(stem, function, inputs, results))
    run("aarch64-linux-gnu-gcc", *STRICT, "-static", code, tmp_path / "main.c", "-o", tmp_path / "main", "-lm")
    written = run("qemu-aarch64", tmp_path / "main", input=b"".join(x.tobytes() for x in inputs))
    assert written == b"".join(x.tobytes() for x in results)
