"""Prints results as Markdown, with the machine that they came from."""

import platform
from importlib.metadata import distributions
from itertools import chain

from tiletune.compiler.iree.compiler import VERSION
from tiletune.system import host
from tiletune.tuner.targets.cpu.devices import host_hardware

_PACKAGES = ("tiletune", "onnxruntime", "openvino", "numpy")


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def machine():
    """What a reader of someone else's results must know. It names no host and no user."""
    versions = {x.name: x.version for x in distributions() if x.name in _PACKAGES}
    return {
        "processor": host.apple_chip() or host_hardware().name,
        "cores": host.cores(),
        "hardware": host_hardware().to_json(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "iree": VERSION,
        "packages": versions,
    }


def print_machine():
    print(f"{host.apple_chip() or host_hardware().name}, {host.cores()} cores, IREE {VERSION}\n")
