"""Measures this machine's arithmetic and memory rates with NumPy's BLAS, in a child process.

`python -m … THREADS CACHE_BYTES WEIGHT_BYTES` prints them. It takes about a second.
"""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ...models.kernels.processor import Processor
from ...models.roofline import Rates
from ...system.children import Limits, run

SECONDS = 1.5
"""What to plan for."""
_SECONDS_EACH = 0.1
# Which size suits a BLAS differs. Small ones also finish between two disturbances.
_MATRIX_SIDES = (96, 256, 768)
_ROW_BYTES = 4096
# Past every cache, a larger array reads no slower.
_MOST_BYTES = 256 * 2**20
# A call reads at least this much, so that its own cost does not count.
_BYTES_A_CALL = 32 * 2**20
_ONE_THREAD: dict[str, str] = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)


def measure_rates(processor: Processor, threads: int, weight_bytes: float) -> Rates | None:
    """Returns None if the process fails: a report is of use without its limits."""
    sizes = (threads, processor.hardware.l2_bytes // 2, int(min(weight_bytes, _MOST_BYTES)))
    command = [sys.executable, "-P", "-m", __name__, *map(str, sizes)]
    ending = run(command, Limits(60), environment=_ONE_THREAD)
    if ending.status != "ok":
        return None
    rates = Rates.model_validate_json(ending.output.splitlines()[-1])
    return rates.model_copy(update={"byte_products": processor.bytes_a_step})


def _multiply_adds_a_second(side: int) -> float:
    left, right, result = np.ones((3, side, side), np.float32)
    return side**3 / least_seconds(lambda: np.matmul(left, right, out=result))


def _bytes_a_second(size: int, threads: int) -> float:
    """Each thread multiplies a matrix of `size` bytes by a vector, over and over."""
    vector, rows = np.ones(_ROW_BYTES // 4, np.float32), max(size // _ROW_BYTES, 1)
    shape = (max(_BYTES_A_CALL // size, 1), rows, len(vector))
    stacks = [np.broadcast_to(np.ones(shape[1:], np.float32), shape) for _ in range(threads)]
    with ThreadPoolExecutor(threads) as pool:
        seconds = least_seconds(lambda: list(pool.map(np.matmul, stacks, [vector] * threads)))
    return sum(stack.nbytes for stack in stacks) / seconds


def least_seconds(call: Callable[[], object]) -> float:
    """The best of several calls, since a limit is what the machine does undisturbed."""
    marks = [time.perf_counter()]
    while len(marks) < 4 or marks[-1] - marks[0] < _SECONDS_EACH:
        call()
        marks.append(time.perf_counter())
    return float(np.diff(marks).min())


def _measure(threads: int, cache_bytes: int, weight_bytes: int) -> Rates:
    cached, each = threads * _bytes_a_second(cache_bytes, 1), weight_bytes // threads
    return Rates(
        multiply_adds=threads * max(map(_multiply_adds_a_second, _MATRIX_SIDES)),
        cache_bytes=cached,
        weight_bytes=min(_bytes_a_second(each, threads), cached) if each > cache_bytes else cached,
    )


if __name__ == "__main__":
    print(f"\n{_measure(*map(int, sys.argv[1:])).model_dump_json()}")
