"""The built-in worker: real kernels and a real schedule, checked, with simulated cycles."""

from ....models.snitch.costs import fitted
from ....models.snitch.schedule import schedule
from ....models.snitch.simulation import Cluster
from ....models.snitch.tiling import K, Tiling
from ....models.work import Outcome
from .assembly import trace
from .microkernel import LoweringError, lower
from .replay import gives_product


def simulate(trial: str, tiling: Tiling, seed: int) -> Outcome:
    try:
        emitted = [
            (rows, lower(rows, columns, tiling.tile[K])) for rows, columns in tiling.shares()
        ]
    except LoweringError as error:
        return Outcome(trial=trial, source="simulated", status="compile-error", detail=str(error))
    commands = list(schedule(tiling))
    checks = {
        "the microkernel": all(kernel.correct for _, kernel in emitted),
        "the schedule": gives_product(tiling, commands, seed),
    }
    if wrong := [part for part, right in checks.items() if not right]:
        detail = f"{wrong[0]} does not give the product"
        return Outcome(trial=trial, source="simulated", status="wrong-output", detail=detail)
    kernels = [trace(kernel.assembly, rows) for rows, kernel in emitted]
    cycles = Cluster(tiling, kernels, fitted().costs).run(commands)
    return Outcome(trial=trial, source="simulated", status="ok", cycles=cycles)
