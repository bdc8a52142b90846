"""Apple's chips are reached from the CPU target too."""

import pytest

from tiletune.tuner.api import Tuner


@pytest.mark.parametrize(
    ("device", "cores"),
    [("Apple A18 Pro", "apple-m4"), ("apple-a14", "apple-m1"), ("apple-m5-max", "apple-m4")],
)
def test_apple_chips_reach_their_target_from_the_cpus(device, cores):
    platform = Tuner(device=device.replace(" ", "-")).platform
    assert (platform.target, platform.hardware["name"]) == ("apple-m1", cores)
