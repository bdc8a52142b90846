"""Schemes tuned on stand-ins beside those tuned on the real dispatches, both timed on the real."""

from statistics import median

from benchmarks import models
from benchmarks.lone import dispatches_of, fresh_tuner, tuned_report
from benchmarks.tables import print_machine, print_table
from tiletune.models.dispatch import Dispatch
from tiletune.tuner.api import Effort
from tiletune.tuner.jobs.execute import execute
from tiletune.tuner.jobs.lease import Lease
from tiletune.tuner.jobs.request import JobRequest, submit

HEAVIEST, TRIALS = 6, 18


def tuned_on_stand_in(signature):
    """As the service runs a job that has nothing but the signature."""
    with fresh_tuner() as tuner:
        dispatches = [Dispatch(signature=signature)]
        request = JobRequest(
            platform=tuner.platform, effort=Effort(trials=TRIALS), dispatches=dispatches
        )
        lease = Lease(tuner.store, submit(tuner.store, request, False), lambda *_: None)
        lease.take()
        return execute(lease).rows[0].pick.scheme


def main():
    losses = []

    def rows(tuner):
        for name in ("resnet18", "minilm"):
            report = tuned_report(name)
            heaviest = sorted(report.rows, key=lambda row: -(row.seconds_after or 0))[:HEAVIEST]
            picks = {row.signature: row.pick for row in heaviest}
            for lone in dispatches_of(tuner, models.load(name), report.recipe):
                if pick := picks.get(lone.signature.key):
                    real, stood_in = lone.speedups([pick.scheme, tuned_on_stand_in(lone.signature)])
                    losses.append(real / stood_in - 1)
                    yield name, lone.signature.summary, f"{real:.2f}x", f"{stood_in:.2f}x"

    print_machine()
    with fresh_tuner() as tuner:
        print_table(["model", "dispatch", "tuned on it", "tuned on a stand-in"], rows(tuner))
    print(f"stand-ins lose {median(losses):.1%} at the median, {max(losses):.1%} at most")


if __name__ == "__main__":
    main()
