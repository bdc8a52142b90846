"""Compiles many small ONNX models at once, as the functions of one module.

Starting the compiler costs more than a small model does, and models have kernels in common. Each
model takes the stages of `tiletune compile`, with the default scheme for every dispatch.
"""

import multiprocessing
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from tiletune.compiler import importer
from tiletune.compiler.backend import flags_for
from tiletune.compiler.builds import has_only_kernels
from tiletune.compiler.iree.compiler import ONLY_KERNELS, compile_file
from tiletune.compiler.iree.host_text import ModuleParts
from tiletune.compiler.iree.mlir import save
from tiletune.compiler.iree.module_text import write_module
from tiletune.compiler.sources import GraphSource
from tiletune.models.platform import PartialPlatform
from tiletune.models.signature import kernel_signature
from tiletune.runtime import CallError, Options, load
from tiletune.system.children import Limits
from tiletune.tuner.targets.cpu.backend import CpuBackend
from tiletune.tuner.targets.registry import resolve

KINDS = ("right", "refused", "failed", "wrong")
_COMPILING = Limits(seconds=1200)
_MOST_CALL_SECONDS = 60


@dataclass(frozen=True)
class Settings:
    kernels: bool = True
    threads: int = 1
    device: str | None = None

    @staticmethod
    def add_options(parser):
        parser.add_argument("--recipe", choices=["kernels", "none"], default="kernels")
        parser.add_argument("--threads", type=int, default=1)
        parser.add_argument("--device", help="a level that this machine runs, such as x86-64")
        parser.add_argument("--batch", type=int, default=30, help="models in one module")

    @classmethod
    def of(cls, options):
        return cls(options.recipe == "kernels", options.threads, options.device)


@dataclass(frozen=True)
class Verdict:
    """`kind` is right, wrong, refused (in plain words) or failed (in any other way)."""

    kind: str
    detail: str = ""

    @classmethod
    def of(cls, kind, error):
        return cls(kind, f"{type(error).__name__}: {' '.join(str(error).split())[:400]}")


class CallRefused(Exception):
    """The module fails a valid call with a plain error."""


@dataclass(frozen=True)
class Function:
    """One model's part of a module."""

    module: Path
    name: str
    threads: int

    def load(self):
        """A function from a feed to the results, or to None where the module refuses the feed."""
        model = load(self.module, function=self.name, options=Options(self.threads))

        def run(feed):
            try:
                results = model(*(np.asarray(feed[x.name]) for x in model.inputs))
            except CallError:
                return None
            return list(results) if isinstance(results, tuple) else [results]

        return run


def build_all(protos, folder, settings):
    """For each model a `Function`, or the `Verdict` that says why there is none."""
    read = [_read(proto, folder / f"model{i}", settings) for i, proto in enumerate(protos)]
    models, built = [x for x in read if not isinstance(x, Verdict)], {}
    for only_kernels in (True, False):
        alike = [x for x in models if has_only_kernels(x.graph) == only_kernels]
        built |= _compiled(alike, folder, settings)
    return [x if isinstance(x, Verdict) else built[x.function] for x in read]


def judge_all(cases, judge, settings, batch=30):
    """Yields each case with its `Verdict`.

    A case has an ONNX `model`. `judge(case, run)` asserts that its results are right, in a child
    process, so that a crash costs one case.
    """
    for start in range(0, len(cases), batch):
        some = cases[start : start + batch]
        with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
            built = build_all([case.model for case in some], Path(folder), settings)
            yield from zip(some, _judged(list(zip(some, built, strict=True)), judge), strict=True)


@cache
def _backend(settings):
    return CpuBackend(resolve(PartialPlatform(device=settings.device, threads=settings.threads)))


def _read(proto, path, settings):
    source = path.with_suffix(".onnx")
    source.write_bytes(proto.SerializeToString())
    request = importer.ImportRequest(
        source=source, output=path, is_onnx=True, dims={}, typical={}, inputs={}, untrusted=False
    )
    try:
        if (result := importer.main(request)).error:
            return Verdict("refused" if result.bad_input else "failed", result.error)
        stored = GraphSource(path)
        graph = stored.whole_graph(_backend(settings).processor, ("kernels",) * settings.kernels)
    except Exception as error:
        return Verdict.of("failed", error)
    return replace(stored.model, function=path.name, graph=graph)


def _compiled(models, folder, settings):
    """By the names of their functions. If they do not compile together, each half tries alone."""
    if not models:
        return {}
    backend = _backend(settings)
    module = folder / f"{models[0].function}+{len(models)}.vmfb"
    parts = ModuleParts(backend.processor, lambda x: backend.space.baseline(kernel_signature(x)))
    flags = ONLY_KERNELS * has_only_kernels(models[0].graph)
    try:
        save(write_module(models, parts), source := module.with_suffix(".mlirbc"))
        compile_file(source, module, flags_for(backend, "--compile-from=abi", *flags), _COMPILING)
    except Exception as error:
        if len(models) == 1:
            return {models[0].function: Verdict.of("failed", error)}
        first, second = models[: len(models) // 2], models[len(models) // 2 :]
        return _compiled(first, folder, settings) | _compiled(second, folder, settings)
    return {x.function: Function(module, x.function, settings.threads) for x in models}


def _judged(pairs, judge):
    verdicts, context = [], multiprocessing.get_context("fork")
    while left := pairs[len(verdicts) :]:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_judge_each, args=(left, judge, sender))
        child.start()
        sender.close()
        try:
            for _ in left:
                if not receiver.poll(_MOST_CALL_SECONDS):
                    verdicts.append(Verdict("failed", "the call does not return"))
                    break
                verdicts.append(receiver.recv())
        except EOFError:
            child.join()
            verdicts.append(Verdict("failed", f"the process ended with code {child.exitcode}"))
        child.kill()
        child.join()
    return verdicts


def _judge_each(pairs, judge, sender):
    for case, built in pairs:
        try:
            if isinstance(built, Function):
                judge(case, built.load())
            sender.send(built if isinstance(built, Verdict) else Verdict("right"))
        except Exception as error:
            kind = {AssertionError: "wrong", CallRefused: "refused"}.get(type(error), "failed")
            sender.send(Verdict.of(kind, error))
