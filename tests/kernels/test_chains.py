"""Chains against NumPy at many sizes, and against ONNX Runtime in the models that they fuse."""

import os
from math import prod
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError

from tests.kernels import layers
from tests.kernels.cases import (
    Slide,
    Sliding,
    assert_close,
    epilogue,
    size,
    values,
    with_operands,
    with_schemes,
)
from tests.kernels.test_families import assert_alike, exact_model
from tests.kernels.test_run_time_sizes import IMAGES, PADDED, SAME
from tiletune.compiler.iree import module_text
from tiletune.compiler.passes import chaining
from tiletune.models.kernels.chain import Chain
from tiletune.models.kernels.matmul import Matmul
from tiletune.models.platform import PartialPlatform
from tiletune.models.tiles import Pick
from tiletune.models.work import Timing
from tiletune.runtime import load
from tiletune.tuner.api import Effort, Tuner, model_file
from tiletune.tuner.targets.cpu.devices import host_hardware
from tiletune.tuner.tuning import draft, final_check, model_check

SEED = int(os.environ.get("KERNEL_SEED", 0))
CHAINS = ("kernels", "chains")
PIXELS_IN, PIXELS_OUT = 7, 8


def pointwise(rows, depth, columns):
    program = epilogue([rows, columns], "f32", (1,), (0, 1))
    return Matmul(rows=rows, depth=depth, columns=columns, epilogue=program)


class Chained:
    """A stage is a `Sliding`, or the depth and the columns of a matmul over the pixels."""

    def __init__(self, *stages, variant="direct"):
        self.stages, self.variant, kernels = stages, variant, []
        self.sliding = next((x for x in stages if isinstance(x, Sliding)), None)
        rows = size(PIXELS_IN, 800)
        for stage in stages:
            kernels.append(stage.kernel if stage is self.sliding else pointwise(rows, *stage))
            rows = size(PIXELS_OUT, kernels[-1].sizes[0]) if stage is self.sliding else rows
        self.kernel = Chain(stages=kernels)

    def call(self, random, images, _, *sides):
        sizes, arrays, last = [0] * (PIXELS_OUT + 1), {}, None
        sizes[PIXELS_IN] = images * prod(sides)
        for i, (stage, kernel) in enumerate(zip(self.stages, self.kernel.stages, strict=True)):
            if stage is self.sliding:
                sizes[:PIXELS_IN], own, last = stage.call(random, images, *sides, image=last)
                sizes[PIXELS_OUT] = prod(last.shape[:-1])
            else:
                image = values(random, (sizes[PIXELS_IN], stage[0])) if last is None else last
                own = {"image": image.reshape(-1, stage[0]), "weights": values(random, stage)}
                sums = own["image"].astype(float) @ own["weights"]
                last = with_operands(random, kernel.epilogue, own, sums)
            arrays |= {self.kernel.prefix(i) + name: x for name, x in own.items()}
        return sizes, arrays, last


@pytest.mark.parametrize("workgroups", [1, 2])
def test_chains_are_right_at_any_size_and_stay_within_their_buffers(workgroups):
    tall = Slide(5, (4, 1), dilation=2)
    cases = [
        Chained((5, 19), Sliding([PADDED, SAME], 19, operation="weighted"), (19, 7)),
        Chained((3, 9), (9, 17), Sliding([tall, PADDED], 17, operation="weighted")),
        Chained((4, 8), Sliding([Slide(2, stride=3)] * 2, 8, operation="max")),
        Chained(Sliding([SAME, PADDED], 10, operation="sum"), (10, 30), (30, 4)),
        Chained(Sliding([PADDED, SAME], 3, 11, planar=True), (11, 26)),
        Chained((20, 70), (70, 9)),
    ]
    random, backend = np.random.default_rng(SEED), Tuner(threads=2).target.backend
    if backend.processor.has_spare_adders:
        cases.append(Chained((64, 136), (136, 70), variant="winograd-inner"))
    pairs = with_schemes(cases, backend.processor, random)
    pairs = [(kernel, x.model_copy(update={"workgroups": workgroups})) for kernel, x in pairs]
    sizes = [*IMAGES, (2, 1, 61, 17)]
    assert_close(pairs, backend, [[case.call(random, *x) for case in cases] for x in sizes])


def test_a_signature_cannot_join_stages_that_do_not_fit():
    pool = Sliding([PADDED] * 2, 8, operation="max").kernel
    for stages in ([pointwise(9, 4, 8), pointwise(10, 8, 4)], [pool, pool]):
        with pytest.raises(ValidationError, match="cannot take turns"):
            Chain(stages=stages)


@pytest.fixture(autouse=True)
def always_fusing(monkeypatch):
    """Whether a chain is predicted to pay depends on the processor."""
    monkeypatch.setattr(chaining, "_BENEFIT_OF_DOUBT", 2)


def small_cache_tuner(threads):
    hardware = host_hardware()
    small = hardware.model_copy(update={"l2_bytes": 2**19}).to_json()
    return Tuner(threads=threads, like=PartialPlatform(device=hardware.name, hardware=small))


def mobile_network(g, reads_the_middle=False):
    """A stem with its pool, an inverted residual, and a norm with the matmul after it."""
    x = g.add("Conv", g.input("batch", 3, "height", "width"), g.values((16, 3, 3, 3)), pads=[1] * 4)
    x = g.add("MaxPool", g.add("Relu", x), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    wide = g.add("Relu", g.add("Conv", x, g.values((32, 16, 1, 1)), g.values(32)))
    y = g.add("Conv", wide, g.values((32, 1, 3, 3)), group=32, pads=[1] * 4)
    y = g.add("Add", x, g.add("Conv", g.add("Relu", y), g.values((16, 32, 1, 1))))
    z = g.add("LayerNormalization", g.input(5000, 40), g.values(40), g.values(40))
    z = g.add("MatMul", z, g.values((40, 16)))
    return model_file(
        g.save([y, z, *[g.add("ReduceMean", wide, axes=[2, 3])] * reads_the_middle]),
        typical={"batch": [1], "height": [160], "width": [160]},
    )


def fused_families(tuner, file):
    kernels = [x.signature.kernel for x in tuner.inspect(file, CHAINS) if x.signature]
    return sorted([y.name for y in x.stages] for x in kernels if isinstance(x, Chain))


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_proposal_fuses_layers_and_agrees_with_onnx_runtime(is_recorded, monkeypatch):
    """In a model with a loop, say, IREE places the scratch memory that grows with the width."""
    monkeypatch.setattr(module_text, "suits_buffers", lambda graph: is_recorded)
    graph, tuner = layers.Graph(SEED), small_cache_tuner(2)
    file = mobile_network(graph)
    fused = {name for chain in fused_families(tuner, file) for name in chain}
    assert fused == {"convolution", "pooling", "depthwise convolution", "matmul", "norm"}
    tiles = tuner.propose(file).tiles
    assert tiles.recipe == CHAINS
    tuner.compile(file, Path("m.vmfb"), tiles)
    exact, alone, together = exact_model(file.path), load("m.vmfb", threads=1), load("m.vmfb")
    for batch, height, width in ((1, 160, 160), (3, 1, 2), (2, 37, 301)):
        inputs = graph.sample_inputs(batch=batch, height=height, width=width)
        assert_alike(exact, together, inputs)
        np.testing.assert_equal(together(*inputs), alone(*inputs))


def test_a_middle_that_another_layer_reads_is_stored():
    file = mobile_network(layers.Graph(SEED), reads_the_middle=True)
    chains = fused_families(small_cache_tuner(1), file)
    assert chains and not any("depthwise convolution" in x[1:] for x in chains)


def test_tiles_that_name_no_chains_keep_their_layers_apart(tuner):
    file = mobile_network(layers.Graph(SEED))
    tiles = tuner.propose(file, recipe=["kernels"]).tiles
    compiled = tuner.compile(file, Path("m.vmfb"), tiles)
    assert not compiled.warnings and not any("chain" in name for name in tiles.dispatches)


def test_a_chain_is_searched_and_gives_way_to_its_proposal_if_it_loses(monkeypatch):
    graph, tuner = layers.Graph(SEED), small_cache_tuner(1)
    wide = graph.add("Relu", graph.add("MatMul", graph.input(4000, 16), graph.values((16, 48))))
    file = model_file(graph.save([graph.add("MatMul", wide, graph.values((48, 16)))]))
    [chain] = tuner.inspect(file, ["Chains"])
    assert chain.signature.family == "chain" and len(chain.layers[0].split(" + ")) == 2
    [row] = tuner.tune(file, Effort(trials=4), recipe=["chains"]).rows
    assert row.trials == 4 and len(tuner.store.studies.trials(row.study)) >= 4

    # Real timings cannot be made to win alone and lose in the model.
    other = tuner.target.space.schemes(chain.signature)[1].to_json()
    won = {chain.signature.key: Pick(scheme=other, source="measured")}
    lost = Timing(seconds=2, baseline_seconds=1, speedup=0.5)
    monkeypatch.setattr(draft.Draft, "picks", lambda _: dict(won))
    monkeypatch.setattr(model_check, "against_proposal", lambda *_: [lost])
    monkeypatch.setattr(final_check, "_suspects", lambda *_: [])
    monkeypatch.setattr(final_check, "_is_faster", lambda _: True)
    report = tuner.tune(file, Effort(trials=1, search_on=True), recipe=["chains"])
    [pick] = (x.pick for x in report.rows)
    assert (report.recipe, pick.evidence) == (CHAINS, "taken-back") and pick.scheme != other
    assert "the whole model ran at 0.50x of its proposal" in report.notes
