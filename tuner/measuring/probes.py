"""The two kinds of probe: one of IREE's dispatches, or a generated kernel."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from ...compiler import stand_in
from ...compiler.backend import Backend
from ...compiler.builds import apply_scheme, describe, require_legal
from ...compiler.generator_version import generator_version
from ...compiler.iree import kernel_probes as probes
from ...compiler.iree import probe
from ...compiler.iree.compiler import CONFIGURED, KEEP_F64, ONLY_KERNELS
from ...compiler.iree.mlir import save
from ...compiler.iree.program import Program
from ...models.kernels.families import Kernel
from ...models.kernels.scheme import KernelScheme
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.values import Json, digest
from ...models.work import DispatchWork
from ...system.module_cache import ModuleCache
from .comparison import InputTensor
from .inputs import kernel_input, probe_input


class Probe(Protocol):
    """A module that runs one dispatch alone, under any of its schemes."""

    name: str
    """Equal for probes that compile alike."""
    flags: tuple[str, ...]
    """What the compiler must be told of its modules."""
    check_function: str
    default_scheme: Json | None
    inputs: tuple[InputTensor, ...]
    results: int
    as_bytes: bool
    repeats: int

    def write(self, scheme: Scheme | None, path: Path) -> str | None:
        """Writes the module, or returns why it could not be checked here.

        None is the default scheme. Raises BadInput for an illegal one.
        """
        ...

    def code_key(self, scheme: Scheme | None) -> str:
        """What the names of a legal scheme's functions end in: a digest of its code, or nothing."""
        ...


def probe_for(backend: Backend, work: DispatchWork, modules: ModuleCache) -> Probe:
    if work.signature.kernel:
        return KernelProbe(backend, work.signature, work.signature.kernel)
    if work.module:
        return DispatchProbe(backend, work.signature, modules.path(work.module))
    key = [backend.platform.key, work.signature.key]
    source = modules.derived(key, ".probe", lambda x: stand_in.write(backend, work.signature, x))
    return DispatchProbe(backend, work.signature, source)


class DispatchProbe:
    flags: tuple[str, ...] = (f"--compile-from={CONFIGURED}",)
    check_function, as_bytes = probe.CHECK_FUNCTION, True

    def __init__(self, backend: Backend, signature: Signature, source: Path) -> None:
        self._backend, self._program = backend, Program(source)
        self._function = self._program.functions[0]
        self._default = self._function.annotations
        buffers = probe.buffers_of(self._function.op)
        self.name, self.repeats = source.name, probe.repeats(signature)
        self.default_scheme = describe(backend, self._function).default_scheme
        self.inputs = tuple(probe_input(signature, buffer) for buffer in buffers)
        self.results = sum(buffer.written for buffer in buffers)

    def write(self, scheme: Scheme | None, path: Path) -> str | None:
        self._default.write_to(self._function.op)
        if scheme:
            apply_scheme(self._backend, self._function, scheme)
        save(self._program.module, path)
        return self._backend.cannot_check(self._function.annotations)

    def code_key(self, scheme: Scheme | None) -> str:
        return ""


class KernelProbe:
    """It is generated from the signature alone, so a stand-in is the real thing."""

    flags: tuple[str, ...] = (KEEP_F64, *ONLY_KERNELS)
    check_function, as_bytes = probe.TIME_FUNCTION, False

    def __init__(self, backend: Backend, signature: Signature, kernel: Kernel) -> None:
        assert backend.processor
        self._backend, self._processor = backend, backend.processor
        self._signature, self._kernel = signature, kernel
        self._default = backend.space.baseline(signature)
        self._code_keys: dict[Scheme | None, str] = {}
        """Each takes generating the kernel, and a batch asks for it at every stage."""
        self.name = digest(signature.key, generator_version())
        self.repeats = probes.repeats(kernel, backend.processor)
        self.default_scheme: Json | None = self._default.to_json()
        self.inputs = tuple(kernel_input(kernel, *x) for x in probes.arguments(kernel).items())
        self.results = len(kernel.results)

    def write(self, scheme: Scheme | None, path: Path) -> str | None:
        self.write_together([scheme], path)
        return None

    def write_together(self, schemes: Sequence[Scheme | None], path: Path) -> None:
        save(probes.probe(self._kernel, list(map(self._legal, schemes)), self._processor), path)

    def code_key(self, scheme: Scheme | None) -> str:
        if scheme not in self._code_keys:
            chosen = self._legal(scheme)
            self._code_keys[scheme] = probes.code_key(self._kernel, chosen, self._processor)
        return self._code_keys[scheme]

    def _legal(self, scheme: Scheme | None) -> KernelScheme:
        chosen = scheme or self._default
        require_legal(self._backend, self._signature, chosen)
        assert isinstance(chosen, KernelScheme)
        return chosen
