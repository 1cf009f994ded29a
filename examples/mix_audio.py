"""Mix three stereo tones into a chord with Q15 gains, and find its peak level."""

import wave

import numpy as np
from common import options, pipelines

RATE = 48_000

chosen = options(__doc__, "mix_audio.wav")
seconds = np.arange(RATE) / RATE
tones = np.sin(2 * np.pi * np.outer((220, 275, 330), seconds)) * np.exp(-3 * seconds)
pans = np.array([(1, 0.3), (0.7, 0.7), (0.3, 1)])
tracks = (32767 * tones[:, :, None] * pans[:, None]).astype(np.int16)
gains = (32768 * np.array([0.4, 0.25, 0.3])).astype(np.int16)

mixed, peak = pipelines(chosen.target).mix_audio(tracks, gains)

print(f"Peak: {peak}, which is {20 * np.log10(peak / 32768):.1f} dBFS")
with wave.open(chosen.output, "wb") as sound:
    sound.setparams((2, 2, RATE, len(mixed), "NONE", ""))
    sound.writeframes(mixed.tobytes())
print(f"Wrote {chosen.output}")
