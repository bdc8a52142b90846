"""From the file that a user names to one self-contained module."""

import mmap
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from ..models.errors import BadInput, missing_extra
from ..models.typical import Typical, typical_words
from ..models.values import Value, digest
from ..runtime.description import Interface, TensorSpec
from ..system.children import run
from ..system.files import file_digest, read_text, replacing, require_file
from ..system.module_cache import ModuleCache
from .backend import Backend
from .builds import flags_for
from .iree.compiler import BYTECODE, WHOLE_MODEL, CompileError, compile_file, transform_file
from .iree.dynamic_sizes import write_dynamic_sizes
from .iree.mlir import Operation, ir, load, save, walk
from .iree.resources import inline_resources
from .mlir.computed_sizes import seal_computed_sizes
from .mlir.entry import entry_name, fix_sizes, read_entry
from .mlir.failures import layer_at_fault, unsupported_message, unsupported_operators
from .mlir.importer import ImportRequest, ImportResult
from .mlir.interface import describe_functions, interface_of
from .mlir.locations import keep_layer_names
from .mlir.typical_sizes import dynamic_sizes

MAX_MODEL_BYTES = 16 * 2**30
_BYTECODE_MAGIC = b"ML\xefR"
_EXTERNAL_DATA_KEY = b"\x08location"


class ModelFile(Value):
    path: Path
    name: str = Field(description="The file's name as the user knows it; its ending is the format.")
    function: str | None = None
    dims: dict[str, int] = {}
    typical: Typical = {}
    parameters: dict[str, Path] = Field(
        default={}, description="IREE parameter archives, by scope."
    )
    inputs: dict[str, Path] = Field(default={}, description="Real inputs, by name or position.")
    untrusted: bool = False

    @property
    def is_onnx(self) -> bool:
        return self.name.lower().endswith(".onnx")

    def arguments(self) -> list[str]:
        """The same, as words of a command."""
        words = [f"./{self.name}" if self.name.startswith("-") else self.name]
        words += [f"--function={self.function}"] if self.function else []
        words += [f"--dim={name}={size}" for name, size in self.dims.items()]
        words += [f"--typical={word}" for word in typical_words(self.typical)]
        return words + [f"--parameters={scope}={x.name}" for scope, x in self.parameters.items()]

    def identity(self) -> str:
        """The same for every copy of a model, wherever it lies."""
        files = [self.path, *self.parameters.values(), *_weight_files(self)]
        contents = [file_digest(require_file(path, MAX_MODEL_BYTES)) for path in files]
        fixed = {name.lower(): size for name, size in self.dims.items()}
        typical = {name.lower(): sizes for name, sizes in self.typical.items()}
        return digest(contents, self.function, fixed, *([typical] if typical else []))


class Model(Value):
    module: str


@dataclass(frozen=True)
class _Source:
    """A file that IREE can read, with what only the user's own file tells."""

    path: Path
    text: str | None = None
    interface: Interface | None = None


def read_model(file: ModelFile, backend: Backend, modules: ModuleCache) -> Model:
    """The module is at IREE's `abi` stage: one dialect mix, whatever the file's was."""
    require_file(file.path, MAX_MODEL_BYTES)
    with tempfile.TemporaryDirectory(dir=modules.folder) as scratch:
        source = _as_mlir(file, Path(scratch))
        return Model(module=modules.add(lambda path: _lower(file, backend, source, path)))


def parameter_paths(file: ModelFile) -> list[str]:
    pairs = file.parameters.items()
    return [f"{scope}={require_file(path)}" if scope else str(path) for scope, path in pairs]


def real_inputs(file: ModelFile, model: Model, modules: ModuleCache) -> dict[int, str]:
    """Checks the user's inputs against the entry point, and adds them to the modules."""
    module = load(modules.path(model.module))
    specs = interface_of(module, read_entry(module, file.function).name).inputs
    names = [spec.name for spec in specs]
    positions = {
        key.lower(): i for i, name in enumerate(names) for key in (str(i), f"arg{i}", name)
    }
    found: dict[int, str] = {}
    for name, path in file.inputs.items():
        if name.lower() not in positions:
            raise BadInput(f"the model has no input {name!r}; it has {', '.join(names) or 'none'}")
        _check_input(path, specs[positions[name.lower()]])
        found[positions[name.lower()]] = modules.copy(path)
    return found


def _check_input(path: Path, spec: TensorSpec) -> None:
    try:
        array = np.lib.format.open_memmap(require_file(path), mode="r")
    except ValueError as error:
        raise BadInput(f"{path}: not a NumPy .npy file of numbers: {error}") from None
    shape = array.shape if spec.shape is None else spec.shape
    fits = len(shape) == array.ndim and all(
        not isinstance(n, int) or n == m for n, m in zip(shape, array.shape, strict=True)
    )
    takes_integers = spec.dtype is not None and "int" in spec.dtype.name
    kinds = "b" if spec.element == "i1" else "biu" if takes_integers else "biuf"
    if not fits or array.dtype.kind not in kinds:
        raise BadInput(f"{path}: holds {array.dtype} {array.shape}, but the model takes {spec}")


def _as_mlir(file: ModelFile, scratch: Path) -> _Source:
    source, text = file.path, None
    with file.path.open("rb") as opened:
        is_bytecode = opened.read(4) == _BYTECODE_MAGIC
    if not file.is_onnx and not is_bytecode:
        source = scratch / "text.mlir"
        try:
            text = read_text(file.path, MAX_MODEL_BYTES)
        except BadInput:
            raise BadInput(
                f"{file.name}: neither UTF-8 MLIR text, MLIR bytecode nor .onnx"
            ) from None
        source.write_text(text, encoding="utf-8")
    if not file.is_onnx and not file.untrusted:
        return _Source(source, text)
    # In a child: importing holds several copies of the weights, and parsers crash on bad files.
    request = ImportRequest(
        source=source,
        output=scratch / "imported.mlirbc",
        is_onnx=file.is_onnx,
        dims=file.dims,
        untrusted=file.untrusted,
    )
    command = [sys.executable, "-P", "-m", f"{__package__}.mlir.importer", request.model_dump_json()]
    ending = run(command, WHOLE_MODEL)
    if ending.status != "ok":
        raise BadInput(f"{file.name}: cannot be read: {ending.cause}", "model")
    result = ImportResult.model_validate_json(ending.output.splitlines()[-1])
    result.raise_error(file.name)
    return _Source(request.output, text, result.interface)


def _lower(file: ModelFile, backend: Backend, source: _Source, output: Path) -> None:
    try:
        compile_file(source.path, output, flags_for(backend, "--compile-to=abi", BYTECODE))
        for path in parameter_paths(file):
            # Braces keep the pass option's parser from splitting the path at spaces and commas.
            with replacing(output) as draft:
                transform_file(output, draft, [f"--iree-io-import-parameters=paths={{{path}}}"])
    except CompileError as error:
        raise BadInput(_why_unreadable(file, backend, source, error), "model") from None
    module = load(output)
    _require_weights(module)
    inline_resources(module)
    named = file.function or not list(walk(module, "util.func"))
    chosen = entry_name(module, file.function) if named else None
    if file.dims and not file.is_onnx:
        fix_sizes(module, file.function, file.dims)
    seal_computed_sizes(module)
    describe_functions(module, chosen, source.interface, source.text)
    _note_typical_sizes(module, file)
    keep_layer_names(module, source.path)
    with replacing(output) as draft:  # The module may still map the file.
        save(module, draft)


def _note_typical_sizes(module: Operation, file: ModelFile) -> None:
    try:
        name = entry_name(module, file.function)
    except BadInput:  # It has several functions, and none is chosen.
        if file.typical:
            raise
        return
    interface = interface_of(module, name)
    sizes = dynamic_sizes(interface.inputs, file.typical)
    entry = {"function": name, "stateful": interface.stateful}
    write_dynamic_sizes(module, sizes.model_copy(update=entry))


def _why_unreadable(file: ModelFile, backend: Backend, source: _Source, error: CompileError) -> str:
    flags = flags_for(backend, "--compile-to=abi")
    if file.is_onnx and (obstacles := unsupported_operators(source.path, flags)):
        return f"{file.name}: {unsupported_message(obstacles)}"
    if fault := layer_at_fault(error.ending):
        return f"IREE cannot read {file.name} {fault}"
    cause = error.ending.cause.replace(str(source.path.absolute()), file.name)
    return f"IREE cannot read {file.name}: {cause}"


def _weight_files(file: ModelFile) -> list[Path]:
    """Parsing a large model is slow, so only one that may name a file is parsed."""
    if not file.is_onnx or file.untrusted:
        return []
    with (
        require_file(file.path, MAX_MODEL_BYTES).open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents,
    ):
        if contents.find(_EXTERNAL_DATA_KEY) < 0:
            return []
    try:
        from .mlir.onnx_models import weight_files
    except ModuleNotFoundError:
        raise missing_extra("Reading ONNX", "onnx") from None
    return weight_files(file.path)


def _require_weights(module: Operation) -> None:
    for op in walk(module, "util.global", "flow.tensor.constant"):
        for value in (op.attributes[x] for x in ("initial_value", "value") if x in op.attributes):
            if type(value) is ir.Attribute and ".parameter.named" in str(value)[:30]:
                raise BadInput(
                    f"no archive holds {value}; pass --parameters SCOPE=FILE", "parameters"
                )
