"""From the file that a user names to a stored model, with its weights in it."""

import mmap
import sys
import tempfile
from pathlib import Path

from pydantic import Field

from ..models.errors import BadInput, missing_extra
from ..models.typical import Typical, typical_words
from ..models.values import Record, digest
from ..system.children import run
from ..system.files import file_digest, read_text, replacing, require_file
from ..system.memory import LARGE_PAGES
from ..system.module_cache import ModuleCache
from .backend import Backend, flags_for
from .importer import ImportRequest, ImportResult
from .iree.compiler import BYTECODE, WHOLE_MODEL, CompileError, compile_file, transform_file
from .iree.dynamic_sizes import write_dynamic_sizes
from .iree.failures import layer_at_fault
from .iree.mlir import Operation, ir, load, save, walk
from .iree.resources import inline_resources
from .mlir.entry import entry_name, fix_sizes
from .mlir.interface import describe_functions, interface_of
from .mlir.locations import keep_layer_names
from .real_inputs import by_position
from .sources import source_at
from .typical_sizes import dynamic_sizes

MAX_MODEL_BYTES = 16 * 2**30
_BYTECODE_MAGIC = b"ML\xefR"
_EXTERNAL_DATA_KEY = b"\x08location"


class ModelFile(Record):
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
        """A PyTorch program keeps its name, while `path` is the ONNX file that was made of it."""
        return self.name.lower().endswith((".onnx", ".pt2"))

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


def read_model(file: ModelFile, backend: Backend, modules: ModuleCache) -> str:
    """Stores an ONNX file's graph, or MLIR of any dialect at IREE's `abi` stage. Gives its name."""
    require_file(file.path, MAX_MODEL_BYTES)
    if file.is_onnx:
        model = modules.add(lambda path: _import(file, file.path, path))
        source_at(modules.path(model)).entry(file.function)
        return model
    with tempfile.TemporaryDirectory(dir=modules.folder) as scratch:
        source, text = _readable(file, Path(scratch))
        return modules.add(lambda path: _lower(file, backend, source, text, path))


def parameter_paths(file: ModelFile) -> list[str]:
    pairs = file.parameters.items()
    return [f"{scope}={require_file(path)}" if scope else str(path) for scope, path in pairs]


def real_inputs(file: ModelFile, model: str, modules: ModuleCache) -> dict[int, str]:
    """Checks the user's inputs against the entry point, and adds them to the modules."""
    source = source_at(modules.path(model))
    source.entry(file.function)
    files = by_position(source.interface(file.function).inputs, file.inputs) if file.inputs else {}
    return {position: modules.copy(path) for position, path in files.items()}


def _readable(file: ModelFile, scratch: Path) -> tuple[Path, str | None]:
    """A file that IREE can be given, and the model's text if it has one."""
    source, text = file.path, None
    with file.path.open("rb") as opened:
        is_bytecode = opened.read(4) == _BYTECODE_MAGIC
    if not is_bytecode:
        source = scratch / "text.mlir"
        try:
            text = read_text(file.path, MAX_MODEL_BYTES)
        except BadInput:
            raise BadInput(
                f"{file.name}: neither UTF-8 MLIR text, MLIR bytecode nor .onnx"
            ) from None
        source.write_text(text, encoding="utf-8")
    if file.untrusted:
        _import(file, source, source := scratch / "screened.mlirbc")
    return source, text


def _import(file: ModelFile, source: Path, output: Path) -> None:
    asked = file.model_dump(include={"dims", "typical", "inputs", "untrusted"})
    request = ImportRequest(source=source, output=output, is_onnx=file.is_onnx, **asked)
    command = [sys.executable, "-P", "-m", ImportRequest.__module__, request.model_dump_json()]
    ending = run(command, WHOLE_MODEL, environment=LARGE_PAGES)
    if ending.status != "ok":
        raise BadInput(f"{file.name}: cannot be read: {ending.cause}", "model")
    ImportResult.model_validate_json(ending.output.splitlines()[-1]).raise_error(file.name)


def _lower(file: ModelFile, backend: Backend, source: Path, text: str | None, output: Path) -> None:
    try:
        compile_file(source, output, flags_for(backend, "--compile-to=abi", BYTECODE))
        for path in parameter_paths(file):
            # Braces keep the pass option's parser from splitting the path at spaces and commas.
            with replacing(output) as draft:
                transform_file(output, draft, [f"--iree-io-import-parameters=paths={{{path}}}"])
    except CompileError as error:
        raise BadInput(_why_unreadable(file, source, error), "model") from None
    module = load(output)
    _require_weights(module)
    inline_resources(module)
    named = file.function or not list(walk(module, "util.func"))
    chosen = entry_name(module, file.function) if named else None
    if file.dims:
        fix_sizes(module, file.function, file.dims)
    describe_functions(module, chosen, text)
    _note_typical_sizes(module, file)
    keep_layer_names(module, source)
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


def _why_unreadable(file: ModelFile, source: Path, error: CompileError) -> str:
    if fault := layer_at_fault(error.ending):
        return f"IREE cannot read {file.name} {fault}"
    cause = error.ending.cause.replace(str(source.absolute()), file.name)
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
        from .onnx.model import weight_files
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
