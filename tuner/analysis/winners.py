"""Makes the fastest tile of a sweep or an import the stored pick, where that is safe."""

from ...db.tables import Trial
from ..search.trials import Trials
from ..targets.target import hazard_of


def store_fastest(trials: Trials) -> None:
    """Stores the trial with the fewest measured cycles as the winner, unless it has a hazard.

    A time in seconds stores no winner: it is noisy, and must first win a race on this machine.
    """
    target = trials.context.target

    def may_win(trial: Trial) -> bool:
        if not trial.cycles or (trial.status, trial.source) != ("ok", "measured"):
            return False
        scheme = target.space.parse(trial.scheme)
        return hazard_of(target, trials.signature, scheme) is None

    studies = trials.context.store.studies
    allowed = filter(may_win, studies.trials(trials.study.id))
    if best := min(allowed, key=lambda trial: trial.cycles or 0, default=None):
        studies.settle(
            trials.study,
            best.scheme,
            "measured",
            "dispatch",
            None,
            cycles=best.cycles,
            exact=best.exact,
        )
