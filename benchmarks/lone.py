"""Single dispatches, timed against IREE's default as the tuner times its finalists."""

import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tiletune.models.dispatch import Dispatch, by_signature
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
