import json
import os
import random
from pathlib import Path

import numpy as np
import onnx
import pytest

from benchmarks.emulated import GPU_RECIPE
from benchmarks.lone import dispatches_of
from benchmarks.onnx_reference import reference
from benchmarks.zoo import emulated
from tests.support.programs import require_emulator
from tests.support.samples import KINDS, SMALL_NET, model, normal, onnx_model, write
from tiletune.compiler.builds import describe
from tiletune.compiler.iree.program import Program
from tiletune.system import host
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.measuring import dispatches
from tiletune.tuner.targets.apple_m1_gpu import attributes

pytestmark = pytest.mark.skipif(bool(host.apple_chip()), reason="a Mac needs no emulator")
both = pytest.mark.parametrize("target", ["apple-m1", "apple-m1-gpu"])


@pytest.mark.parametrize(
    ("target", "words"),
    [("apple-m1", []), ("apple-m1", ["--recipe", "channels-last"]), ("apple-m1-gpu", [])],
)
def test_proposed_tiles_reach_the_configured_ir_and_give_the_same_results(target, words, tiletune):
    rows = tiletune("propose", SMALL_NET, "--target", target, *words, "--json").json["rows"]
    picks = {row["name"]: row["pick"] for row in rows if "scheme" in row["pick"]}
    assert picks and {pick["source"] for pick in picks.values()} == {"predicted"}
    tiletune(
        "compile",
        SMALL_NET,
        "--import-tiles",
        "tiles.json",
        "-o",
        "out.vmfb",
        "--emit-configured",
        "ir.mlir",
    )
    backend = Tuner(target).target.backend
    found = {f.name: f for f in Program(Path("ir.mlir")).functions}
    for name, pick in picks.items():
        read = backend.space.parse(describe(backend, found[name]).default_scheme)
        assert list(read.main_tiles) == list(type(read).model_validate(pick["scheme"]).main_tiles)
    require_emulator(target)
    assert "emulated, not timed" in tiletune("check", "tiles.json", "--model", SMALL_NET).out


@both
@pytest.mark.parametrize(
    "kind", ["half matmul", "batch matmul", "convolution", "depthwise", "elementwise"]
)
def test_sampled_schemes_are_right_under_emulation(target, kind):
    require_emulator(target)
    tuner = Tuner(target, emulate=True)
    for lone in dispatches_of(tuner, model(KINDS[kind]), GPU_RECIPE * ("gpu" in target)):
        schemes = random.Random(0).sample(tuner.target.space.schemes(lone.signature), 2)
        outcomes = lone.measure([scheme.to_json() for scheme in schemes], "search", rounds=0)
        assert "ok" in {o.status for o in outcomes} <= {"ok", "duplicate"}, outcomes


@both
def test_the_timing_path_runs_but_an_emulators_time_is_dropped(target, monkeypatch):
    require_emulator(target)
    results, compare = [], dispatches.compare
    monkeypatch.setattr(dispatches, "compare", lambda *x: results.extend(compare(*x)) or results)
    for lone in dispatches_of(Tuner(target, emulate=True), model()):
        [outcome] = lone.measure(
            [lone.tuner.target.space.shortlist(lone.signature)[0].to_json()], "search", 1
        )
    assert results[0].timing.seconds > 0 and (outcome.status, outcome.timing) == ("ok", None)


def test_what_lavapipe_cannot_check_is_unchecked():
    require_emulator("apple-m1-gpu")
    for lone in dispatches_of(Tuner("apple-m1-gpu", emulate=True), model(KINDS["row sum"])):
        scheme = lone.tuner.target.space.schemes(lone.signature)[-1]
        [outcome] = lone.measure([scheme.to_json()], "search", rounds=0)
    assert outcome.status == "unchecked" and "subgroup" in outcome.detail


def test_a_gpu_export_configures_the_same_kernels(tiletune):
    tiletune("propose", SMALL_NET, "--target", "apple-m1-gpu")
    flags = tiletune(
        "export", "tiles.json", "--model", SMALL_NET, "-o", "spec.mlir", "--json"
    ).json["flags"]
    assert attributes.METAL_FLAGS[0] in flags and "BaseVectorize" in Path("spec.mlir").read_text()


@both
def test_tune_says_what_it_needs(target, tiletune):
    message = tiletune("tune", write(KINDS["matmul"]), "--target", target, code=2).err
    assert all(word in message for word in ("apple-m1", "propose", "--server"))


def test_a_learned_mode_without_data_says_so(tiletune):
    words = ["propose", write(KINDS["matmul"]), "--mode", "svrcyc", "--target"]
    assert "no apple-m1-gpu measurements yet; using scyc" in tiletune(*words, "apple-m1-gpu").err
    assert "no apple-m1 measurements yet" in tiletune(*words, "apple-m1").err


def test_a_later_chip_is_recorded_as_itself_and_cpu_means_it(tiletune, monkeypatch):
    answers = (
        "hw.nperflevels) echo 2;; hw.perflevel0.name) echo Super;; "
        "hw.perflevel1.name) echo Performance;; "
        "hw.perflevel0.physicalcpu) echo 6;; hw.perflevel1.physicalcpu) echo 12;;"
    )
    write(f"#!/bin/sh\ncase $2 in {answers} esac", "sysctl").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)
    monkeypatch.setattr(host, "apple_chip", lambda: "apple-m5-max")
    tiletune("propose", write(KINDS["matmul"]))
    platform = json.loads(Path("tiles.json").read_text())["platform"]
    assert [platform[x] for x in ("target", "device", "threads")] == [
        "apple-m1",
        "apple-m5-max",
        18,
    ]
    assert Tuner().target.backend.machine().driver == "local-task"
    assert Tuner("apple-m1-gpu").target.backend.machine().driver == "metal"


def test_convolutions_with_biases_and_padding_are_vectorized_and_right(tiletune):
    require_emulator("apple-m1-gpu")
    padded = {"pads": [1] * 4}
    nodes = [
        ("Conv", "x w b", "sums", padded),
        ("Relu", "sums", "active"),
        ("Conv", "active v b", "more", padded),
        ("Add", "more active", "joined"),  # Used twice, `active` is padded by a bare copy.
        ("GlobalAveragePool", "joined", "y"),
    ]
    weights = {"w": normal(32, 16, 3, 3), "v": normal(32, 32, 3, 3), "b": normal(32)}
    file = onnx_model(nodes, [1, 16, 16, 16], [1, 32, 1, 1], weights)
    rows = tiletune("propose", file, "--target", "apple-m1-gpu", "--json").json["rows"]
    picks = [row["pick"] for row in rows if "_conv_" in row["name"]]
    assert [pick["scheme"]["tile-sizes"]["thread"][3] % 4 for pick in picks] == [0, 0]
    assert "same outputs" in tiletune("check", "tiles.json", "--model", file).out


def test_a_choice_that_holds_for_whole_vectors_compiles_and_is_right(tiletune):
    """A bidirectional LSTM has one for its direction, and one for the step that it notes."""
    require_emulator("apple-m1-gpu")
    nodes = [("LSTM", "x w r", "y", {"hidden_size": 256, "direction": "bidirectional"})]
    weights = {"w": normal(2, 1024, 8) / 4, "r": normal(2, 1024, 256) / 16}
    file = onnx_model(nodes, [5, 1, 8], [5, 2, 1, 256], weights)
    tuner = emulated.tuner_for("apple-m1-gpu")
    tuner.compile(model_file(file), module := Path("m.vmfb"), check=False)
    x = normal(5, 1, 8)
    [got] = emulated.run(module, "main", "apple-m1-gpu", [x], 1, 120)
    np.testing.assert_allclose(got, reference(onnx.load(file))({"x": x})[0], atol=1e-5)
