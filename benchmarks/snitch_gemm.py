"""The snitch-gemm cost models beside Myrtle's picks, on the cycles that its authors published.

Each shape is left out of the fit in turn. With --fit, writes models/snitch_gemm/constants.json.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from benchmarks.snitch import CREDIT, LEAST
from benchmarks.tables import print_table
from tiletune.models.cost import Analytic, Filter, Learned, Sweep, fit_correction, regret
from tiletune.models.named import matmul_signature
from tiletune.models.snitch_gemm import costs
from tiletune.models.snitch_gemm.costs import GemmCosts, GemmFit
from tiletune.models.snitch_gemm.cycles import cycles
from tiletune.models.snitch_gemm.hardware import GemmHardware
from tiletune.models.snitch_gemm.scheme import GemmScheme
from tiletune.models.snitch_gemm.simulation import simulated_cycles
from tiletune.models.snitch_gemm.space import GemmSpace
from tiletune.models.snitch_gemm.tiling import GemmTiling

CONSTANTS = Path(__file__).parent.parent / "models" / "snitch_gemm" / "constants.json"
SPACE = GemmSpace(GemmHardware())
START = {
    **{"step": 300, "reload": 10, "line": 1.5, "conflict": 0.01, "contention": 0.25},
    **{"crowded_conflict": 0.1, "crowded_contention": 0.5},
}
# Tiles that the model cannot tell apart differ by about this much. Larger errors weigh less.
SCATTER = 0.002
# The regret of the tile that Myrtle's authors published as its pick.
MYRTLE = {(128, 128, 128): "0.35%", (256, 256, 256): "0.79%", (192, 384, 384): "0.83%"}


def read(folder):
    """The cycles of each tiling, by shape."""
    shapes = defaultdict(dict)
    with (folder / "gemm_cycles.csv").open() as file:
        for row in csv.DictReader(file):
            shape = tuple(int(row[x]) for x in "MNK")
            tile = tuple(int(row[f"tile_{x}"]) for x in "mnk")
            shapes[shape][GemmTiling(shape, tile)] = int(row["kernel_cycles"])
    return shapes


def fit_costs(shapes):
    counts = {tiling: count for tiles in shapes.values() for tiling, count in tiles.items()}

    def costs_of(logs):
        return GemmCosts(**dict(zip(START, np.exp(logs), strict=True)))

    def errors(logs):
        constants = costs_of(logs)
        return [sum(cycles(t, constants).values()) / count - 1 for t, count in counts.items()]

    start = np.log(list(START.values()))
    least = np.log([LEAST.get(name, 1e-4) for name in START])
    best = least_squares(
        errors, start, bounds=(least, 9), loss="soft_l1", f_scale=SCATTER, ftol=1e-4
    )
    return GemmCosts(**{name: round(x, 4) for name, x in costs_of(best.x).to_json().items()})


def sweep_of(shape, tiles):
    signature = matmul_signature(list(shape), "f64", "f64", transposed=False)
    return Sweep(SPACE, signature, [GemmScheme.of(t.tile) for t in tiles], list(tiles.values()))


def using(fitted):
    """Makes the cost models use these constants within a `with` block."""
    return patch.object(costs, "fitted", lambda: fitted)


def fit(shapes):
    fitted = GemmFit(credit=CREDIT, costs=fit_costs(shapes))
    with using(fitted):
        correction = fit_correction([sweep_of(*pair) for pair in shapes.items()], linear=True)
    return fitted.model_copy(update={"correction": correction})


def scores(shape, tiles, fitted):
    sweep = sweep_of(shape, tiles)
    times = np.array(sweep.times)
    with using(fitted):
        models = (Filter(SPACE), Analytic(SPACE), Learned(SPACE, (fitted.correction,)))
        regrets = [regret(model, sweep) for model in models]
        estimated = np.array(Analytic(SPACE).cycles(sweep.signature, sweep.schemes))
    simulated = np.array([simulated_cycles(tiling, fitted.costs) for tiling in tiles])
    errors = [np.abs(x / times - 1) for x in (estimated, simulated)]
    return [
        len(times),
        *(f"{x:.2%}" for x in regrets),
        f"{spearmanr(estimated, times).statistic:.3f}",
        *(f"{x.mean():.2%}, {x.max():.2%}" for x in errors),
        MYRTLE.get(shape),
    ]


def held_out(shapes):
    for shape, tiles in shapes.items():
        fitted = fit({other: shapes[other] for other in shapes if other != shape})
        yield ["x".join(map(str, shape)), *scores(shape, tiles, fitted)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds gemm_cycles.csv")
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    shapes = read(options.data)
    if options.fit:
        CONSTANTS.write_text(fit(shapes).model_dump_json(indent=2) + "\n")
        return
    header = ["shape", "tiles", "sflt regret", "scyc regret", "svrcyc regret", "scyc Spearman"]
    errors = ["scyc error: mean, worst", "simulation error"]
    print_table([*header, *errors, "Myrtle's regret"], held_out(shapes))


if __name__ == "__main__":
    main()
