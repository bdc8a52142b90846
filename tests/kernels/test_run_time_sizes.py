"""One build of a kernel against NumPy at many sizes, on poisoned memory between forbidden pages."""

import os

import numpy as np
import pytest
from pydantic import ValidationError

from tests.kernels.cases import Attending, Product, Slide, Sliding, assert_close, with_schemes
from tests.support.programs import require
from tiletune.compiler.kernels import matmul
from tiletune.compiler.kernels.ranking import violation
from tiletune.compiler.kernels.tiling import unshared_scheme
from tiletune.models.kernels.matmul import Matmul
from tiletune.models.signature import kernel_signature
from tiletune.tuner.api import Tuner
from tiletune.tuner.targets.cpu import devices

SEED = int(os.environ.get("KERNEL_SEED", 0))
PADDED, SAME = Slide(3, (1, 1)), Slide(4, "same", stride=2)
# Images, and three sides. A kernel of fewer dimensions takes the last ones.
IMAGES = [
    (2, 3, 9, 23),
    (1, 1, 1, 1),
    (3, 2, 5, 2),
    (1, 4, 1, 38),
    (0, 2, 4, 4),
    (2, 2, 0, 5),
    (1, 2, 6, 0),
    (1, 5, 14, 7),
]


def assert_right(cases, all_sizes, device=None):
    random, backend = np.random.default_rng(SEED), Tuner(device=device, threads=2).target.backend
    pairs = with_schemes(cases, backend.processor, random)
    calls = [[case.call(random, *sizes) for case in cases] for sizes in all_sizes]
    assert_close(pairs, backend, calls)


def test_convolutions():
    cases = [
        Sliding([Slide(5, (4, 0), dilation=2)], 40, 19),
        Sliding([SAME, Slide(3, stride=2)], 5, 9, groups=2),
        Sliding([Slide(2), PADDED, SAME], 2, 8),
        Sliding([SAME, PADDED], 3, 10, planar=True),
        Sliding([PADDED, Slide(3)], 9, 11, "winograd-2"),
        Sliding([Slide(3, (0, 2)), PADDED], 8, 8, "winograd-4"),
        Sliding([Slide(1), Slide(2, (1, 0))], 32, 35, "strassen"),
    ]
    assert_right(cases, IMAGES)


def test_winograd_along_the_last_axis():
    slides = [
        [Slide(2)],
        [Slide(3, stride=2)],
        [Slide(7, (9, 9), dilation=3)],
        [Slide(11, (10, 0))],
        [Slide(9, "same", stride=2, dilation=2)],
        [SAME, Slide(4, (1, 2))],
        [Slide(2), PADDED, Slide(6, (3, 3))],
    ]
    cases = [Sliding(x, 9, 19, "winograd-1d") for x in slides]
    cases += [Sliding([Slide(5, dilation=2)], 8, 8, "winograd-1d", side=13, fixed=True, images=1)]
    assert_right(cases, IMAGES)


def test_convolutions_with_one_output_channel():
    cases = [
        Sliding([Slide(19, (9, 9), stride=2)], 1, variant="dots"),
        Sliding([Slide(3)], 8, variant="dots"),
        Sliding([Slide(3, (2, 2), dilation=2), SAME], 5, variant="dots"),
        Sliding([Slide(2), PADDED, Slide(2, (4, 4))], 9, variant="dots"),
        Sliding([PADDED] * 2, 33, variant="dots", side=19, fixed=True, images=1),
    ]
    assert_right(cases, IMAGES)


def test_transposed_convolutions_with_any_count_of_outputs():
    odd, sparse = Slide(3, (1, 1), spacing=2), Slide(2, (1, 2), spacing=3)
    cases = [
        Sliding([odd, sparse], 6, 7),
        Sliding([odd], 33, 5, side=9, fixed=True),
        Sliding([Slide(4, "same", spacing=2)], 5, 6, groups=2),
    ]
    assert_right(cases, IMAGES)


@pytest.mark.parametrize("device", [None, "x86-64-v2"])
def test_convolutions_of_bytes(device):
    require(not device or devices.runs_here(devices.named_hardware(device)), f"a {device}")
    cases = [
        Sliding([PADDED, SAME], 3, 9, input="u8"),
        Sliding([Slide(3, (1, 1), spacing=2)], 70, 5, input="i8"),
    ]
    if device:  # It multiplies in 16 bits, which these variants need.
        cases += [
            Sliding([PADDED, PADDED], 10, 9, "winograd-2", input="u8"),
            Sliding([Slide(2, (1, 0))], 32, 33, "strassen", input="i8"),
        ]
    assert_right(cases, IMAGES, device)


def test_depthwise_convolutions_and_pools():
    cases = [
        Sliding([PADDED, SAME], 19, operation="weighted"),
        Sliding([Slide(1), Slide(3, (2, 2), dilation=2)], 8, operation="weighted", input="u8"),
        Sliding([Slide(2, stride=2)] * 2, 5, operation="max"),
        Sliding([SAME, PADDED], 3, operation="sum", input="i8"),
    ]
    assert_right(cases, IMAGES)


def test_windows_that_go_line_by_line_skip_only_lines_of_zeros():
    tall, dilated = Slide(5, (6, 3), stride=2), Slide(3, (3, 2), dilation=2)
    cases = [
        Sliding([tall, PADDED], 19, operation="weighted"),
        Sliding([dilated, SAME], 16, operation="sum"),
        Sliding([dilated, PADDED], 8, operation="weighted", input="u8"),
        Sliding([tall, dilated], 9, operation="weighted", side=5, fixed=True),
    ]
    random, backend = np.random.default_rng(SEED), Tuner(threads=1).target.backend
    pairs = [(x.kernel, unshared_scheme("direct", (4, 8, 4))) for x in cases]
    assert_close(pairs, backend, [[x.call(random, *sizes) for x in cases] for sizes in IMAGES])


@pytest.mark.parametrize("option", matmul.FAMILY.options, ids=str)
def test_each_option_of_a_search_gives_the_same_results(option):
    cases = [Sliding([SAME, PADDED], 21, 50), Sliding([Slide(1), Slide(1)], 64, 37, groups=2)]
    random, backend = np.random.default_rng(SEED), Tuner(threads=2).target.backend
    schemes = [unshared_scheme("direct", (4, 16, 2), (12, 0, depth)) for depth in (0, 32)]
    changed = [x.model_copy(update=option | {"workgroups": 2}) for x in schemes]
    pairs = [(case.kernel, x) for case, x in zip(cases, changed, strict=True)]
    assert not any(violation(*pair, backend.processor) for pair in pairs)
    assert_close(pairs, backend, [[x.call(random, *sizes) for x in cases] for sizes in IMAGES])


def test_a_search_is_offered_the_options_that_a_kernel_has():
    space, scheme = Tuner(threads=1).target.space, unshared_scheme("direct", (1, 8, 1))
    dense, pool = Sliding([SAME, PADDED], 21, 50), Sliding([PADDED] * 2, 8, operation="max")
    offered = {name for x in space.schemes(kernel_signature(dense.kernel)) for name in x.options}
    assert offered == {"packs-inputs", "columns-first", "fetch-ahead"}
    packed = space.parse(scheme.to_json() | {"packs-inputs": True})
    assert space.violation(kernel_signature(pool.kernel), packed) == "pooling takes no packs-inputs"


def test_products_with_any_columns_and_depth():
    cases = [Product(), Product(rows=1, depth=7), Product(batch=1, columns=21)]
    sizes = [(2, 20, 40, 30), (1, 1, 1, 1), (3, 7, 67, 1100), (1, 130, 48, 512), (2, 3, 5, 0)]
    assert_right(cases, [*sizes, (2, 3, 0, 4), (2, 0, 3, 4), (0, 2, 3, 4)])


def test_constant_weights_have_fixed_sides():
    with pytest.raises(ValidationError, match="run-time columns or depth"):
        Matmul.model_validate(Product(batch=1).kernel.to_json() | {"constant_weights": True})


def test_attention_over_no_keys_gives_zero():
    assert_right([Attending()], [(2, 1, 0), (2, 3, 0), (1, 40, 0), (2, 0, 3), (0, 2, 2), (2, 9, 5)])
