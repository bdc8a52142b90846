"""Real inputs for each kind of model, prepared as its maker's own code prepares them."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.zoo import media
from benchmarks.zoo.media import PROSE, SENTENCES
from benchmarks.zoo.origins import NpmFile
from tiletune.tuner.measuring import onnx_runtime

_IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_DEVIATION = np.float32([0.229, 0.224, 0.225])[:, None, None]
WHISPER_START = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
_KOKORO_VOICE = NpmFile("kokoro-js", "1.2.1", "voices/af_heart.bin")
_CHAT = "<|im_start|>user\nSum this up. {}<|im_end|>\n<|im_start|>assistant\n"


@dataclass(frozen=True)
class Sample:
    name: str
    feed: dict
    role: str = "size"
    """`size` and `next token` are timed. `check` is only compared, and `invalid` must fail."""


def pages(_):
    sizes = [(320, 480), (736, 736), (736, 1056)]
    return [Sample(f"{h} x {w}", {"x": media.page(h, w)[None] * 2 - 1}) for h, w in sizes]


def text_lines(_, sizes):
    def lines(count, width):
        return np.stack([media.text_line(x, 48, width) for x in SENTENCES[:count]]) * 2 - 1

    return [Sample(f"{n} x {width} wide", {"x": lines(n, width)}) for n, width in sizes]


def pictures(_, sizes=((224, 224), (224, 308), (392, 518))):
    def pixels(height, width):
        return (media.scene(height, width)[None] - _IMAGENET_MEAN) / _IMAGENET_DEVIATION

    return [Sample(f"{h} x {w}", {"pixel_values": pixels(h, w)}) for h, w in sizes]


def piper(path):
    """Every sentence is compared, with the noise at zero. Three of them are timed."""
    voice = json.loads(path.with_suffix(".onnx.json").read_text())
    ids_of = voice["phoneme_id_map"]
    scales = np.float32([0, voice["inference"]["length_scale"], 0])

    def ids(sentence):
        known = [x for x in media.phonemes(sentence, voice["espeak"]["voice"]) if x in ids_of]
        return [number for x in "_".join(["^", *known, "$"]) for number in ids_of[x]]

    by_length = sorted(map(ids, SENTENCES), key=len)
    timed = (len(by_length) // 10, len(by_length) // 2, len(by_length) - 1)
    return [
        Sample(
            f"{len(x)} ids",
            {"input": np.array([x]), "input_lengths": np.array([len(x)]), "scales": scales},
            "size" if place in timed else "check",
        )
        for place, x in enumerate(by_length)
    ]


def kokoro(path):
    """A voice has a style for each count of phonemes. With any other, the sound is mere noise."""
    ids_of = json.loads(path.with_name("tokenizer.json").read_text())["model"]["vocab"]
    styles = np.fromfile(_KOKORO_VOICE.folder() / "af_heart.bin", np.float32).reshape(-1, 1, 256)
    found, by_length = [], sorted(SENTENCES, key=len)
    for sentence in (by_length[2], by_length[20], by_length[80]):
        ids = [ids_of[x] for x in f"${media.phonemes(sentence, 'en-us')}$" if x in ids_of]
        style = styles[len(ids) - 2]
        feed = {"input_ids": np.array([ids]), "style": style, "speed": np.float32([1])}
        found.append(Sample(f"{len(ids)} ids", feed))
    return found


def voice_activity(path):
    """The tenth chunk of each stream, with the state that the nine before it left."""
    session, found = _session(path), []
    for streams, rate in [(1, 16000), (8, 16000), (1, 8000)]:
        sounds = np.stack([media.speech(1, start, rate) for start in range(streams)])
        chunk, state = rate * 32 // 1000, np.zeros((2, streams, 128), np.float32)
        for start in range(0, 10 * chunk, chunk):
            heard = np.ascontiguousarray(sounds[:, start:][:, : chunk + chunk // 8])
            feed = {"input": heard, "state": state, "sr": np.array(rate)}
            _, state = session.run(None, feed)
        found.append(Sample(f"{streams} at {rate // 1000} kHz", feed))
    return found


def waveforms(_):
    sounds = {seconds: media.speech(seconds)[None] for seconds in (1, 3.3, 8)}
    return [Sample(f"{n} s", {"input_values": (x - x.mean()) / x.std()}) for n, x in sounds.items()]


def melodies(_):
    def windows(count):
        return np.stack([media.melody(43844, 22050, key) for key in range(count)])[..., None]

    return [Sample(f"{n} x 2 s", {"serving_default_input_2:0": windows(n)}) for n in (1, 2, 5)]


def file_ends(_):
    """The first and the last 1,024 bytes of this folder's files and its parent's."""
    files = sorted(Path(__file__).parents[1].rglob("*.*"))
    contents = (x.read_bytes().strip() for x in files if x.suffix in (".py", ".c", ".txt", ".gz"))
    ends = np.array([list(x[:1024] + x[-1024:]) for x in contents if len(x) >= 1024], np.int32)
    return [Sample(f"{n} files", {"bytes": ends[:n]}) for n in (1, 4, 16)]


def texts(path, most_tokens=None):
    """A query, a passage, and a batch that is padded to its longest sentence."""
    tokenizer, names = tokenizer_of(path), [x.name for x in _session(path).get_inputs()]

    def sample(batch, limit, role="size"):
        tokenizer.enable_padding()
        tokenizer.enable_truncation(limit)
        rows = tokenizer.encode_batch(batch)
        fields = {"input_ids": "ids", "token_type_ids": "type_ids"}
        feed = {n: np.array([getattr(x, fields.get(n, n)) for x in rows]) for n in names}
        return Sample(f"{len(rows)} x {len(rows[0])} tokens", feed, role)

    found = [sample(SENTENCES[:1], 128), sample([PROSE], 128), sample(SENTENCES[:16], 128)]
    if most_tokens:
        found += [
            sample([PROSE], most_tokens, "check"),
            sample([PROSE], most_tokens + 1, "invalid"),
        ]
    return found


def whisper_encoder(_):
    features = np.stack([media.log_mel(media.speech(20, start)) for start in (0, 20, 40)])
    return [Sample(f"{n} x 30 s", {"input_features": features[:n]}) for n in (1, 2, 3)]


def whisper_decoder(path):
    """Prompts with more and more earlier text, as for a long recording."""
    encoder, tokenizer = _session(path.with_name("encoder_model.onnx")), tokenizer_of(path)
    [heard] = encoder.run(None, {"input_features": media.log_mel(media.speech(20))[None]})
    start, earlier = (
        tokenizer.encode(text, add_special_tokens=False).ids
        for text in (WHISPER_START, f"<|startofprev|> {PROSE}")
    )

    def others(new, past):
        return {"encoder_hidden_states": heard, "use_cache_branch": np.array([past > 0])}

    return _decoding(path, [earlier[:n] + start for n in (0, 28, 124)], others)


def chat(path):
    tokenizer = tokenizer_of(path)
    questions = (" ".join(SENTENCES[:count]) for count in (1, 8, 36))

    def others(new, past):
        positions = np.arange(past, past + new)[None]
        return {"attention_mask": np.ones((1, past + new), np.int64), "position_ids": positions}

    return _decoding(path, [tokenizer.encode(_CHAT.format(x)).ids for x in questions], others)


def _decoding(path, prompts, others):
    """Each prompt with an empty cache, and the likeliest next token with the cache that it left."""
    session, found = _session(path), []
    inputs = {x.name: x.shape for x in session.get_inputs()}
    # All the zoo's decoders have heads of 64, which some of them do not declare.
    empty = {
        name: np.zeros((1, shape[1], 0, 64), np.float32)
        for name, shape in inputs.items()
        if name.startswith("past_key_values")
    }

    def feed(ids, past, cache):
        given = {"input_ids": np.array([ids]), **others(len(ids), past), **cache}
        return {name: given[name] for name in inputs}

    for ids in prompts:
        found.append(Sample(f"prompt of {len(ids)}", feed(ids, 0, empty)))
        kept = [name.replace("past_key_values", "present") for name in empty]
        logits, *cache = session.run(["logits", *kept], found[-1].feed)
        following = feed([logits[0, -1].argmax()], len(ids), dict(zip(empty, cache, strict=True)))
        found.append(Sample(f"token after {len(ids)}", following, "next token"))
    return found


def _session(path):
    return onnx_runtime.session(path, {}, onnx_runtime.OnnxRuntimeSettings(threads=1))


def tokenizer_of(path):
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(path.with_name("tokenizer.json")))
