"""No sample moves another's result, and no memory that a kernel did not write moves any."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.kernels.cases import (
    Attending,
    Product,
    Slide,
    Sliding,
    epilogue,
    results_of,
    size,
    values,
    with_schemes,
)
from tiletune.compiler.iree.builder import MlirBuilder, MlirValue
from tiletune.compiler.iree.compiler import compile_file
from tiletune.compiler.iree.counters import Counters
from tiletune.compiler.iree.executables import dispatch, executable
from tiletune.compiler.iree.mlir import save
from tiletune.compiler.kernels.families import family_of
from tiletune.compiler.kernels.ranking import violation
from tiletune.compiler.kernels.tiling import unshared_scheme
from tiletune.models.kernels.matmul import Matmul
from tiletune.models.kernels.program import FusedOperand, FusedProgram, FusedStep
from tiletune.models.kernels.rows import Rows
from tiletune.runtime import load
from tiletune.tuner.api import Tuner

PADDED = Slide(3, (1, 1))


def dense(rows=128, **fields):
    return Matmul(
        rows=rows, columns=128, depth=128, epilogue=epilogue([rows, 128], "f32"), **fields
    )


@pytest.mark.parametrize(
    ("kernel", "allowed"),
    [
        (dense(one_image=True), True),
        (dense(size(0, 128), image_pixels=size(1, 64)), True),
        (Sliding([Slide(2)] * 2, 64, 64).kernel, True),
        (dense(), False),
        (dense(size(0, 128)), False),
        (dense(weights="f16", image_pixels=128), False),
        (dense(constant_weights=False, image_pixels=128), False),
        (Sliding([Slide(2)], 64, 64, side=200, images=1).kernel, False),
        (Sliding([Slide(40), Slide(2)], 64, 64, side=40, fixed=True, images=1).kernel, False),
    ],
)
def test_floats_take_strassens_variant_within_images_only(kernel, allowed, tuner):
    processor = tuner.target.backend.processor
    refusal = violation(kernel, unshared_scheme("strassen", (4, 16, 2)), processor)
    assert (refusal is None) == allowed
    assert bool(family_of(kernel).tiles(kernel, "strassen", processor)) == allowed


class Dense:
    """Constant weights, by which each row is a sample, or each seven pixels are."""

    def __init__(self, variant="direct", **fields):
        self.kernel, self.variant = dense(size(0, 40), **fields), variant

    def call(self, random, rows, *_):
        arrays = {"image": values(random, (rows, 128)), "weights": values(random, (128, 128))}
        if self.kernel.weights == "u4":
            arrays["weights"] = values(random, (128, 64), "u8")
            arrays["weight_scales"] = values(random, (4, 128))
            arrays["weight_zero_points"] = np.full((4, 128), 8, np.float32)
        if self.kernel.image_pixels:
            return [rows * 7, 7], arrays | {"image": values(random, (rows, 7, 128))}
        return [rows], arrays


def test_no_value_of_one_sample_changes_a_bit_of_anothers_result():
    """Odd sides put the pixels of two samples in one tile, and leave lanes of padding."""
    images, random = (5, 5, 7), np.random.default_rng(0)
    cases = {
        Dense(): images,
        Dense(weights="u4", weight_block=32, rounded_run=32): images,
        Dense("strassen", image_pixels=size(1, 20)): images,
        Product(): (5, 3, 11, 9),
        Sliding([PADDED] * 2, 3, 9): images,
        Sliding([PADDED] * 2, 9, 9, "winograd-4"): images,
        Sliding([Slide(5, (2, 2))], 9, 9, "winograd-1d"): images,
        Sliding([Slide(1)] * 2, 32, 33, "strassen"): images,
        Sliding([Slide(3, (1, 1), spacing=2)], 3, 9): images,
        Sliding([PADDED] * 2, 9, operation="weighted"): images,
        Attending(): images,
    }
    backend = Tuner(threads=2).target.backend
    clean = [case.call(random, *sizes)[:2] for case, sizes in cases.items()]

    def spoilt(sizes, arrays, factor):
        changed = {
            x: arrays[x].copy() for x in {"image", "queries", "keys", "values"} & set(arrays)
        }
        for array in changed.values():
            array[1::2] *= factor
        return sizes, arrays | changed

    calls = [[spoilt(*x, factor) for x in clean] for factor in (1, 1e6, np.inf, np.nan)]
    before, *others = results_of(with_schemes(cases, backend.processor, random), backend, calls)
    for after in others:
        for case, old, new in zip(cases, before, after, strict=True):
            old, new = (x.reshape(images[0], -1) for x in (old, new))
            assert old[::2].tobytes() == new[::2].tobytes(), case.kernel.text
            assert old[1::2].tobytes() != new[1::2].tobytes()


def test_winograd_along_a_line_lets_no_input_reach_an_output_outside_its_window():
    slides = [Slide(7, (6, 0)), Slide(11, (20, 0), dilation=2), Slide(3, stride=2)]
    cases = [Sliding([slide], 8, 8, "winograd-1d") for slide in slides]
    backend, random, places = Tuner(threads=2).target.backend, np.random.default_rng(0), (20, 23)
    clean = [case.call(random, 1, 60)[:2] for case in cases]

    def spoilt(sizes, arrays, place):
        image = arrays["image"].copy()
        image[:, place] = np.nan
        return sizes, arrays | {"image": image}

    calls = [clean, *([spoilt(*x, place) for x in clean] for place in places)]
    before, *others = results_of(with_schemes(cases, backend.processor, random), backend, calls)
    for place, after in zip(places, others, strict=True):
        for slide, old, new in zip(slides, before, after, strict=True):
            met = [slide.gathered(np.arange(60), 0, tap, -1) for tap in range(slide.taps)]
            reached = (np.array(met) == place).any(axis=0)
            assert np.isnan(new[0, reached]).all()
            assert new[0, ~reached].tobytes() == old[0, ~reached].tobytes()


def test_a_bodys_dispatches_share_counters_that_each_run_of_it_zeroes_once():
    """Three kernels that add 1 run in a loop. A counter left over would skip their work."""
    backend, shape = Tuner(threads=2).target.backend, (200, 16)
    steps = [
        FusedStep(op="read", type="i32"),
        FusedStep(op="literal", type="i32", number=1),
        FusedStep(op="arith.addi", type="i32", args=(0, 1)),
    ]
    operands = [FusedOperand(type="i32", layout=(0, 1))]
    kernel = Rows(program=FusedProgram(loops=shape, operands=operands, steps=steps, results=[2]))
    scheme = unshared_scheme("direct", (1, 16, 1)).model_copy(update={"workgroups": 2})
    built, build, counters = (
        executable(kernel, scheme, backend.processor),
        MlirBuilder(),
        Counters(),
    )
    x = MlirValue("%x", shape, "i32")
    for _ in range(3):
        [x] = dispatch(build, built, [x], [], [x], counters=counters)
    body = "\n".join(build.lines)
    text = f"""{built.text}
        util.func public @main(%first: {x.type}, %turns: tensor<?xi8>) -> {x.type} {{
          %zero = arith.constant 0 : index
          %one = arith.constant 1 : index
          %count = tensor.dim %turns, %zero : tensor<?xi8>
          %last = scf.for %i = %zero to %count step %one iter_args(%x = %first) -> {x.type} {{
            {body}
            scf.yield {x.name} : {x.type}
          }}
          util.return %last : {x.type}
        }}"""
    save(build.parse(text), source := Path("loop.mlirbc"))
    compile_file(source, Path("loop.mlir"), [*backend.device_flags, "--compile-to=stream"])
    commands = re.findall(r"stream\.cmd\.(fill|dispatch)", Path("loop.mlir").read_text())
    assert commands == ["fill", "dispatch", "dispatch", "dispatch"]
    compile_file(source, Path("loop.vmfb"), backend.device_flags)
    for threads in (1, 2):
        model = load("loop.vmfb", threads=threads)
        for turns in (1, 4, 50, 2):
            result = model(np.zeros(shape, np.int32), np.zeros(turns, np.int8))
            np.testing.assert_array_equal(result, 3 * turns)
