"""Turns a recording into a fixed number of frames of mel-frequency cepstral coefficients."""

import functools
import io
import math
import struct
import warnings

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.io import wavfile

from mfl_base.errors import InputError
from workloads.datasets.sources import Found

WINDOW_S = 0.064
MEL_BANDS = 40
COEFFICIENTS = 13


def mfcc(wav: Found, frames: int, rate_hz: int = 16_000) -> NDArray[np.float16]:
    """Return [frames, 13]. A long clip keeps its middle; a short one ends in silence."""
    window = round(WINDOW_S * rate_hz)
    hop = window // 2
    length = window + hop * (frames - 1)
    signal = _mono(wav, rate_hz)
    start = max(len(signal) - length, 0) // 2
    signal = np.pad(signal[start : start + length], (0, max(length - len(signal), 0)))
    pieces = np.lib.stride_tricks.sliding_window_view(signal, window)[::hop]
    taper, bands = _filters(window, rate_hz)
    power = np.abs(fft.rfft(pieces * taper)) ** 2
    cepstrum = fft.dct(np.log(power @ bands + 1e-6), norm="ortho")
    return np.asarray(cepstrum[:, :COEFFICIENTS], np.float16)


@functools.cache
def _filters(window: int, rate_hz: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """A Hann window, and triangles evenly spaced on the HTK mel scale up to half the rate."""
    edges_hz = 700 * np.expm1(np.linspace(0, math.log1p(rate_hz / 2 / 700), MEL_BANDS + 2))
    bins_hz = fft.rfftfreq(window, 1 / rate_hz)
    triangles = [np.interp(bins_hz, edges_hz[at : at + 3], [0, 1, 0]) for at in range(MEL_BANDS)]
    return np.hanning(window + 1)[:-1], np.stack(triangles, axis=1)


def _mono(wav: Found, rate_hz: int) -> NDArray[np.float64]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", wavfile.WavFileWarning)
            warnings.filterwarnings("error", "Reached EOF prematurely")
            recorded_hz, samples = wavfile.read(io.BytesIO(wav.content))
    except (ValueError, struct.error, UnboundLocalError, wavfile.WavFileWarning) as error:
        raise InputError(f"{wav.place} is not a whole WAV file ({error}). Replace it.") from None
    signal = np.asarray(samples, np.float64)
    if samples.dtype.kind != "f":
        signal = signal / 2 ** (8 * samples.itemsize - 1) - (samples.dtype.kind == "u")
    if signal.ndim == 2:
        signal = signal.mean(axis=1)
    if recorded_hz != rate_hz:
        from scipy.signal import resample_poly

        signal = resample_poly(signal, rate_hz, recorded_hz)
    return signal
