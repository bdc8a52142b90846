"""The short-time Fourier transform, as a convolution."""

import numpy as np

from .expansion import Expansion, Rule

# The weights grow with the square of a frame's length.
_LONGEST_FRAME = 4096


def _stft(e: Expansion) -> list[str] | None:
    """For a real signal with a constant step and window."""
    signal, *settings = e.inputs(4)
    step, window, length = (e.graph.constant(name) for name in settings)
    if window is None and length is not None and not settings[1]:
        window = np.ones(length.item())
    if step is None or window is None or len(window) > _LONGEST_FRAME:
        return None
    if e.shape(signal)[2:] not in ([], [1]):
        return None
    taps = np.diag(window.astype(np.float64))
    spectra = np.fft.rfft(taps) if e.attributes.get("onesided", 1) else np.fft.fft(taps)
    filters = np.stack([spectra.real, spectra.imag], axis=-1).reshape(len(window), 1, -1).T
    rows = e.op("Reshape", signal, [0, 1, -1])
    frames = e.op("Conv", rows, filters.astype(e.dtype(signal)), strides=[step.item()])
    by_frame = e.op("Transpose", frames, perm=[0, 2, 1])
    return [e.op("Reshape", by_frame, [0, 0, spectra.shape[1], 2])]


RULES: dict[str, Rule] = {"STFT": _stft}
