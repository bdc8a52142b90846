"""Makes the fastest tile of a sweep or an import the stored pick, where that is safe."""

from ...db.tables import Trial
from ..search.search import Search
from ..targets.target import hazard_of


def store_fastest(search: Search) -> None:
    """Stores the trial with the fewest measured cycles as the winner, unless it has a hazard.

    A time in seconds stores no winner: it is noisy, and must first win a race on this machine.
    """
    target = search.context.target

    def may_win(trial: Trial) -> bool:
        if not trial.cycles or (trial.status, trial.source) != ("ok", "measured"):
            return False
        scheme = target.space.scheme_type.model_validate(trial.scheme)
        return hazard_of(target, search.signature, scheme) is None

    studies = search.context.store.studies
    trials = filter(may_win, studies.trials(search.study.id))
    if best := min(trials, key=lambda trial: trial.cycles or 0, default=None):
        studies.settle(
            search.study,
            best.scheme,
            "measured",
            "dispatch",
            None,
            cycles=best.cycles,
            exact=best.exact,
        )
