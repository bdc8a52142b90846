"""Compiles, checks and times a batch of schemes for one dispatch."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
from .contest import Contest
from .inputs import dispatch_tolerance, probe_input
from .referee import hold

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
        yield from _Bench(backend, work, modules).run()
    except (stand_in.Unbuildable, CompileError) as error:
        # Both concern the untuned build, and come before the first outcome.
        yield from (
            Outcome(trial=c.trial, status="unchecked", detail=str(error)) for c in work.candidates
        )


class _Bench:
    def __init__(self, backend: Backend, work: DispatchWork, modules: ModuleCache) -> None:
        self.backend, self.work, self.modules = backend, work, modules
        self.source = modules.path(work.module) if work.module else self._stand_in()
        self.program = Program(self.source)
        self.kernel = self.program.functions[0]
        self.default = self.kernel.annotations
        self.default_scheme = describe(backend, self.kernel).default_scheme

    def run(self) -> Iterator[Outcome]:
        """Every compile ends before the first timing starts."""
        candidates = self.work.candidates
        with tempfile.TemporaryDirectory(prefix="tiletune-") as folder:
            sources = [self._configure(candidate, Path(folder)) for candidate in candidates]
            with ThreadPoolExecutor(host.cores()) as pool:
                untuned = pool.submit(self._untuned, self.backend, self.source)
                built = list(pool.map(self._compile, candidates, sources))
        baseline, judge = untuned.result(), self.backend.reference()
        reference = baseline if judge is self.backend else self._reference(judge)
        entrants: dict[str, tuple[Candidate, Path]] = {}
        seen = {*self.work.known_binaries, file_digest(baseline)}
        for candidate, result in zip(candidates, built, strict=True):
            if isinstance(result, Outcome):
                yield result
                continue
            binary = file_digest(result or baseline)
            if binary in entrants or (result and binary in seen):
                yield Outcome(trial=candidate.trial, status="duplicate", binary=binary)
            else:
                entrants[binary] = (candidate, result or baseline)
        yield from self._race(reference, baseline, entrants)

    def _configure(self, candidate: Candidate, folder: Path) -> Path | Outcome | None:
        """None stands for the default, which is the probe as it is."""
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

    def _race(
        self, reference: Path, baseline: Path, entrants: dict[str, tuple[Candidate, Path]]
    ) -> Iterator[Outcome]:
        work, signature, machine = self.work, self.work.signature, self.backend.machine()
        judge = self.backend.reference()
        buffers = probe.buffers_of(self.kernel.op)
        final = work.stage == "final"
        contest = Contest(
            machine=machine,
            reference_machine=judge.machine(),
            reference=reference,
            baseline=baseline,
            entrants=tuple(path for _, path in entrants.values()),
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
        seconds = _RUN_SECONDS + contest.loads * signature.iterations / _SLOWEST_ITERATIONS_A_SECOND
        limits = Limits(
            seconds * (_EMULATION_SLOWDOWN if machine.emulated else 1),
            2 * GIB + 16 * sum(buffer.bytes for buffer in buffers),
        )
        for (binary, (candidate, _)), lap in zip(
            entrants.items(), hold(contest, limits), strict=True
        ):
            yield Outcome(
                trial=candidate.trial,
                status=lap.status,
                detail=lap.detail,
                exact=lap.exact,
                timing=lap.timing,
                binary=binary,
                default_scheme=self.default_scheme if candidate.scheme is None else None,
            )

    def _stand_in(self) -> Path:
        key = [self.backend.platform.key, self.work.signature.key]
        return self.modules.derived(
            key, ".probe", lambda path: stand_in.write(self.backend, self.work.signature, path)
        )

    def _reference(self, judge: Backend) -> Path:
        """The same kernel, left to another backend's defaults."""
        key = [judge.platform.key, self.source.name]
        source = self.modules.derived(
            key, ".probe", lambda path: stand_in.retarget(judge, self.source, path)
        )
        return self._untuned(judge, source)

    def _untuned(self, backend: Backend, source: Path) -> Path:
        flags = flags_for(backend, *_PROBE_FLAGS)
        key = [backend.platform.key, source.name]
        return self.modules.derived(key, ".vmfb", lambda path: compile_file(source, path, flags))
