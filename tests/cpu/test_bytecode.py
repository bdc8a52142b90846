"""Bytecode with aligned resources, at the sizes at which LLVM does not map a file."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tiletune.compiler.iree import compiler, mlir

# The heap gives 16 bytes of alignment, so an unmapped file would parse once in 128 tries.
ALIGNMENT = 2048


def module_of(count, filler=0, alignment=ALIGNMENT):
    digits = (alignment.to_bytes(4, "little") + np.arange(count, dtype="f").tobytes()).hex()
    module = mlir.parse(
        f"""module attributes {{test.filler = "{"x" * (200 + filler)}"}} {{
          util.global @w = dense_resource<w> : tensor<{count}xf32> }}
        {{-# dialect_resources: {{ builtin: {{ w: "0x{digits}" }} }} #-}}"""
    )
    return module, digits.upper()


def written_plainly(module):
    with (path := Path("plain.mlirbc")).open("wb") as file:
        module.write_bytecode(file)
    return path


@pytest.fixture(params=["small", "whole pages"])
def awkward(request):
    if request.param == "small":
        return module_of(64)
    found = module_of(8192, -written_plainly(module_of(8192)[0]).stat().st_size % 4096)
    assert written_plainly(found[0]).stat().st_size % 4096 == 0
    return found


def test_stock_iree_reads_what_we_save(awkward):
    module, digits = awkward
    mlir.save(module, Path("saved.mlirbc"))
    command = [compiler._PROGRAMS / "iree-compile", "saved.mlirbc", "--compile-to=input"]
    assert digits in subprocess.check_output(command, text=True)


def test_resources_that_need_no_filler_are_padded_too():
    sizes = set()
    for filler in range(64):
        module = module_of(64, filler, alignment=64)[0]
        mlir.save(module, Path("saved.mlirbc"))
        sizes.add(Path("saved.mlirbc").stat().st_size)
    assert min(sizes) >= 4 * 4096


def test_we_read_what_others_save_and_leave_it_as_it_is(awkward):
    module, digits = awkward
    before = (path := written_plainly(module)).read_bytes()
    assert digits in str(mlir.load(path))
    compiler.compile_file(path, Path("out.mlir"), ["--compile-to=input"])
    assert digits in Path("out.mlir").read_text() and path.read_bytes() == before
