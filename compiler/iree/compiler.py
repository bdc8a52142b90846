"""Runs the stock IREE compiler."""

import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import psutil

from ...models.errors import BadInput, TiletuneError
from ...system.children import GIB, Exit, Limits, run
from ...system.faults import raise_machine_fault
from ...system.memory import LARGE_PAGES
from ...system.settings import Settings
from .bytecode import readable
from .mlir import Operation, enclosing, parse, save, symbol

_PACKAGE = distribution("iree-base-compiler")
VERSION = _PACKAGE.version
# The native programs: the console scripts add half a second, and their children outlive them.
_PROGRAMS = Path(str(_PACKAGE.locate_file("iree/compiler/_mlir_libs")))

_MEMORY_SHARE = 0.6
WHOLE_MODEL = Limits(
    seconds=3600,
    memory_bytes=GIB * (Settings().compile_memory_gib or 0)
    or _MEMORY_SHARE * psutil.virtual_memory().total,
)
BYTECODE = "--emit-mlir-bytecode"
MARK_ROOTS = "--iree-codegen-add-tuner-attributes"
OFFSETS_IN_BINDINGS = "--iree-scheduling-optimize-bindings=false"
"""Keeps buffers' offsets out of dispatches' code. They differ by chance between two compiles."""
WITHOUT_WEIGHTS = ("--mlir-elide-elementsattrs-if-larger=4096",)
KEEP_F64 = "--iree-input-demote-f64-to-f32=false"
UNVERIFIED = "--verify=false"
ONLY_KERNELS = (
    UNVERIFIED,
    "--iree-opt-const-eval=false",
    "--iree-opt-const-expr-hoisting=false",
    "--iree-llvmcpu-link-ukernel-bitcode=false",
    "--iree-llvmcpu-debug-symbols=false",
    "--iree-vm-emit-polyglot-zip=false",
)
"""Halves the time for a module with no dispatch of IREE's, whose passes then have little to do."""
CONFIGURED = "executable-configurations"


class CompileError(TiletuneError):
    def __init__(self, ending: Exit) -> None:
        super().__init__(f"IREE cannot compile this: {ending.cause}")
        self.ending = ending


def compile_file(
    source: Path, output: Path, flags: Sequence[str], limits: Limits = WHOLE_MODEL
) -> None:
    """Relative paths in `flags` are the user's, and count from the current folder."""
    _run([_PROGRAMS / "iree-compile"], source, output, flags, limits)


def compile_with_cached_transients(source: Path, output: Path, flags: Sequence[str]) -> None:
    """Compiles to a module whose large working memory outlasts a call; see `transients`."""
    program = [sys.executable, "-P", "-m", f"{__package__}.paused_compile"]
    _run(program, source, output, flags, WHOLE_MODEL)


def transform_file(source: Path, output: Path, flags: Sequence[str]) -> None:
    _run([_PROGRAMS / "iree-opt"], source, output, [*flags, "--emit-bytecode"], WHOLE_MODEL)


def kernel_script_flag(script: Path, *passes: str) -> str:
    """Runs some passes and then a transform script on each dispatch, before IREE configures it."""
    if any(character in str(script) for character in "{}\"'"):
        raise BadInput(f"{script}: IREE cannot be given a path with braces or quotes")
    interpreter = f"iree-preprocessing-transform-interpreter{{transform-spec-path={{{script}}}}}"
    steps = ",".join([*passes, interpreter])
    nested = f"builtin.module(hal.executable.variant(builtin.module({steps})))"
    return f"--iree-hal-preprocess-executables-with={nested}"


def substitution_flags(functions: Sequence[Operation], folder: Path) -> list[str]:
    """Saves configured dispatches, for the compiler to take in place of its own.

    They must come from a compile with `OFFSETS_IN_BINDINGS`.
    """
    executables = {symbol(x): x for x in (enclosing(f, "hal.executable") for f in functions)}
    flags = [OFFSETS_IN_BINDINGS] * bool(executables)
    for number, (name, executable) in enumerate(executables.items()):
        save(executable, path := folder.absolute() / f"{number}.mlirbc")
        flags.append(f"--iree-hal-substitute-executable-configuration={name}={path}")
    return flags


def empty_model(device_flags: Sequence[str]) -> Operation:
    """A model with one trivial kernel, which shows how IREE describes a device."""
    with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
        source, output = Path(folder) / "in.mlir", Path(folder) / "out.mlir"
        source.write_text(
            "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {"
            " %y = arith.negf %x : tensor<4xf32> return %y : tensor<4xf32> }"
        )
        compile_file(source, output, [*device_flags, "--compile-to=executable-sources"])
        return parse(output.read_text())


def _run(
    program: Sequence[str | Path], source: Path, output: Path, flags: Sequence[str], limits: Limits
) -> None:
    with readable(source) as padded:
        command = [*program, padded.absolute(), *flags, "-o", output.absolute()]
        ending = run(command, limits, environment=LARGE_PAGES)
    if ending.status == "failed":
        name = Path(program[0]).name
        raise_machine_fault(name, ending.code, ending.output, [output.absolute().parent])
    if ending.status != "ok":
        raise CompileError(ending)
