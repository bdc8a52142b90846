"""The `snitch` cost models beside the Myrtle of July 2025, on the cycles that it published.

Each shape is left out of the fit in turn. With --fit, writes models/snitch/constants.json instead.
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import spearmanr

from benchmarks.tables import print_table
from tiletune.models.cost import Analytic, Filter, Learned, Sweep, fit_correction
from tiletune.models.named import matmul_signature
from tiletune.models.snitch import costs
from tiletune.models.snitch.costs import Costs, Kernel, SnitchFit
from tiletune.models.snitch.cycles import cycles
from tiletune.models.snitch.hardware import SnitchHardware
from tiletune.models.snitch.schedule import schedule
from tiletune.models.snitch.scheme import SnitchScheme
from tiletune.models.snitch.simulation import Cluster
from tiletune.models.snitch.space import SnitchSpace
from tiletune.models.snitch.tiling import Tiling

CONSTANTS = Path(__file__).parent.parent / "models" / "snitch" / "constants.json"
CREDIT = "Fitted to cycle counts published by the authors of CAPS-UMU/myrtle (Apache-2.0)."
SPACE = SnitchSpace(SnitchHardware())
# Where the fit starts; a line cannot take less than a cycle.
START = dict.fromkeys(Costs.model_fields, 30.0) | {
    **{"dispatch": 300, "tiled": 100, "ragged": 100, "tile": 60, "group": 5, "accumulator": 10},
    **{"output": 0.4, "column": 1, "row": 0.9, "line": 1.2, "queue_overlap": 0.1},
    **{"conflict_8": 0.05, "conflict_16": 0.4, "conflict_32": 0.6, "contention": 0.1},
    # High, because a floor that lies below the arithmetic has no gradient to raise it.
    **dict.fromkeys(("row_loop", "column_loop", "both_loops"), 60),
}
LEAST = {"line": 1.0}
# Shapes with fewer tiles only calibrate. They are many and alike, so a sample will do.
LEAST_TILES, CALIBRATION_STEP = 10, 7
# Quidditch's comparing-tile-sizes/generateTileSizeJSONFiles.py sweeps an NsNet2 dispatch by
# changing only the sizes in its hand-picked scheme, and this one's has no dual buffering.
SINGLE_BUFFERED = (1, 400, 161)
# Regret of Myrtle's own sflt, scyc and svrcyc, and of svrcyc when padded tiles are offered too.
MYRTLE = {
    (1, 1200, 400): "216%, 216%, 19%, 95%",
    (1, 600, 600): "189%, 189%, 1.8%, 86%",
    (1, 400, 161): "no pick, 0% of 3 tiles, 0% of 3 tiles, 23%",
}


def read(folder):
    """The median cycles of each tiling, by shape."""
    repeats = defaultdict(list)
    with (folder / "dispatch_cycles.csv").open() as file:
        for row in csv.DictReader(file):
            shape, tile = (
                tuple(int(row[x]) for x in names)
                for names in ("MNK", ("tile_m", "tile_n", "tile_k"))
            )
            tiling = Tiling(shape, tile, dual_buffer=shape != SINGLE_BUFFERED)
            repeats[tiling].append(int(row["kernel_cycles"]))
    shapes = defaultdict(dict)
    for tiling, counts in repeats.items():
        shapes[tiling.shape][tiling] = median(counts)
    return shapes


def fit_costs(shapes):
    swept = [tiles for tiles in shapes.values() if len(tiles) >= LEAST_TILES]
    others = [tiles for tiles in shapes.values() if len(tiles) < LEAST_TILES][::CALIBRATION_STEP]
    groups = [*swept, *others]
    measured = np.log([count for tiles in groups for count in tiles.values()])
    start = np.log(list(START.values()))

    def costs_of(values):
        return Costs(**dict(zip(START, values, strict=True)))

    def errors(logs):
        constants = costs_of(np.exp(logs))
        error = (
            np.log([sum(cycles(t, constants).values()) for tiles in groups for t in tiles])
            - measured
        )
        return np.r_[error, 0.03 * (logs - start)]

    least = np.log([LEAST.get(name, 1e-4) for name in START])
    best = least_squares(errors, start, bounds=(least, 9), loss="soft_l1", f_scale=0.05, ftol=1e-4)
    return costs_of(np.exp(best.x).round(4))


def sweep_of(shape, tiles):
    signature = matmul_signature(list(shape), "f64", "f64", transposed=True)
    return Sweep(SPACE, signature, [SnitchScheme.of_tiling(t) for t in tiles], list(tiles.values()))


def fit(shapes):
    """Also makes this process's cost models use the result."""
    fitted = SnitchFit(credit=CREDIT, costs=fit_costs(shapes))
    costs.fitted = lambda: fitted
    sweeps = [sweep_of(*pair) for pair in shapes.items() if len(pair[1]) >= LEAST_TILES]
    return fitted.model_copy(update={"correction": fit_correction(sweeps, linear=True)})


def simulated(tiling, constants):
    kernels = [Kernel.expected(*share, tiling.tile[2]) for share in tiling.shares()]
    return Cluster(tiling, kernels, constants).run(schedule(tiling))


def scores(shape, tiles, fitted):
    sweep = sweep_of(shape, tiles)
    times = np.array(sweep.times)
    regrets = [
        times[sweep.schemes.index(model.rank(sweep.signature, sweep.schemes)[0])] / times.min() - 1
        for model in (Filter(SPACE), Analytic(SPACE), Learned(SPACE, (fitted.correction,)))
    ]
    estimated = np.array(Analytic(SPACE).cycles(sweep.signature, sweep.schemes))
    events = np.array([simulated(tiling, fitted.costs) for tiling in tiles])
    return [
        len(times),
        *(f"{regret:.1%}" for regret in regrets),
        f"{spearmanr(estimated, times).statistic:.3f}",
        *(f"{np.abs(x / times - 1).mean():.1%}" for x in (estimated, events)),
        MYRTLE.get(shape, "takes no M above 1"),
    ]


def held_out(shapes):
    for shape, tiles in shapes.items():
        if len(tiles) >= LEAST_TILES:
            fitted = fit({other: shapes[other] for other in shapes if other != shape})
            name = "x".join(map(str, shape))
            yield [name, *scores(shape, tiles, fitted)]
            if shape == SINGLE_BUFFERED:
                dual = {replace(t, dual_buffer=True): count for t, count in tiles.items()}
                yield [f"{name}, if dual-buffered", *scores(shape, dual, fitted)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds dispatch_cycles.csv")
    parser.add_argument("--fit", action="store_true")
    options = parser.parse_args()
    shapes = read(options.data)
    if options.fit:
        CONSTANTS.write_text(fit(shapes).model_dump_json(indent=2) + "\n")
        return
    header = "shape|tiles|sflt regret|scyc regret|svrcyc regret|scyc Spearman|scyc error"
    print_table([*header.split("|"), "simulation error", "Myrtle's regrets"], held_out(shapes))


if __name__ == "__main__":
    main()
