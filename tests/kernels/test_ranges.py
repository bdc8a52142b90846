"""A product takes other tiles for more rows, from the same weights."""

import os
from pathlib import Path

import numpy as np
import pytest

from tests.kernels.cases import Slide, Sliding, assert_close, with_schemes
from tests.kernels.test_run_time_sizes import IMAGES, PADDED, SAME
from tests.support.onnx_graphs import parsed
from tests.support.programs import require
from tiletune.compiler.kernels.families import family_of
from tiletune.compiler.kernels.ranking import violation
from tiletune.compiler.kernels.tiling import unshared_scheme
from tiletune.models.kernels.scheme import KernelScheme, RowRange
from tiletune.runtime import load
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.targets.cpu import devices

SEED = int(os.environ.get("KERNEL_SEED", 0))
WEIGHTS = np.random.default_rng(SEED).standard_normal((256, 2048), np.float32)


def ranged(scheme, *others):
    ranges = [RowRange(from_rows=n, variant=x.variant, tile_sizes=x.tile_sizes) for n, x in others]
    return KernelScheme.model_validate(scheme.to_json() | {"ranges": ranges})


def test_every_variant_is_right_in_each_of_its_ranges():
    cases = [
        Sliding([SAME, PADDED], 21, 50),
        Sliding([PADDED, SAME], 3, 9, input="u8"),
        Sliding([PADDED, Slide(3)], 9, 11, "winograd-2"),
        Sliding([SAME, Slide(4, (1, 2))], 9, 19, "winograd-1d"),
        Sliding([Slide(1), Slide(2, (1, 0))], 32, 35, "strassen"),
        Sliding([Slide(3, (1, 1), spacing=2)] * 2, 6, 7),
        Sliding([Slide(19, (9, 9), stride=2)], 1, variant="dots"),
    ]
    random, backend = np.random.default_rng(SEED), Tuner(threads=2).target.backend
    pairs = []
    for case, (kernel, first) in zip(
        cases, with_schemes(cases, backend.processor, random), strict=True
    ):
        drawn = (x for _, x in with_schemes([case] * 200, backend.processor, random))
        alike = (
            x for x in drawn if x != first and family_of(kernel).shares_weights(kernel, first, x)
        )
        pairs.append((kernel, ranged(first, (8, next(alike)), (70, next(alike)))))
    assert not any(violation(*pair, backend.processor) for pair in pairs)
    assert_close(pairs, backend, [[x.call(random, *sizes) for x in cases] for sizes in IMAGES])


@pytest.mark.parametrize(
    ("fixed", "ranges", "why"),
    [
        (False, [(50, (4, 24, 2))], "share its weights"),
        (True, [(50, (4, 16, 2))], "dynamic count of rows"),
        (False, [(50, (4, 16, 2)), (50, (5, 16, 2))], "more rows than"),
        (False, [(50, (4, 16, 99))], "unrolled steps"),
    ],
)
def test_a_range_that_cannot_be_built_is_refused(fixed, ranges, why):
    kernel = Sliding([PADDED] * 2, 16, 48, fixed=fixed, images=1).kernel
    others = ((n, unshared_scheme("direct", tile)) for n, tile in ranges)
    scheme = ranged(unshared_scheme("direct", (6, 16, 2)), *others)
    assert why in violation(kernel, scheme, Tuner(threads=1).target.backend.processor)


def projection(**typical):
    text = "(float[n,256] x) => (float[n,2048] y) { y = MatMul(x, w) }"
    Path("m.onnx").write_bytes(parsed(text, w=WEIGHTS).SerializeToString())
    return model_file("m.onnx", typical=typical)


def built_ranges(tuner, file, scheme):
    with tuner.builds(file) as builds:
        [dispatch] = builds.dispatches(("kernels",))
        schemes = {dispatch.signature.key: scheme}
        [function] = builds.program(("kernels",), schemes, with_kernel_schemes=True).functions
        return [x.from_rows for x in function.kernel_scheme.ranges or ()]


def test_a_build_adds_a_range_for_a_larger_size_that_the_user_named():
    tuner, file = Tuner(device="znver3", threads=1), projection(n=[4, 32, 200])
    low = unshared_scheme("winograd-inner", (5, 16, 8), (35, 0, 0)).to_json()
    assert built_ranges(tuner, file, low) == [81]
    assert built_ranges(tuner, file, low | {"ranges": []}) == []
    assert built_ranges(tuner, projection(n=[4, 32]), low) == []
    assert built_ranges(tuner, projection(), low) == []


def test_two_variants_share_one_copy_of_the_weights():
    require(devices.runs_here(devices.named_hardware("x86-64-v3")), "AVX2")
    tuner, file = Tuner(device="x86-64-v3", threads=2), projection(n=[8])
    tiles = tuner.propose(file).tiles
    [(name, entry)] = tiles.dispatches.items()
    inner = unshared_scheme("winograd-inner", (5, 16, 8), (60, 0, 0))
    scheme = ranged(unshared_scheme("direct", (6, 16, 4)), (40, inner)).to_json()
    entries = {name: entry.model_copy(update={"scheme": scheme | {"workgroups": 2}})}
    tuner.compile(file, Path("m.vmfb"), tiles.model_copy(update={"dispatches": entries}))
    assert Path("m.vmfb").stat().st_size < 1.2 * WEIGHTS.nbytes
    for rows in (1, 39, 40, 131):
        x = np.random.default_rng(rows).standard_normal((rows, 256), np.float32)
        np.testing.assert_allclose(load("m.vmfb")(x), x.astype(float) @ WEIGHTS, atol=1e-3)
