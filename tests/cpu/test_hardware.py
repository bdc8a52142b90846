"""`calibrate` corrects a description that the processor contradicts, and no other."""

import json
from pathlib import Path

import pytest

from tests.support.programs import require
from tiletune.compiler.iree import hardware_probes as probes
from tiletune.models.cpu.hardware import CpuHardware
from tiletune.system import host
from tiletune.tuner.analysis import calibration
from tiletune.tuner.api import Tuner
from tiletune.tuner.measuring.hardware import corrected

KIB, CHAINS = 1024, 12
DESCRIBED = CpuHardware(name="made-up", architecture="x86_64", vector_bytes=32, registers=16)


def machine(l1_kib, l2_kib, pipes, latency=4):
    """The cycles of each probe on a made-up processor."""

    def load(size):
        return 4 if size * 0.75 <= l1_kib * KIB else 14 if size * 0.75 <= l2_kib * KIB else 45

    cycles = {probes.chase_name(x): load(x) for x in probes.CACHE_SIZES}
    cycles |= {probes.multiply_name(x): max(latency, x / pipes) for x in (1, CHAINS)}
    return cycles.__getitem__


@pytest.mark.parametrize(
    ("true", "changes"),
    [
        ((32, 512, 2), {}),
        ((48, 1280, 2, 5), {}),
        ((32, 2048, 1), {"l2_bytes": 2048 * KIB, "vector_pipes": 1}),
        ((128, 512, 4), {"l1_bytes": 128 * KIB, "vector_pipes": 4}),
        ((32, 128, 2), {"l2_bytes": 128 * KIB}),
        ((2**20, 2**20, 2), {}),
    ],
)
def test_only_a_clear_contradiction_changes_the_description(true, changes):
    assert corrected(DESCRIBED, machine(*true), CHAINS) == DESCRIBED.model_copy(update=changes)


def test_a_chase_visits_every_line():
    for size in probes.CACHE_SIZES:
        lines, line, steps = size * 3 // 4 // 64, probes._INCREMENT, 1
        while line % lines and steps <= lines:
            line, steps = (line * probes._FACTOR + probes._INCREMENT) % lines, steps + 1
        assert steps == lines


def test_later_commands_go_by_the_correction_until_it_no_longer_holds(tiletune, monkeypatch):
    require(not host.apple_chip(), "a processor other than Apple's")
    described, found = Tuner(threads=1).platform, {"l2_bytes": 48 * KIB}
    # Timings cannot be made to contradict this machine's true description.
    monkeypatch.setattr(calibration, "measured_hardware", lambda _, x: x.model_copy(update=found))
    said = tiletune("calibrate", "--threads=1", "--budget=1s").out
    assert f"l2_bytes is {48 * KIB}, measured" in said
    assert Tuner(threads=2).platform.hardware == described.hardware | found
    assert Tuner(like=described.partial).platform == described

    [kept] = Path("data/hardware").iterdir()
    text = kept.read_text()
    kept.write_text(json.dumps({"name": "x"}))
    assert "calibrate again" in tiletune("propose", "matmul_8x8x8_f32", code=2).err
    kept.write_text(text)
    found.clear()
    assert tiletune("calibrate", "--threads=1", "--budget=1s", "--json").json["corrections"] == {}
    assert Tuner(threads=1).platform == described
