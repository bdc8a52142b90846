"""Runs a schedule on NumPy arrays, with its own addresses and buffers."""

from collections import deque
from collections.abc import Iterable

import numpy as np

from ....models.regression import Floats
from ....models.snitch.schedule import ZEROS, AddBias, Clip, Command, Compute, Wait
from ....models.snitch.tiling import M, N, Tiling
from ....models.snitch.transfers import DmaTransfer, TransferAxis


def gives_product(
    tiling: Tiling, commands: Iterable[Command], seed: int, eager: bool = False
) -> bool:
    """Whether the commands compute the product of random inputs.

    Transfers land as late as the waits allow, or with `eager` as early as they can.
    """
    rows, columns, depth = tiling.shape
    random = np.random.default_rng(seed)
    a, b, bias = map(random.standard_normal, ((rows, depth), (columns, depth), columns))
    memory = _uninitialised(tiling) | {"A": a.ravel(), "B": b.ravel(), "bias in memory": bias}
    under_way = deque[DmaTransfer]()
    for command in commands:
        match command:
            case DmaTransfer():
                under_way.append(command)
            case Compute():
                _compute(tiling, memory, command)
            case AddBias(sums):
                memory["result"][:] = (memory[sums].reshape(rows, columns) + memory["bias"]).ravel()
            case Wait() | Clip():
                pass
        pending = 0 if eager else command.pending if isinstance(command, Wait) else len(under_way)
        while len(under_way) > pending:
            land(memory, under_way.popleft())
    return np.allclose(memory["C"], (a @ b.T + bias).ravel(), 1e-10, 1e-10)


def _uninitialised(tiling: Tiling) -> dict[str, Floats]:
    """Every buffer, full of NaN, which shows in the result if an unwritten word is used."""
    (m, n, k), outputs = tiling.tile, tiling.shape[M] * tiling.shape[N]
    sizes = {
        **{f"A{copy}": m * k for copy in range(tiling.copies("A"))},
        **{f"B{copy}": n * k for copy in range(tiling.copies("B"))},
        **dict.fromkeys(("unpadded sums", "result", "C"), outputs),
        "sums": tiling.padded(M) * tiling.padded(N),
        "bias": tiling.shape[N],
    }
    return {name: np.full(size, np.nan) for name, size in sizes.items()}


def land(memory: dict[str, Floats], transfer: DmaTransfer) -> None:
    """Carries out a transfer on named, flat arrays."""
    rows, run = transfer.rows or TransferAxis(1, 0, 0), np.arange(transfer.length)
    row = np.arange(rows.size)[:, None]
    sources = transfer.source_offset + row * rows.source_stride + run
    targets = transfer.target_offset + row * rows.target_stride + run
    words = 0 if transfer.source == ZEROS else memory[transfer.source][sources]
    memory[transfer.target][targets] = words


def _compute(tiling: Tiling, memory: dict[str, Floats], tile: Compute) -> None:
    m, n, k = tiling.tile
    sums = memory["sums"].reshape(tiling.padded(M), tiling.padded(N))
    product = memory[tile.a].reshape(m, k) @ memory[tile.b].reshape(n, k).T
    sums[tile.row : tile.row + m, tile.column : tile.column + n] += product
