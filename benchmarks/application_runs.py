"""The programs that `applications.py` times: python application_runs.py NAME prepare|warm|time

They use each library as its manual does. Each makes its files if they are missing, and returns
its items of work and a function that loads the application. That gives a function of one item.
"""

import gc
import json
import subprocess
import sys
import time
from pathlib import Path

SENTENCES = [
    "The harbour was quiet that morning.",
    "Three boats had left before dawn, and the fourth was waiting for a new rope.",
    "Nobody on the quay could say when it would come.",
    "By noon the wind had turned to the west, the market had closed, and the children who had "
    "been counting gulls since breakfast went home along the sea wall.",
]
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def voice_file():
    from huggingface_hub import hf_hub_download

    for suffix in ("", ".json"):
        if not (path := Path(f"voice.onnx{suffix}")).exists():
            path.symlink_to(hf_hub_download("rhasspy/piper-voices", VOICE + suffix))
    return "voice.onnx"


def speech():
    """The sentences as Piper says them, at 16 kHz."""
    import numpy as np

    if not Path("speech.npz").exists():
        from piper import PiperVoice

        voice, clips = PiperVoice.load(voice_file()), []
        for sentence in SENTENCES:
            [chunk] = voice.synthesize(sentence)
            audio = chunk.audio_float_array
            at = np.arange(0, len(audio), chunk.sample_rate / 16_000)
            clips.append(np.interp(at, np.arange(len(audio)), audio).astype("f"))
        np.savez("speech.npz", *clips)
    return list(np.load("speech.npz").values())


def exported(repository, task):
    folder = Path(repository.partition("/")[2])
    if not (folder / "config.json").exists() or not any(folder.glob("*.onnx")):
        command = [Path(sys.executable).with_name("optimum-cli"), "export", "onnx"]
        subprocess.run([*command, "-m", repository, "--task", task, folder], check=True)
    return folder


def rapidocr():
    import numpy as np
    from PIL import Image, ImageDraw, ImageFont
    from rapidocr import RapidOCR

    def page(width, height):
        image, words = Image.new("RGB", (width, height), "white"), " ".join(SENTENCES * 9).split()
        for line, top in enumerate(range(30, height - 60, 56)):
            text = " ".join(words[5 * line :][: 2 + (3 * line) % (width // 110)])
            ImageDraw.Draw(image).text((30, top), text, "black", ImageFont.load_default(26))
        return np.array(image)

    def load():
        engine = RapidOCR()
        return lambda image: list(engine(image).txts)

    return [page(*size) for size in ((640, 480), (800, 1100), (1280, 720), (1240, 1750))], load


def piper():
    from piper import PiperVoice, SynthesisConfig

    def load():
        # Without noise, both ways must give speech of the same length and loudness.
        voice, quiet = PiperVoice.load(file), SynthesisConfig(noise_scale=0, noise_w_scale=0)
        return lambda text: [
            (len(x.audio_float_array), round(float(x.audio_float_array.std()), 3))
            for x in voice.synthesize(text, quiet)
        ]

    file = voice_file()
    return SENTENCES * 3, load


def silero_vad():
    import numpy as np
    import torch
    from silero_vad import VADIterator, load_silero_vad

    def load():
        return VADIterator(load_silero_vad(onnx=True))

    pause = np.random.default_rng(0).normal(0, 1e-3, 16_000).astype("f")
    stream = np.concatenate([part for clip in speech() * 12 for part in (clip, pause)])
    return torch.from_numpy(stream).split(512)[:-1], load


def smollm2():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    def load():
        model = ORTModelForCausalLM.from_pretrained(folder)

        def answer(text):
            prompt = tokenizer(text, return_tensors="pt")
            tokens = model.generate(**prompt, min_new_tokens=48, max_new_tokens=48, do_sample=False)
            return tokenizer.decode(tokens[0])

        return answer

    folder = exported("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    return SENTENCES, load


def whisper():
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    def load():
        model = ORTModelForSpeechSeq2Seq.from_pretrained(folder)

        def answer(clip):
            features = processor(clip, sampling_rate=16_000, return_tensors="pt").input_features
            return processor.batch_decode(model.generate(features, language="en"))

        return answer

    folder = exported("openai/whisper-tiny", "automatic-speech-recognition-with-past")
    processor = AutoProcessor.from_pretrained(folder)
    return speech() * 2, load


def skl2onnx():
    import numpy as np
    import onnxruntime

    rows = np.random.default_rng(0).standard_normal((50_000, 1, 8), dtype="f")
    if not Path("forest.onnx").exists():
        from skl2onnx import to_onnx
        from sklearn.ensemble import RandomForestRegressor

        known = rows[:1000, 0]
        forest = RandomForestRegressor(20, max_depth=6, random_state=0).fit(known, known.sum(1))
        Path("forest.onnx").write_bytes(to_onnx(forest, known[:1]).SerializeToString())

    def load():
        session = onnxruntime.InferenceSession("forest.onnx")
        return lambda row: session.run(None, {"X": row})[0].item()

    return rows, load


APPLICATIONS = {
    function.__name__.replace("_", "-"): function
    for function in (rapidocr, piper, silero_vad, smollm2, whisper, skl2onnx)
}


def wait_for_builds():
    """In place of an application that simply runs for long enough."""
    from tiletune.session import InferenceSession

    for session in [x for x in gc.get_objects() if type(x) is InferenceSession]:
        session.wait()


def main(name, step):
    """The first answer counts from the start of the load, and so does not count the imports."""
    items, load = APPLICATIONS[name]()
    if step == "prepare":
        return {}
    import onnxruntime  # noqa: F401

    started = time.perf_counter()
    answer = load()
    loaded = time.perf_counter()
    answers = [answer(items[0])]
    first = time.perf_counter()
    answers += map(answer, items[1:])
    ended = time.perf_counter()
    for _ in range(2 * (step == "warm")):  # A session keeps only so many calls to decide on.
        wait_for_builds()
        list(map(answer, items))
    if step == "warm":
        wait_for_builds()
    seconds = {"load_s": loaded - started, "first_answer_s": first - started}
    return seconds | {"work_s": ended - loaded, "items": len(items), "answer": answers}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
