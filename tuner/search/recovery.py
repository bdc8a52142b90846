"""Lets a study recover from failures that were the machine's, and not a scheme's."""

from ...db.tables import Trial
from ...system.faults import names_machine_fault
from .trials import Trials

# Those that a full disk or a lack of memory can cause.
_MAY_PASS = ("unchecked", "compile-error", "crash", "timeout", "out-of-memory")


def forget_doubtful_failures(trials: Trials) -> None:
    """Deletes earlier jobs' failures that may have been the machine's, so they are tried again.

    A message does not always tell, so all are in doubt where no scheme has ever worked. Simulators
    are left alone, as one of their trials can take hours.
    """
    context = trials.context
    any_worked = any(trial.status == "ok" and trial.scheme for trial in trials.trials)

    def in_doubt(trial: Trial) -> bool:
        earlier_failure = trial.status in _MAY_PASS and trial.job_id != context.job
        return earlier_failure and (not any_worked or names_machine_fault(trial.detail or ""))

    doubtful = [trial.id for trial in trials.trials if in_doubt(trial)]
    if doubtful and context.target.unit == "seconds":
        context.store.studies.forget(trials.study, doubtful)
        trials.study = context.store.studies.open(context.target.platform, trials.signature)
        trials.refresh()
