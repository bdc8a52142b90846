"""Compiles one model of the zoo as a user would, compares it with ONNX Runtime, and races it."""

import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from statistics import median

import numpy as np
import onnx

from benchmarks.onnx_reference import reference
from benchmarks.zoo.catalog import MODELS
from benchmarks.zoo.origins import CACHE
from tiletune.models.size_names import size_name
from tiletune.models.typical import typical_words
from tiletune.runtime import CallError, load
from tiletune.system.machine_lock import machine_lock
from tiletune.tuner.measuring import onnx_runtime, race
from tiletune.tuner.measuring.peers import installed_peers

TIMED = ("size", "next token")
_FRAME = 512


def measure(name, threads, options):
    model, untuned = MODELS[name], CACHE / "modules" / f"{name}.{threads}.vmfb"
    samples, result, module = model.samples(model.path()), {}, untuned
    if not (options.keep and untuned.exists()):
        result = compile_model(model.path(), untuned, threads)
    if options.tune and "error" not in result:
        module = untuned.with_suffix(".tuned.vmfb")
        sizes = [sizes_of(load(untuned).inputs, x) for x in samples if x.role == "size"]
        result = tune_model(model.path(), module, threads, options.tune, sizes)
    if "error" in result:
        return result
    rows = list(compared(model, module, samples))
    if not options.no_timing and not any("refusal" in x and not x["right"] for x in rows):
        with machine_lock():
            rival = untuned if options.tune else None
            times = raced(model, module, samples, threads, options.seconds, rival)
            rows = [row | timing for row, timing in zip(rows, times, strict=True)]
    return result | {"samples": rows}


def thread_counts(text):
    return [int(word) for word in text.split(",")]


def sizes_of(inputs, sample):
    """The sample's value of each dynamic size, by the name that `--dim` takes."""
    return {
        size_name(x.name, axis, size): sample.feed[x.name].shape[axis]
        for x in inputs
        for axis, size in enumerate(x.shape)
        if not isinstance(size, int)
    }


def typical_of(sizes):
    return {name: [each[name] for each in sizes] for name in sizes[0]}


def built(name, path, threads, keep):
    """The module of a model that must compile."""
    module = CACHE / "modules" / f"{name}.{threads}.vmfb"
    if not (keep and module.exists()):
        result = compile_model(path, module, threads)
        print(f"{name}: {result}", file=sys.stderr)
    return module


def compile_model(path, module, threads, *flags):
    """With an empty store and no cached builds. It gives the CPU seconds, or the error."""
    module.parent.mkdir(parents=True, exist_ok=True)
    module.unlink(missing_ok=True)
    before = _children_seconds()
    with tempfile.TemporaryDirectory() as data:
        failure = _tiletune(data, threads, "compile", path, "--auto-tiles", "-o", module, *flags)
    return failure or {"compile_seconds": _children_seconds() - before}


def tune_model(path, module, threads, budget, sizes):
    """For those sizes, on an empty store. It gives the seconds that `tune` took, or the error."""
    words = [f"--typical={x}" for x in typical_words(typical_of(sizes))]
    tiles, start = module.with_suffix(".json"), time.monotonic()
    with tempfile.TemporaryDirectory() as data:
        failure = _tiletune(data, threads, "tune", path, *words, "--budget", budget, "-o", tiles)
        seconds = time.monotonic() - start
        compiling = ("compile", path, "--import-tiles", tiles, "--no-check", "-o", module)
        return failure or _tiletune(data, threads, *compiling) or {"tune_seconds": seconds}


def compared(model, module, samples):
    """For each sample whether it is right, and its difference from ONNX Runtime.

    That can differ from itself by more than the tolerance, so it has a second say without its
    optimizations.
    """
    ours = load(module)
    theirs = onnx_runtime.session(model.path(), {}, onnx_runtime.OnnxRuntimeSettings(threads=1))
    plain = cache(lambda: reference(onnx.load(model.path())))
    for sample in samples:
        row = {"sample": sample.name, "role": sample.role}
        try:
            results = _call(ours, sample.feed)
        except CallError as error:
            yield row | {"right": sample.role == "invalid", "refusal": str(error)}
            continue
        if sample.role == "invalid":
            yield row | {"right": False}
            continue
        error = difference_of(model, results, theirs.run(None, sample.feed))
        if error is not None and error > model.tolerance:
            error = min(error, difference_of(model, results, plain()(sample.feed)) or error)
        yield row | {"right": error is not None and error <= model.tolerance, "difference": error}


def raced(model, module, samples, threads, seconds, untuned=None):
    """For each sample the median times, and each peer's time over ours, round by round.

    An `untuned` module takes turns with them.
    """
    ours, opened, rival = load(module), {}, untuned and load(untuned)
    for peer in installed_peers():
        try:
            opened[peer] = peer.open(model.path(), ours.inputs, threads)
        except Exception as error:  # Their errors share no narrower class.
            print(peer.cannot_run(error), file=sys.stderr)
    for sample in samples:
        if sample.role not in TIMED:
            yield {}
            continue
        runners = [race.Racer("tiletune", "", partial(_call, ours, sample.feed))]
        for peer, calls in opened.items():
            try:
                racer = race.fastest(peer.name, calls, sample.feed)
            except Exception as error:
                print(f"{sample.name}: {peer.cannot_run(error)}", file=sys.stderr)
                continue
            if _shapes(racer.run()) == _shapes(runners[0].run()):
                runners.append(racer)
            else:
                print(f"{sample.name}: {peer.name} gives other shapes", file=sys.stderr)
        if rival:
            runners.append(race.Racer("untuned", "", partial(_call, rival, sample.feed)))
        names = [x.name for x in runners]
        times = dict(zip(names, race.rounds(runners, seconds), strict=True))
        own, plain = times.pop("tiletune"), times.pop("untuned", None)
        row = {"seconds": median(own), "speedups": {x: _ratio(y, own) for x, y in times.items()}}
        if plain:
            row["over_untuned"] = _ratio(plain, own)
            row["untuned_speedup"] = min(_ratio(x, plain) for x in times.values())
        yield row


def difference_of(model, results, expected):
    if model.by_spectrogram:
        results, expected = (list(map(_spectrogram, x)) for x in (results, expected))
    return race.difference(results, expected).relative


def _ratio(times, others):
    return median(x / y for x, y in zip(times, others, strict=True))


def _tiletune(data, threads, *words):
    """Runs a command with its data in that folder, and gives its error if it fails."""
    command = [sys.executable, "-m", "tiletune.cli", *words, f"--threads={threads}"]
    environment = os.environ | {"TILETUNE_DATA": data}
    ending = subprocess.run(command, capture_output=True, text=True, env=environment)
    return {"error": " ".join(ending.stderr.split())[-600:]} if ending.returncode else None


def _spectrogram(sound):
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), _FRAME)[:: _FRAME // 2]
    return np.abs(np.fft.rfft(frames * np.hanning(_FRAME)))


def _shapes(results):
    return [x.shape for x in results]


def _call(module, feed):
    results = module(**feed)
    return results if isinstance(results, tuple) else [results]


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
