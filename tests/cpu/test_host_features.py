"""Hosts whose features differ from those of their processor's name."""

from pathlib import Path

import pytest

from tests.support.samples import KINDS, write
from tiletune.compiler.iree.compiler import empty_model
from tiletune.runtime import processor
from tiletune.runtime.bindings import iree
from tiletune.runtime.module_file import build_of, entry_point, open_module, read_file
from tiletune.system import host
from tiletune.tuner.api import Tuner, model_file
from tiletune.tuner.targets.cpu import devices


@pytest.fixture
def pretend(monkeypatch):
    """The real compiler lists a processor's features and then the changes, as for `host`."""

    def forget():
        for cached in (devices.host_hardware, devices.named_hardware, devices._ask_compiler):
            cached.cache_clear()

    def be(architecture, name, changes, linux_flags=""):
        other = [
            *devices._flags(architecture, name),
            f"--iree-llvmcpu-target-cpu-features={changes}",
        ]
        asked = "--iree-llvmcpu-target-cpu=host"
        monkeypatch.setattr(
            devices, "empty_model", lambda x: empty_model(other if asked in x else x)
        )
        monkeypatch.setattr(host, "architecture", lambda: architecture)
        monkeypatch.setattr(host, "apple_chip", lambda: None)
        monkeypatch.setattr(processor, "_linux_flags", lambda: set(linux_flags.split()))
        forget()
        return devices.host_hardware()

    yield be
    forget()


def test_a_hidden_feature_is_neither_used_nor_demanded(pretend):
    hardware = pretend("x86_64", "znver4", "-avx512f,-gfni")
    assert (hardware.vector_bytes, hardware.registers) == (32, 16)
    Tuner(threads=1).compile(model_file(write(KINDS["matmul"])), Path("m.vmfb"))
    module = open_module(read_file(Path("m.vmfb")), iree.VmInstance())
    needed = build_of(entry_point(module, None)).features
    assert "avx2" in needed and not [x for x in needed if x.startswith(("avx512", "gfni"))]


def test_a_hidden_feature_that_no_code_uses_leaves_the_platform_as_it_was(pretend):
    assert pretend("x86_64", "znver3", "-mwaitx,-rdpru,-pku").features == ()


def test_linux_tells_what_llvm_cannot_of_an_arm_processor(pretend):
    unnamed = pretend("aarch64", "generic", "+neon", "fp asimd asimddp")
    assert "dotprod" in devices.features(unnamed) and "i8mm" not in devices.features(unnamed)
    assert "-dotprod" in pretend("aarch64", "neoverse-n1", "+neon", "fp asimd").features
