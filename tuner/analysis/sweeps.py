"""Times many tiles of one dispatch. Each trial is stored as it ends, so a sweep resumes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...compiler.builds import Builds
from ...compiler.iree.recipes.steps import normalized
from ...db.store import Store
from ...db.tables import Trial
from ...models.dispatch import Dispatch
from ...models.errors import BadInput
from ...models.job import Listener, Progress
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.values import Json
from ...system.files import csv_text, write_text
from ...system.module_cache import ModuleCache
from ...system.settings import Settings
from ..advice.advisor import Advisor
from ..search.runner import LocalRunner
from ..search.trials import SearchContext, Trials
from ..targets.target import Target, hazard_of
from .choosing import one_dispatch, scheme_of
from .sweep_plot import plot_page
from .winners import store_fastest


@dataclass(frozen=True)
class SweepPlan:
    dispatch: str | None
    sizes: Sequence[tuple[int, ...]]
    choices: Json
    trials: int
    recipe: Sequence[str]
    seed: int


def run_sweep(
    target: Target,
    store: Store,
    subject: Builds | Sequence[Dispatch],
    plan: SweepPlan,
    table: Path,
    plot: Path,
    listener: Listener,
) -> int:
    """Times the plan's tiles, writes the CSV after every batch, and returns its number of rows."""
    dispatches, modules = _dispatches(subject, plan)
    dispatch, signature = one_dispatch(dispatches, plan.dispatch)
    if dispatch.reason:
        raise BadInput(f"{dispatch.name}: {dispatch.reason}")
    advisor = Advisor(target, None, "scyc")
    context = SearchContext(store, target, advisor, None, target.source, plan.seed)
    trials = Trials(context, signature, [dispatch])
    schemes = [scheme_of(target, signature, tiles, plan.choices) for tiles in plan.sizes]
    chosen = {
        trials.candidate(s.to_json()).trial: s for s in schemes or _spread(context, signature, plan)
    }

    def write() -> list[dict[str, Any]]:
        trials.refresh()
        done = [t for t in trials.trials if t.id in chosen]
        rows = [_row(dispatch, chosen[t.id], t, trials.trials) for t in done]
        write_text(table, csv_text(list(rows[0]), (x.values() for x in rows)) if rows else "")
        return rows

    done = {trial.id for trial in trials.trials}
    left = [trials.candidate(s.to_json()) for trial, s in chosen.items() if trial not in done]
    for start in range(0, len(left), target.batch_size):
        listener(Progress(phase=f"{len(left) - start} of {len(chosen)} tiles to go"), None)
        # Every tile gets its full timing, the clear losers too.
        work = trials.work(left[start : start + target.batch_size], "search")
        work = work.model_copy(update={"best_speedup": 0, "known_binaries": ()})
        for outcome in LocalRunner(target, modules).run(work):
            trials.record(work, outcome)
        write()
    rows = write()
    store_fastest(trials)
    write_text(plot, plot_page(dispatch.name or "", target.unit, target.source, rows))
    return len(rows)


def _dispatches(
    subject: Builds | Sequence[Dispatch], plan: SweepPlan
) -> tuple[Sequence[Dispatch], ModuleCache]:
    if isinstance(subject, Builds):
        return subject.dispatches(normalized(plan.recipe), with_probes=True), subject.modules
    # A folder that lasts, since a baseline can take hours to simulate.
    folder = Settings().data / "sweeps"
    folder.mkdir(parents=True, exist_ok=True)
    return subject, ModuleCache(folder)


def _spread(context: SearchContext, signature: Signature, plan: SweepPlan) -> list[Scheme]:
    """Distinct tiles from the predicted best to the worst, closer together among the good."""
    target, schemes = context.target, dict[tuple[int, ...], Scheme]()
    offered = target.space.schemes(signature, simulated=True)
    for known in context.advisor.model_for(signature).rank(signature, offered):
        scheme = scheme_of(target, signature, known.main_tiles, plan.choices)
        # The default choices can add a hazard that the space's own scheme does not have,
        # and would lose a kernel's variant.
        unasked = not plan.choices and (signature.kernel or hazard_of(target, signature, scheme))
        schemes.setdefault(known.main_tiles, known if unasked else scheme)
    legal = [x for x in schemes.values() if not target.space.violation(signature, x)]
    count, spare = min(plan.trials, len(legal)), max(len(legal) - plan.trials, 0)
    return [legal[i + round(spare * (i / count) ** 2)] for i in range(count)]


def _row(
    dispatch: Dispatch, scheme: Scheme, trial: Trial, others: Sequence[Trial]
) -> dict[str, Any]:
    """One row of the CSV. A duplicate shows the figures of the trial with the same binary."""
    alike = (t for t in others if t.binary == trial.binary and t.status == "ok")
    timed = next(alike, trial) if trial.status == "duplicate" else trial
    return {
        "dispatch": dispatch.name,
        "tiles": "x".join(map(str, scheme.main_tiles)),
        "status": trial.status,
        "source": trial.source,
        "cycles": timed.cycles,
        "seconds": timed.seconds,
        "speedup": timed.speedup,
        "detail": trial.detail,
        "scheme": json.dumps(trial.scheme),
        "signature": dispatch.signature.key if dispatch.signature else None,
    }
