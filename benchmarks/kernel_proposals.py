"""Each mode's regret on the zoo's heaviest kernels, after `calibrate` on an empty store.

With `--whole`, proposed builds are first raced against those that `benchmarks.zoo --tune` has left.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean, median

from benchmarks.lone import Lone
from benchmarks.tables import print_machine, print_table
from benchmarks.zoo.catalog import MODELS
from benchmarks.zoo.measuring import sizes_of, typical_of
from benchmarks.zoo.origins import CACHE
from tiletune.models.dispatch import by_signature
from tiletune.models.platform import PartialPlatform
from tiletune.models.tiles import Pick
from tiletune.runtime import load
from tiletune.tuner.advice.advisor import Advisor
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.measuring import race
from tiletune.tuner.targets.cpu.devices import host_hardware

MODES = ("sflt", "scyc", "svrcyc", "auto")
_FINALISTS = 3
_RACE_SECONDS = 2


def heaviest(tuner, name, count):
    advisor = Advisor(tuner.target, None)
    with tuner.builds(model_file(MODELS[name].path())) as builds:
        groups = by_signature(builds.dispatches(("kernels",), with_probes=True)).values()
        kernels = [group for group in groups if group[0].signature.kernel]
        kernels.sort(key=lambda group: -sum(advisor.seconds(x, Pick()) for x in group))
        yield from (Lone(tuner, group[0], builds.modules) for group in kernels[:count])


def times(layer, schemes, stage):
    """As shares of the default's. A scheme that repeats another's code has that one's time."""
    outcomes = layer.measure([x.to_json() for x in schemes], stage, rounds=3)
    by_code = {x.binary: 1 / x.timing.speedup for x in outcomes if x.timing}
    return {scheme: by_code.get(x.binary, 1) for scheme, x in zip(schemes, outcomes, strict=True)}


def regrets(layer, advisors):
    """The least of many noisy times is too low, so the fastest are timed again with the picks."""
    space = layer.tuner.target.space
    first = times(layer, space.shortlist(layer.signature), "search")
    picks = {
        mode: space.parse(advisor.predict(layer.signature, None).scheme)
        for mode, advisor in advisors.items()
    }
    finalists = {*sorted(first, key=first.get)[:_FINALISTS], *picks.values()}
    again = times(layer, list(finalists), "final")
    best = min(again.values())
    of_modes = {mode: again[pick] / best - 1 for mode, pick in picks.items()}
    return of_modes | {"random": fmean(first.values()) / best - 1}


def against_tuned(tuner, name, folder):
    """For each input, how much longer the proposal takes than the tuned build."""
    model, module = MODELS[name], Path(folder) / "proposed.vmfb"
    tuned = load(CACHE / "modules" / f"{name}.{tuner.target.platform.threads}.tuned.vmfb")
    samples = [x for x in model.samples(model.path()) if x.role == "size"]
    typical = typical_of([sizes_of(tuned.inputs, x) for x in samples])
    tuner.compile(model_file(model.path(), typical=typical), module, auto_tiles="auto", check=False)
    for sample in samples:
        racers = [race.Racer("", "", partial(x, **sample.feed)) for x in (load(module), tuned)]
        yield median(x / y for x, y in zip(*race.rounds(racers, _RACE_SECONDS), strict=True)) - 1


def misdescribed():
    """This machine, with caches said to be eight times their size and half its vector pipes."""
    true = host_hardware()
    wrong = {"l1_bytes": 8 * true.l1_bytes, "l2_bytes": 8 * true.l2_bytes, "vector_pipes": 1}
    return PartialPlatform(device=true.name, hardware=true.model_copy(update=wrong).to_json())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["resnet50", "minilm", "ocr-recogniser"])
    parser.add_argument("--layers", type=int, default=4, help="of each model")
    parser.add_argument("--wrong-hardware", action="store_true", help=misdescribed.__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--whole", action="store_true", help="race the whole models too")
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        like = misdescribed() if options.wrong_hardware else None
        tuner = Tuner(threads=options.threads, db=f"{folder}/db", like=like)
        done = tuner.calibrate()
        print(f"`calibrate` timed {done.trials} schemes of {done.layers} layers: {done.mode}")
        print(f"It corrected {done.corrections or 'nothing'}\n")
        advisors = {mode: Advisor(tuner.target, tuner.store, mode) for mode in MODES}
        whole = (
            [name, ", ".join(f"{x:+.1%}" for x in against_tuned(tuner, name, folder))]
            for name in options.names
        )
        if options.whole:
            print_table(["model", "the proposal's time over the tuned build's, by input"], whole)
        found = [
            regrets(layer, advisors)
            for name in options.names
            for layer in heaviest(tuner, name, options.layers)
        ]
    if not found:
        return
    rows = (
        [mode, *(f"{summary([x[mode] for x in found]):.1%}" for summary in (median, fmean, max))]
        for mode in found[0]
    )
    print_table(["mode", "median regret", "mean", "worst"], rows)


if __name__ == "__main__":
    main()
