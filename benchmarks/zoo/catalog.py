"""The zoo's models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.zoo import samples
from benchmarks.zoo.origins import Export, Hub, Origin, Wheel, optimum


@dataclass(frozen=True)
class ZooModel:
    origin: Origin
    file: str
    samples: Callable[[Path], list[samples.Sample]]
    """It is given the model's file, beside which lie its tokenizer and its settings."""
    tolerance: float = 1e-3
    """The largest difference from ONNX Runtime, as a share of an output's largest number."""
    by_spectrogram: bool = False
    """Whether the magnitudes of its sound are compared, in place of the samples."""

    def path(self):
        return self.origin.folder() / self.file


_SMOLLM2, _DINOV2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "facebook/dinov2-small"
_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_WITH_TOKENIZER = ("onnx/model.onnx", "tokenizer.json")
_BUILDER = "-m onnxruntime_genai.models.builder -p int4 -e cpu --extra_options hf_token=false"
_DYNAMO = str(Path(__file__).with_name("dynamo_export.py"))
_RAPIDOCR = Wheel("rapidocr", "3.10.0")
_WHISPER = optimum("whisper", "openai/whisper-tiny", "automatic-speech-recognition-with-past")

MODELS = {
    "ocr-detector": ZooModel(_RAPIDOCR, "PP-OCRv6_det_small.onnx", samples.pages),
    "ocr-recogniser": ZooModel(
        _RAPIDOCR,
        "PP-OCRv6_rec_small.onnx",
        partial(samples.text_lines, sizes=[(1, 320), (6, 320), (6, 731)]),
    ),
    "ocr-classifier": ZooModel(
        _RAPIDOCR,
        "ch_ppocr_mobile_v2.0_cls_mobile.onnx",
        partial(samples.text_lines, sizes=[(1, 192), (3, 192), (6, 192)]),
    ),
    "piper": ZooModel(
        Hub("piper", "rhasspy/piper-voices", (_VOICE, f"{_VOICE}.json")),
        Path(_VOICE).name,
        samples.piper,
    ),
    "kokoro": ZooModel(
        Hub("kokoro", "onnx-community/Kokoro-82M-v1.0-ONNX", _WITH_TOKENIZER),
        "model.onnx",
        samples.kokoro,
        tolerance=0.1,  # docs/benchmarks.md says why.
        by_spectrogram=True,
    ),
    "silero-vad": ZooModel(Wheel("silero-vad", "6.3"), "silero_vad.onnx", samples.voice_activity),
    "wav2vec2": ZooModel(
        optimum("wav2vec2", "facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
        "model.onnx",
        samples.waveforms,
    ),
    "whisper-encoder": ZooModel(_WHISPER, "encoder_model.onnx", samples.whisper_encoder),
    "whisper-decoder": ZooModel(_WHISPER, "decoder_model_merged.onnx", samples.whisper_decoder),
    "dinov2": ZooModel(
        optimum("dinov2", _DINOV2, "feature-extraction"), "model.onnx", samples.pictures
    ),
    "dinov2-dynamo": ZooModel(
        Export("dinov2-dynamo", "transformers5", (_DYNAMO, _DINOV2)), "model.onnx", samples.pictures
    ),
    "minilm": ZooModel(
        Hub("minilm", "Xenova/all-MiniLM-L6-v2", _WITH_TOKENIZER),
        "model.onnx",
        partial(samples.texts, most_tokens=512),
    ),
    "smollm2": ZooModel(
        optimum("smollm2", _SMOLLM2, "text-generation-with-past"), "model.onnx", samples.chat
    ),
    "smollm2-genai": ZooModel(
        Export("smollm2-genai", "transformers5", (*_BUILDER.split(), "-m", _SMOLLM2, "-o")),
        "model.onnx",
        samples.chat,
        tolerance=0.1,  # Both sides round every layer's inputs to bytes.
    ),
    "t5-encoder": ZooModel(
        optimum("t5", "google-t5/t5-small", "text2text-generation"),
        "encoder_model.onnx",
        samples.texts,
    ),
    "resnet50": ZooModel(
        optimum("resnet50", "microsoft/resnet-50", "image-classification"),
        "model.onnx",
        partial(samples.pictures, sizes=[(224, 224), (240, 320), (427, 640)]),
    ),
    "magika": ZooModel(Wheel("magika", "1.0.3"), "model.onnx", samples.file_ends),
    "basic-pitch": ZooModel(Wheel("basic-pitch", "0.4.0"), "nmp.onnx", samples.melodies),
}
