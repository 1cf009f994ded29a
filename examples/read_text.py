"""Read a line of text. Resizing, PP-OCRv4 and decoding are one kernel."""

import numpy as np
import onnx
from common import parser
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFont

import tdsl
from tdsl.language import H, W, argmax, compress, f32, pad, resize, transpose, u8

arguments = parser(__doc__)
arguments.add_argument("picture", nargs="?", help="one line of text, closely cropped (default: a line drawn here)")
arguments.add_argument("--model", help="a copy of ch_PP-OCRv4_rec_infer.onnx (default: fetch it)")
chosen = arguments.parse_args()

path = chosen.model or hf_hub_download("SWHL/RapidOCR", "PP-OCRv4/ch_PP-OCRv4_rec_infer.onnx")
model = tdsl.compile(path)
notes = {note.key: note.value for note in onnx.load(path).metadata_props}
alphabet = ["", *notes["character"].splitlines(), " "]


@tdsl.kernel(target=chosen.target)
def read(line: "u8[H, W, 3]"):
    bgr = resize(line, (48, W * 48 // H), dtype=f32)[..., ::-1] / 127.5 - 1
    best = argmax(model.main(transpose(bgr, (2, 0, 1))[None])[0], 1)
    # The model names a letter for each thin strip, so a wide letter repeats. Letter 0 parts the true repeats.
    is_new = (best != 0) & (best != pad(best, ((1, 0),))[:-1])
    return compress(is_new, best, best.shape[0])


if chosen.picture:
    picture = Image.open(chosen.picture).convert("RGB")
else:
    picture = Image.new("RGB", (480, 48), "white")
    ImageDraw.Draw(picture).text((12, 4), "The same bits on every target", "black", ImageFont.load_default(32))
letters, count = read(np.asarray(picture))
print("".join(alphabet[letter] for letter in letters[:count]))
