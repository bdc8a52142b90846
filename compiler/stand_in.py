"""Builds a probe from a signature alone: the same loops, maps, types and op mix, and no weights."""

from pathlib import Path

from ..models.errors import BadInput
from ..models.signature import Signature
from .backend import Backend, flags_for
from .iree import probe
from .iree.annotations import CONFIG, TRANSLATION
from .iree.compiler import BYTECODE, CONFIGURED, MARK_ROOTS, CompileError, compile_file, empty_model
from .iree.mlir import Operation, parse, save, walk
from .iree.program import Program
from .iree.recipes.steps import flags_of
from .iree.stand_in_text import KERNEL, kernel_text


class Unbuildable(BadInput):
    pass


def write(backend: Backend, signature: Signature, path: Path) -> None:
    kernel, buffers = kernel_text(signature)
    text = probe.probe_text(
        empty_model(backend.device_flags), KERNEL, buffers, probe.repeats(signature), kernel
    )
    for recipe in ((), ("named-convolutions",)):
        try:
            _configure(backend, parse(text), path, *flags_of(recipe, None))
        except (BadInput, CompileError) as error:
            raise Unbuildable(
                f"no valid dispatch has this signature: {error}", "signature"
            ) from None
        built = Program(path).functions[0].signature
        if built and built.loops == signature.loops:
            return
    raise Unbuildable("IREE gives a dispatch with this signature other loops", "signature")


def retarget(backend: Backend, source: Path, path: Path) -> None:
    """Writes a probe again for another backend, with that backend's default tiles."""
    program = Program(source)
    function = program.functions[0]
    for op in walk(program.module):
        for name in (CONFIG, TRANSLATION, "root_op"):
            if name in op.attributes:
                del op.attributes[name]
    for op in list(walk(program.module, "iree_codegen.dispatch_config")):
        op.erase()
    _configure(backend, probe.around(empty_model(backend.device_flags), function, times=1), path)


def _configure(backend: Backend, module: Operation, path: Path, *flags: str) -> None:
    source = path.with_suffix(".source")
    save(module, source)
    stages = ("--compile-from=executable-sources", f"--compile-to={CONFIGURED}")
    try:
        compile_file(source, path, flags_for(backend, *stages, *flags, MARK_ROOTS, BYTECODE))
    finally:
        source.unlink()
