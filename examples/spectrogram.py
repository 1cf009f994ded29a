"""Filter a recording of speech and draw its log-mel spectrogram with spectrogram.tdsl, beside SciPy."""

import numpy as np
from common import HERE, options, race, save
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, signal
from scipy.io import wavfile

import tdsl

RATE, FRAME, HOP, BANDS = 16000, 400, 160, 80
HIGH_PASS = np.float32(signal.butter(2, 100, "highpass", fs=RATE, output="sos"))
HANN = np.float32(signal.get_window("hann", FRAME))
EDGES = np.geomspace(700, 700 + RATE / 2, BANDS + 2) - 700
BANK = np.float32([np.interp(fft.rfftfreq(FRAME, 1 / RATE), EDGES[k : k + 3], (0, 1, 0)) for k in range(BANDS)]).T


def in_scipy(samples):
    sound = signal.sosfilt(HIGH_PASS, samples / np.float32(32768))
    spectra = fft.rfft(sliding_window_view(sound, FRAME)[::HOP] * HANN)
    return 10 * np.log10((spectra.real**2 + spectra.imag**2) @ BANK + 1e-10)


chosen = options(__doc__, "spectrogram.png")
log_mel = tdsl.compile(HERE / "spectrogram.tdsl", target=chosen.target, threads=1).log_mel
_, samples = wavfile.read(HERE / "speech.wav")

decibels = log_mel(samples, HIGH_PASS[0])

print(f"{len(decibels)} frames, within {np.abs(decibels - in_scipy(samples)).max():.3f} dB of SciPy's")
shades = np.interp(decibels.T[::-1], (decibels.max() - 70, decibels.max()), (0, 255))
save(np.uint8(shades).repeat(3, 0).repeat(3, 1), chosen.output)
race(lambda: log_mel(samples, HIGH_PASS[0]), "SciPy", lambda: in_scipy(samples))
