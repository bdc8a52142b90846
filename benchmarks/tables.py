"""Prints results as Markdown, with the machine that they came from."""

from itertools import chain

from tiletune.compiler.iree.compiler import VERSION
from tiletune.system import host
from tiletune.tuner.targets.cpu.devices import host_hardware


def print_table(header, rows):
    for row in chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def print_machine():
    print(f"{host.apple_chip() or host_hardware().name}, {host.cores()} cores, IREE {VERSION}\n")
