"""Single dispatches, timed against IREE's default as the tuner times its finalists."""

import json
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks import models
from tiletune.models.dispatch import Dispatch, by_signature
from tiletune.models.job import Report
from tiletune.models.work import Candidate, DispatchWork
from tiletune.system.module_cache import ModuleCache
from tiletune.tuner.api import Tuner, model_file


@dataclass(frozen=True)
class Lone:
    tuner: Tuner
    dispatch: Dispatch
    modules: ModuleCache

    @property
    def signature(self):
        return self.dispatch.signature

    def measure(self, schemes, stage="final", rounds=5):
        """An outcome for each scheme, in order. None is the default."""
        candidates = [Candidate(trial=uuid.uuid4().hex, scheme=scheme) for scheme in schemes]
        work = DispatchWork(
            platform=self.tuner.platform,
            signature=self.signature,
            module=self.dispatch.module,
            candidates=candidates,
            stage=stage,
            rounds=rounds,
            best_speedup=0.6,
        )
        outcomes = {o.trial: o for o in self.tuner.target.measure(work, self.modules)}
        return [outcomes[candidate.trial] for candidate in candidates]

    def speedups(self, schemes):
        """A duplicate takes the figure of its twin, which may be the default."""
        outcomes = self.measure(schemes)
        if failed := [o for o in outcomes if o.status not in ("ok", "duplicate")]:
            raise RuntimeError(f"{self.signature.summary}: {failed[0].status}: {failed[0].detail}")
        timed = {o.binary: o.timing.speedup for o in outcomes if o.timing}
        return [timed.get(outcome.binary, 1.0) for outcome in outcomes]


@contextmanager
def fresh_tuner(**options):
    """On one thread and an empty store."""
    with tempfile.TemporaryDirectory() as folder:
        yield Tuner(threads=1, db=f"{folder}/db", **options)


@contextmanager
def as_model(text):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "model.mlir").write_text(text)
        yield model_file(Path(folder) / "model.mlir")


def dispatches_of(tuner, model, recipe=()):
    """The distinct ones that can be tuned."""
    with tuner.builds(model) as builds:
        for group in by_signature(builds.dispatches(recipe, with_probes=True)).values():
            yield Lone(tuner, group[0], builds.modules)


def kernels_of(tuner, texts):
    for text in texts:
        with as_model(text) as model:
            yield from dispatches_of(tuner, model)


def tuned_report(name):
    """From the latest run of `benchmarks.whole_models` on one thread."""
    results = sorted(models.RESULTS.glob(f"{name}-1-*.json"), key=lambda path: path.stat().st_mtime)
    if not results:
        raise SystemExit(f"first run: python -m benchmarks.whole_models {name} --threads 1")
    return Report(**json.loads(results[-1].read_text())["report"])
