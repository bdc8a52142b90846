"""Text, speech and pictures for the zoo's models. All of it is made here, the same each time."""

import io
import re
import unicodedata
import wave
from functools import cache
from itertools import cycle
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import signal

from benchmarks.zoo.origins import output_of

SENTENCES = Path(__file__).with_name("sentences.txt").read_text().splitlines()
PROSE = " ".join(SENTENCES)
SPEECH_RATE = 16000
_SPOKEN_SENTENCES = 40
_WHISPER_SECONDS, _WINDOW, _HOP, _MELS = 30, 400, 160, 80


def phonemes(sentence, voice):
    """espeak-ng drops punctuation, so it gets one clause at a time."""
    clauses = re.findall(r"([^,.;:?!]+)([,.;:?!]?)", sentence)
    spoken = (
        " ".join(output_of("espeak-ng", "-q", "--ipa", "-v", voice, words).decode().split()) + mark
        for words, mark in clauses
    )
    return unicodedata.normalize("NFD", " ".join(spoken))


def speech(seconds, start=0.0, rate=SPEECH_RATE):
    return _recording(rate)[round(start * rate) :][: round(seconds * rate)]


def log_mel(sound):
    """Whisper's features, for 30 s of sound."""
    padded = np.pad(sound, (0, _WHISPER_SECONDS * SPEECH_RATE - len(sound)))
    centred = np.pad(padded, _WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(centred, _WINDOW)[::_HOP][:-1]
    power = np.abs(np.fft.rfft(frames * signal.get_window("hann", _WINDOW))) ** 2
    levels = np.log10(np.maximum(_mel_filters() @ power.T, 1e-10))
    return np.float32((np.maximum(levels, levels.max() - 8) + 4) / 4)


def melody(samples, rate, key):
    """Four plucked notes of a major chord. `key` counts semitones from the A at 220 Hz."""
    time = np.arange(samples // 4) / rate
    pitches = (220 * 2 ** ((key + step) / 12) for step in (0, 4, 7, 12))
    notes = [sum(np.sin(2 * np.pi * x * n * time) / n**2 for n in range(1, 6)) for x in pitches]
    return np.float32(np.concatenate([0.5 * x * np.exp(-4 * time) for x in notes]))


def text_line(sentence, height, width):
    """Channels first, from 0 to 1, as all pictures are."""
    image = Image.new("RGB", (width, height), "ivory")
    font = ImageFont.load_default(height * 2 // 3)
    ImageDraw.Draw(image).text((4, height // 2), sentence, "black", font, "lm")
    return _planes(image)


def page(height, width):
    tops = range(0, height, 40)
    lines = [text_line(x, 40, width) for x, _ in zip(cycle(SENTENCES), tops, strict=False)]
    return np.concatenate(lines, axis=1)[:, :height]


def scene(height, width):
    """A stop sign on a pole, under the sun."""
    image = Image.new("RGB", (width, height), "skyblue")
    draw, unit = ImageDraw.Draw(image), min(height, width) // 10
    x, y = width // 3, height // 3
    draw.rectangle((0, 2 * y, width, height), "olivedrab")
    draw.circle((width - 2 * unit, 2 * unit), unit, "gold")
    draw.line((x, y, x, height - unit), "gray", unit // 3)
    draw.regular_polygon((x, y, 2 * unit), 8, fill="firebrick", outline="white", width=unit // 8)
    draw.text((x, y), "STOP", "white", ImageFont.load_default(unit * 1.2), "mm")
    return _planes(image)


def _planes(image):
    return np.asarray(image, np.float32).transpose(2, 0, 1) / 255


@cache
def _recording(rate):
    sound = output_of("espeak-ng", "--stdout", " ".join(SENTENCES[:_SPOKEN_SENTENCES]))
    with wave.open(io.BytesIO(sound)) as file:
        levels = np.frombuffer(file.readframes(len(sound)), np.int16) / 2**15
        return np.float32(signal.resample_poly(levels, rate, file.getframerate()))


def _mel_filters():
    """Triangles of equal area on Slaney's scale, which is linear up to 15 mels at 1 kHz."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SPEECH_RATE / 2000) / step, _MELS + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    bins = np.fft.rfftfreq(_WINDOW, 1 / SPEECH_RATE)
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    return np.array([np.interp(bins, x, [0, 2 / (x[2] - x[0]), 0]) for x in corners])
