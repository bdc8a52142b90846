"""NEON's tiles against NumPy, on emulated cores that have no more features than the code needs."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.hot_loops.assembly import assembly, multiplying_loops
from tests.kernels.cases import Attending, Product, Slide, Sliding, with_schemes
from tests.support.programs import require_emulator
from tiletune.compiler.iree.builder import MlirBuilder, MlirValue
from tiletune.compiler.iree.compiler import compile_file
from tiletune.compiler.iree.executables import dispatch, executable, packed
from tiletune.compiler.iree.mlir import save
from tiletune.compiler.kernels.matmul.layout import instructions_for
from tiletune.compiler.kernels.ranking import ranked, violation
from tiletune.compiler.kernels.tiling import unshared_scheme
from tiletune.tuner.api import Tuner
from tiletune.tuner.targets.cpu.emulation import arm_emulator

QEMU_CORES = {"cortex-a72": "cortex-a72", "neoverse-n1": "neoverse-n1", "neoverse-v1": "max"}
PADDED, POINT = [Slide(3, (1, 1))], [Slide(1)]


def backend_of(device):
    return Tuner("cpu", device, threads=2).target.backend


def emulated(pairs, calls, backend):
    """Each kernel's result, as bytes."""
    build, texts, results = MlirBuilder(), [], []
    for (kernel, scheme), (sizes, arrays, expected) in zip(pairs, calls, strict=True):
        built = executable(kernel, scheme, backend.processor)
        arrays = packed(arrays, kernel, scheme, backend.processor)
        inputs = [build.blob(np.ascontiguousarray(arrays[name]), 0) for name in built.inputs]
        numbers = [build.index(f"arith.constant {sizes[x]} : index") for x in built.sizes]
        result = MlirValue("", (expected.size,), kernel.results[0].element)
        results += dispatch(build, built, inputs, numbers, [result])
        texts.append(built.text)
    text = "".join(texts) + build.function("main", [], results, public=True)
    save(build.parse(text), Path("m.mlirbc"))
    flags = [*backend.device_flags, "--iree-opt-const-eval=false"]
    compile_file(Path("m.mlirbc"), Path("m.vmfb"), flags)
    machine = arm_emulator()
    command = [*machine.launcher[:-1], QEMU_CORES[backend.hardware.name]]
    command += [machine.tools / "iree-run-module", "--device=local-task", "--module=m.vmfb"]
    command += ["--function=main", *(f"--output=@{i}.npy" for i in range(len(pairs)))]
    subprocess.run(command, check=True)
    return [np.load(f"{i}.npy") for i in range(len(pairs))]


def assert_right(pairs, calls, backend):
    for got, (*_, expected) in zip(emulated(pairs, calls, backend), calls, strict=True):
        np.testing.assert_allclose(got, expected.ravel(), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("device", "instructions"),
    [
        ("cortex-a72", ["portable"] * 5),
        ("neoverse-n1", ["udot", "udot", "sdot", "sdot", "sdot"]),
        ("neoverse-v1", ["usmmla", "usmmla", "smmla", "usdot", "usdot"]),
    ],
)
def test_sums_of_bytes_are_exact(device, instructions):
    """With odd rows, leftover steps, padding, groups, phases, and blocks of rows and of depth."""
    require_emulator("apple-m1")
    backend, random = backend_of(device), np.random.default_rng(0)
    cases = [
        (Sliding(PADDED, 272, 37, input="u8", groups=2), (4, 12, 4), (8, 0, 136)),
        (Sliding([Slide(3, (1, 1), spacing=2)], 16, 47, input="u8"), (3, 28, 2), (6, 0, 0)),
        (Sliding(POINT, 40, 9, input="i8", fixed=True, images=1), (3, 8, 4), (0, 0, 0)),
        (Sliding(POINT, 39, 9, input="u8"), (2, 8, 4), (0, 0, 0)),
        # A block of 12 is no whole number of a matrix instruction's steps.
        (Sliding(POINT, 24, 5, input="u8"), (2, 4, 4), (0, 0, 12)),
    ]
    pairs = [
        (case.kernel, unshared_scheme("direct", *sizes).model_copy(update={"workgroups": 2}))
        for case, *sizes in cases
    ]
    assert not any(violation(*pair, backend.processor) for pair in pairs)
    assert [instructions_for(x, backend.processor, y.block_depth) for x, y in pairs] == instructions
    assert_right(pairs, [case.call(random, 3, 7) for case, *_ in cases], backend)


def test_floats_are_right_where_the_steps_fill_no_vector():
    require_emulator("apple-m1")
    backend, random = backend_of("neoverse-n1"), np.random.default_rng(0)
    calls = {
        Product(): (2, 11, 21, 31),
        Sliding(PADDED, 14, 19): (2, 9),
        Sliding(PADDED * 2, 3, 8, planar=True): (1, 6, 7),
        Sliding(PADDED * 2, 10, 9, "winograd-2"): (1, 6, 7),
        Sliding([Slide(9, (4, 4), dilation=2)], 10, 9, "winograd-1d"): (2, 21),
        Sliding(PADDED * 2, 7, variant="dots"): (1, 4, 21),
        Attending(): (2, 9, 23),
    }
    pairs = with_schemes(calls, backend.processor, random)
    assert_right(pairs, [case.call(random, *sizes) for case, sizes in calls.items()], backend)


def shallow_windows():
    """Each with its tile, and its images' count and sides."""
    strided, wide = Slide(3, (1, 1), stride=2), {"side": 140}
    weighted = {"operation": "weighted", "side": 30}
    return [
        (Sliding([strided] * 2, 3, 8, planar=True, **wide), (8, 8, 4), (2, 5, 71)),
        (Sliding([Slide(7, (3, 3))] * 2, 3, 19, planar=True, **wide), (5, 16, 4), (1, 8, 31)),
        (Sliding([Slide(6, stride=6)] * 2, 3, 16, planar=True), (3, 16, 4), (2, 13, 50)),
        (Sliding([Slide(2, stride=5)], 1, 8), (4, 8, 4), (2, 60)),
        (Sliding([Slide(5, (2, 2), spacing=2)], 1, 8, **wide), (4, 8, 4), (2, 33)),
        (Sliding([Slide(2, (1, 0))], 2, 4, groups=3, **wide), (8, 4, 4), (2, 41)),
        (Sliding([Slide(7, (3, 3))] * 2, 11, **weighted), (7, 8, 2), (2, 9, 23)),
        (Sliding([Slide(3), Slide(9, (30, 30), dilation=8)], 4, **weighted), (8, 4, 2), (1, 4, 40)),
    ]


def test_shallow_windows_are_right_inside_and_at_the_borders():
    require_emulator("apple-m1")
    backend, random = backend_of("neoverse-n1"), np.random.default_rng(0)
    pairs = [(x.kernel, unshared_scheme("direct", tile)) for x, tile, _ in shallow_windows()]
    assert not any(violation(*pair, backend.processor) for pair in pairs)
    assert_right(pairs, [x.call(random, *sizes) for x, _, sizes in shallow_windows()], backend)


def test_no_loop_of_a_stem_or_of_a_padded_depthwise_layer_spills():
    backend, cases = backend_of("neoverse-n1"), shallow_windows()
    pairs = [(x.kernel, unshared_scheme("direct", tile)) for x, tile, _ in (*cases[:2], cases[6])]
    for lines in assembly(pairs, backend):
        loops = [x for x in multiplying_loops(lines) if x.carried_sums]
        assert loops and not any(x.stack_accesses for x in loops)


@pytest.mark.parametrize("device", ["neoverse-n1", "neoverse-v1"])
def test_the_first_schemes_loops_neither_spill_nor_broadcast_nor_flip_signs(device):
    backend = backend_of(device)
    kernels = [
        Sliding(POINT, 256, 96, side=60, fixed=True, images=1, input=kind).kernel
        for kind in ("f32", "i8", "u8")
    ]
    pairs = [(x, ranked(x, backend.processor)[0]) for x in kernels]
    for lines in assembly(pairs, backend):
        loop = max(multiplying_loops(lines), key=lambda loop: loop.products)
        assert loop.stack_accesses == 0
        assert not {line.split()[0] for line in loop.lines} & {"dup", "ld1r", "eor"}
