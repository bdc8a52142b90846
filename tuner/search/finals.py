"""The end of a search: its best schemes are timed again, and the winner is stored."""

from ...db.tables import Trial
from ...models.tiles import Pick
from ...models.work import DispatchWork, Timing
from .trials import Trials

_FINALISTS = 2
_TRIALS_A_FINALIST = 32


def due_finals(trials: Trials) -> DispatchWork | None:
    """Returns the finalists and the stored winner, as far as this job has not timed them again."""
    schemes, study = [trial.scheme for trial in _finalists(trials)], trials.study
    schemes += [study.scheme] if study.scheme and study.scheme not in schemes else []
    done = {trial.id for trial in trials.context.store.studies.trials(study.id)}
    candidates = [c for c in (trials.candidate(s, "final") for s in schemes) if c.trial not in done]
    needed = candidates and trials.context.target.unit == "seconds"
    return trials.work(candidates, "final") if needed else None


def store_winner(trials: Trials) -> None:
    """Stores the fastest finalist whose gain is beyond noise, or else the default."""
    context, studies, study = trials.context, trials.context.store.studies, trials.study
    results = trials.leaders
    if context.target.unit == "seconds":
        finals = [t for t in studies.trials(study.id) if t.stage == "final"]
        finals = [t for t in finals if t.job_id == context.job and trials.may_win(t)]
        results = [t for t in finals if Timing.model_validate(t.timing).beats_noise]
    best = max(results, key=trials.merit, default=None)
    outranked = study.source == "measured" and context.source != "measured"
    if outranked or not any(trial.status == "ok" for trial in trials.trials):
        return
    evidence = "stand-in" if trials.on_stand_in else "dispatch"
    if best is None:
        studies.settle(study, None, "default", evidence, None)
    else:
        proved = best.scheme == study.scheme and study.evidence in ("dispatch", "model")
        studies.settle(
            study,
            best.scheme,
            best.source,
            study.evidence if proved and trials.on_stand_in else evidence,
            Timing.model_validate(best.timing) if best.timing else None,
            cycles=best.cycles,
            exact=best.exact,
        )
    trials.study = studies.open(context.target.platform, trials.signature)


def stored_pick(trials: Trials) -> Pick | None:
    """Returns the result of a finished search, if there is one that this job may use."""
    context, study = trials.context, trials.study
    if context.exact_only and study.scheme and not study.exact:
        return None
    return context.store.studies.pick(context.target.platform, trials.signature)


def _finalists(trials: Trials) -> list[Trial]:
    """Returns the leaders that go on to the finals.

    The longer a search, the likelier that its leaders were only lucky. So a long one sends more
    of them, and also its first scheme, which the cost model or the store chose.
    """
    leaders, extra = trials.leaders, len(trials.trials) // _TRIALS_A_FINALIST
    best, others = leaders[: _FINALISTS + extra], leaders[_FINALISTS + extra :]
    first = next((trial for trial in trials.trials if trial.scheme), None)
    return [*best, first] if extra and first and first in others else best
