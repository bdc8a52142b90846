"""Compiles, checks and times a batch of schemes for one dispatch."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...models.errors import BadInput
from ...models.work import Candidate, DispatchWork, Outcome
from ..building import stand_in
from ..building.backend import Backend
from ..building.builds import apply_scheme, describe, flags_for
from ..ir import probe
from ..ir.compiler import CONFIGURED, CompileError, compile_file
from ..ir.mlir import save
from ..ir.program import Program
from ..system import host
from ..system.children import GIB, Limits
from ..system.files import file_digest
from ..system.module_cache import ModuleCache
from ..system.stopping import thread_pool
from .comparing import hold
from .comparison import Comparison
from .devices import runnable
from .inputs import dispatch_tolerance, probe_input

COMPILE_LIMITS = Limits(seconds=10, memory_bytes=GIB)
_RUN_SECONDS = 20
# Scalar code can be a hundred times slower than a good kernel, and the baseline may be scalar.
_SLOWEST_ITERATIONS_A_SECOND = 3e7
_EMULATION_SLOWDOWN = 30
_CLEAR_LOSS = 0.8
_FINAL_LOADS = 6
_PROBE_FLAGS = (f"--compile-from={CONFIGURED}", "--mlir-disable-threading")


def measure_schemes(
    backend: Backend, work: DispatchWork, modules: ModuleCache
) -> Iterator[Outcome]:
    try:
        yield from _Batch(backend, work, modules).run()
    except (stand_in.Unbuildable, CompileError) as error:
        # Both concern the untuned build, and come before the first outcome.
        yield from (
            Outcome(trial=c.trial, status="unchecked", detail=str(error)) for c in work.candidates
        )


class _Batch:
    def __init__(self, backend: Backend, work: DispatchWork, modules: ModuleCache) -> None:
        self.backend, self.work, self.modules = backend, work, modules
        self.source = modules.path(work.module) if work.module else self._stand_in()
        self.program = Program(self.source)
        self.kernel = self.program.functions[0]
        self.default = self.kernel.annotations
        self.default_scheme = describe(backend, self.kernel).default_scheme

    def run(self) -> Iterator[Outcome]:
        """Yields an outcome for each candidate. All compile before any is timed."""
        candidates = self.work.candidates
        with tempfile.TemporaryDirectory(dir=self.modules.folder) as folder:
            sources = [self._configure(candidate, Path(folder)) for candidate in candidates]
            with thread_pool(host.cores()) as pool:
                untuned = pool.submit(self._untuned, self.backend, self.source)
                built = list(pool.map(self._compile, candidates, sources))
        baseline, reference_backend = untuned.result(), self.backend.reference()
        reference = (
            baseline if reference_backend is self.backend else self._reference(reference_backend)
        )
        distinct: dict[str, tuple[Candidate, Path]] = {}
        seen = {*self.work.known_binaries, file_digest(baseline)}
        for candidate, result in zip(candidates, built, strict=True):
            if isinstance(result, Outcome):
                yield result
                continue
            binary = file_digest(result or baseline)
            if binary in distinct or (result and binary in seen):
                yield Outcome(trial=candidate.trial, status="duplicate", binary=binary)
            else:
                distinct[binary] = (candidate, result or baseline)
        yield from self._compare(reference, baseline, distinct)

    def _configure(self, candidate: Candidate, folder: Path) -> Path | Outcome | None:
        """Returns the probe with the scheme set, a failed outcome, or None for the default."""
        self.default.write_to(self.kernel.op)
        try:
            if candidate.scheme is not None:
                scheme = self.backend.space.scheme_type.model_validate(candidate.scheme)
                apply_scheme(self.backend, self.kernel, scheme)
        except (BadInput, ValueError) as error:
            return Outcome(trial=candidate.trial, status="illegal", detail=str(error)[:500])
        if reason := self.backend.cannot_judge(self.kernel.annotations):
            return Outcome(trial=candidate.trial, status="unchecked", detail=reason)
        if candidate.scheme is None:
            return None
        save(self.program.module, folder / candidate.trial)
        return folder / candidate.trial

    def _compile(
        self, candidate: Candidate, source: Path | Outcome | None
    ) -> Path | Outcome | None:
        if not isinstance(source, Path):
            return source
        flags = flags_for(self.backend, *_PROBE_FLAGS)
        key = [self.backend.platform.key, self.source.name, candidate.scheme]
        try:
            return self.modules.derived(
                key, ".vmfb", lambda path: compile_file(source, path, flags, COMPILE_LIMITS)
            )
        except CompileError as error:
            status = error.ending.status
            kind = "compile-error" if status in ("ok", "failed") else status
            detail = f"compiling: {error.ending.cause}"
            return Outcome(trial=candidate.trial, status=kind, detail=detail)

    def _compare(
        self, reference: Path, baseline: Path, distinct: dict[str, tuple[Candidate, Path]]
    ) -> Iterator[Outcome]:
        work, signature, machine = self.work, self.work.signature, self.backend.machine()
        reference_backend = self.backend.reference()
        buffers = probe.buffers_of(self.kernel.op)
        final = work.stage == "final"
        comparison = Comparison(
            machine=machine,
            reference_machine=reference_backend.machine(),
            reference=runnable(reference_backend.platform, reference_backend.machine(), reference),
            baseline=runnable(work.platform, machine, baseline),
            candidates=tuple(
                runnable(work.platform, machine, path) for _, path in distinct.values()
            ),
            check_function=probe.CHECK_FUNCTION,
            time_function=probe.TIME_FUNCTION,
            inputs=tuple(probe_input(signature, buffer) for buffer in buffers),
            results=sum(buffer.written for buffer in buffers),
            tolerance=dispatch_tolerance(signature),
            seed=work.seed + final,
            as_bytes=True,
            repeats=probe.repeats(signature),
            loads=_FINAL_LOADS if final else 1,
            rounds=work.rounds,
            give_up_below=0 if final else _CLEAR_LOSS * work.best_speedup,
        )
        seconds = (
            _RUN_SECONDS + comparison.loads * signature.iterations / _SLOWEST_ITERATIONS_A_SECOND
        )
        limits = Limits(
            seconds * (_EMULATION_SLOWDOWN if machine.emulated else 1),
            2 * GIB + 16 * sum(buffer.bytes for buffer in buffers),
        )
        for (binary, (candidate, _)), result in zip(
            distinct.items(), hold(comparison, limits, self.modules.folder), strict=True
        ):
            yield Outcome(
                trial=candidate.trial,
                status=result.status,
                detail=result.detail,
                exact=result.exact,
                timing=result.timing,
                binary=binary,
                default_scheme=self.default_scheme if candidate.scheme is None else None,
            )

    def _stand_in(self) -> Path:
        key = [self.backend.platform.key, self.work.signature.key]
        return self.modules.derived(
            key, ".probe", lambda path: stand_in.write(self.backend, self.work.signature, path)
        )

    def _reference(self, reference_backend: Backend) -> Path:
        """Compiles the same kernel for another backend, with that backend's default tiles."""
        key = [reference_backend.platform.key, self.source.name]
        source = self.modules.derived(
            key, ".probe", lambda path: stand_in.retarget(reference_backend, self.source, path)
        )
        return self._untuned(reference_backend, source)

    def _untuned(self, backend: Backend, source: Path) -> Path:
        flags = flags_for(backend, *_PROBE_FLAGS)
        key = [backend.platform.key, source.name]
        return self.modules.derived(key, ".vmfb", lambda path: compile_file(source, path, flags))
