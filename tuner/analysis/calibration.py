"""Makes proposals suit a new machine.

It measures the processor, so that `scyc` starts from a true description. Then it times a spread of
schemes on seeded layers, from which `svrcyc` learns the rest.
"""

import random
import time
from collections.abc import Callable, Iterator
from itertools import cycle

from ...db.store import Store
from ...models.cpu.hardware import CpuHardware
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Listener, Progress
from ...models.kernels.attention import Attention
from ...models.kernels.channelwise import Channelwise
from ...models.kernels.families import Kernel
from ...models.kernels.matmul import Matmul
from ...models.kernels.program import FusedProgram, FusedStep
from ...models.kernels.windows import Window
from ...models.platform import Platform
from ...models.signature import kernel_signature
from ...models.values import Record
from ...system import host
from ...system.module_cache import temporary_cache
from ..advice.advisor import Advisor
from ..measuring.hardware import measured_hardware
from ..search.runner import LocalRunner
from ..search.trials import SearchContext, Trials
from ..targets.cpu.corrections import as_calibrated, keep_correction
from ..targets.cpu.devices import host_hardware
from ..targets.registry import target_for
from ..targets.target import LocalOptions, Target

_DEFAULT_SECONDS = 60
_SCHEMES_A_LAYER = 9


class Calibration(Record):
    platform: Platform
    corrections: dict[str, tuple[int, int]]
    """By field of the hardware's description, what it said and what was measured."""
    layers: int
    trials: int
    mode: str
    """What `auto` now means for this platform's kernels."""


def calibrate(
    target: Target,
    options: LocalOptions,
    store: Store,
    seconds: float | None,
    seed: int,
    listener: Listener,
) -> Calibration:
    """Layers that an earlier run has timed are passed over, so each run adds new ones."""
    seconds = seconds or _DEFAULT_SECONDS
    deadline = time.monotonic() + seconds
    if not target.generates_kernels:
        raise BadInput(f"{target.platform.target} has no generated kernels to calibrate", "target")
    target.require_timing()
    listener(Progress(phase="measuring the processor"), seconds)
    target, corrections = _on_measured_hardware(target, options)
    advisor, draw = Advisor(target, store), random.Random(seed)
    context = SearchContext(store, target, advisor, None, target.source, seed)
    layers, count, last_s = 0, 0, 0.0
    for kernel in seeded_kernels(draw):
        if (left := deadline - (start := time.monotonic())) < last_s / 2 and layers:
            break
        signature = kernel_signature(kernel)
        trials = Trials(context, signature, [Dispatch(signature=signature)])
        if trials.trials:
            continue
        listener(Progress(phase="timing seeded layers"), left)
        others = [x.to_json() for x in target.space.shortlist(signature)[1:]]
        others = random.Random(signature.key).sample(others, min(len(others), _SCHEMES_A_LAYER))
        work = trials.work(list(map(trials.candidate, [None, *others])), "search")
        with temporary_cache() as modules:
            for outcome in LocalRunner(target, modules).run(work):
                trials.record(work, outcome)
                count += 1
        layers, last_s = layers + 1, time.monotonic() - start
    return Calibration(
        platform=target.platform,
        corrections=corrections,
        layers=layers,
        trials=count,
        mode=advisor.kernel_model.mode,
    )


def _on_measured_hardware(
    target: Target, options: LocalOptions
) -> tuple[Target, dict[str, tuple[int, int]]]:
    """A level such as x86-64-v3 stands for many machines, and an Apple chip for itself."""
    described, own = CpuHardware.model_validate(target.platform.hardware), host_hardware()
    if described.name != own.name or host.apple_chip():
        return target, {}
    described = own if described == as_calibrated(own) else described
    measured = measured_hardware(target.backend, described)
    if described == own:
        keep_correction(own, measured)
    before, after = described.to_json(), measured.to_json()
    corrections = {name: (before[name], x) for name, x in after.items() if x != before[name]}
    return target_for(target.platform.model_copy(update={"hardware": after}), options), corrections


def seeded_kernels(draw: random.Random) -> Iterator[Kernel]:
    """Endlessly, with the kinds about as often as they take a model's time."""

    def size(least: int, most: int, step: int = 1) -> int:
        return round(least * (most / least) ** draw.random() / step) * step

    def image() -> tuple[int, int]:
        """Its side and its channels. Networks trade the one for the other."""
        side = size(9, 90)
        return side, size(2400 // side, 4800 // side, 16)

    kinds: list[Callable[[], Kernel]] = [
        lambda: _matmul(size(40, 600), size(128, 2400, 32), size(128, 2400, 32), is_float=True),
        lambda: _convolution(*image(), taps=3, stride=1),
        lambda: _convolution(*image(), taps=1, stride=1),
        lambda: _matmul(size(40, 600), size(128, 2400, 32), size(128, 2400, 32), is_float=False),
        lambda: _convolution(*image(), taps=3, stride=2),
        lambda: _attention(size(4, 12), size(60, 700)),
        lambda: _depthwise(*image(), taps=draw.choice((3, 5))),
        lambda: _matmul(size(4, 24), size(64, 1200, 32), size(64, 600, 32), is_float=True),
        lambda: _matmul(size(400, 12000), size(16, 160, 8), size(8, 64, 8), is_float=True),
    ]
    return (kind() for kind in cycle(kinds))


def _sums(*loops: int, is_float: bool = True) -> FusedProgram:
    step = FusedStep(op="sums", type="f32" if is_float else "i32")
    return FusedProgram(loops=loops, steps=(step,), results=(0,))


def _windows(side: int, taps: int, stride: int) -> tuple[Window, Window]:
    window = Window(inputs=side * stride, outputs=side, taps=taps, stride=stride, padding=taps // 2)
    return window, window


def _matmul(rows: int, columns: int, depth: int, is_float: bool) -> Matmul:
    return Matmul(
        rows=rows,
        columns=columns,
        depth=depth,
        input="f32" if is_float else "u8",
        weights="f32" if is_float else "i8",
        epilogue=_sums(rows, columns, is_float=is_float),
    )


def _convolution(side: int, channels: int, taps: int, stride: int) -> Matmul:
    columns = channels * (2 if taps == 1 else stride)
    return Matmul(
        rows=side**2 if taps == 1 else 1,
        columns=columns,
        depth=channels,
        windows=() if taps == 1 else _windows(side, taps, stride),
        one_image=taps == 1,
        epilogue=_sums(side**2, columns),
    )


def _depthwise(side: int, channels: int, taps: int) -> Channelwise:
    return Channelwise(
        operation="weighted",
        images=1,
        channels=channels,
        windows=_windows(side, taps, 1),
        epilogue=_sums(side**2, channels),
    )


def _attention(heads: int, tokens: int) -> Attention:
    return Attention(
        heads=(heads,),
        queries=tokens,
        keys=tokens,
        depth=64,
        value_depth=64,
        query_layout=(1, 0, 3),
        key_layout=(2, 0, 3),
        value_layout=(2, 0, 4),
        scores=_sums(heads, tokens, tokens),
        epilogue=_sums(tokens * heads, 64),
    )
