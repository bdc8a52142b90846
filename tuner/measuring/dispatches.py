"""Compiles, checks and times a batch of schemes for one dispatch."""

import tempfile
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from ...compiler import stand_in
from ...compiler.backend import Backend, flags_for
from ...compiler.iree import probe
from ...compiler.iree.compiler import WHOLE_MODEL, CompileError, compile_file
from ...models.errors import BadInput
from ...models.scheme import Scheme
from ...models.values import Json
from ...models.work import Candidate, DispatchWork, Outcome
from ...system import host
from ...system.children import GIB, Limits
from ...system.files import file_digest
from ...system.module_cache import ModuleCache
from ...system.stopping import thread_pool
from .comparing import compare
from .comparison import Comparison, Runnable
from .devices import runnable
from .inputs import dispatch_tolerance
from .probes import KernelProbe, Probe, probe_for

COMPILE_LIMITS = Limits(seconds=10, memory_bytes=GIB)
_RUN_SECONDS = 20
# Scalar code can be a hundred times slower than a good kernel, and the baseline may be scalar.
_SLOWEST_ITERATIONS_A_SECOND = 3e7
_EMULATION_SLOWDOWN = 30
_CLEAR_LOSS = 0.8
_FINAL_LOADS = 6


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
        self.probe = probe_for(backend, work, modules)

    def run(self) -> Iterator[Outcome]:
        """Yields an outcome for each candidate. All compile before any is timed."""
        candidates = self.work.candidates
        with tempfile.TemporaryDirectory(dir=self.modules.folder) as name:
            if isinstance(self.probe, KernelProbe):
                self._compile_together(self.probe, Path(name))
            default = Path(name) / "default"
            if not self.modules.holds(self._key(None), ".vmfb") or self._is_checked_elsewhere:
                self.probe.write(None, default)
            with thread_pool(host.cores()) as pool:
                untuned = pool.submit(self._compiled, default, None, WHOLE_MODEL)
                # The next candidate is written while those before it compile.
                pending = [
                    pool.submit(self._compile, x, self._configure(x, Path(name)))
                    for x in candidates
                ]
            baseline = untuned.result()
            reference = self._reference(default) if self._is_checked_elsewhere else baseline
        distinct: dict[str, tuple[Candidate, Path]] = {}
        seen = {*self.work.known_binaries, self._code_key(None) or file_digest(baseline)}
        for candidate, future in zip(candidates, pending, strict=True):
            if isinstance(result := future.result(), Outcome):
                yield result
                continue
            binary = self._code_key(candidate.scheme) or file_digest(result or baseline)
            if binary in distinct or (result and binary in seen):
                yield Outcome(trial=candidate.trial, status="duplicate", binary=binary)
            else:
                distinct[binary] = (candidate, result or baseline)
        yield from self._compare(reference, baseline, distinct)

    def _compile_together(self, kernel: KernelProbe, folder: Path) -> None:
        """One module for each core. What fails here is compiled alone later, which tells why."""
        missing: list[tuple[Json | None, Scheme | None]] = []
        for data in (None, *(x.scheme for x in self.work.candidates if x.scheme)):
            with suppress(BadInput, ValidationError):
                if self._code_key(data) and not self.modules.holds(self._key(data), ".vmfb"):
                    missing.append((data, self._parsed(data)))

        def compile_group(source: Path, keys: list[Json | None]) -> None:
            limits = Limits(len(keys) * COMPILE_LIMITS.seconds, 2 * COMPILE_LIMITS.memory_bytes)
            with suppress(CompileError, OSError):
                module = source.with_suffix(".vmfb")
                compile_file(source, module, _flags(self.backend, kernel), limits)
                for data in keys:
                    self.modules.derived(self._key(data), ".vmfb", lambda x: x.hardlink_to(module))

        with thread_pool(count := host.cores()) as pool:
            compiles: list[Future[None]] = []
            for number, group in enumerate(missing[i::count] for i in range(count)):
                if len(group) > 1:
                    kernel.write_together([x for _, x in group], source := folder / str(number))
                    compiles.append(pool.submit(compile_group, source, [x for x, _ in group]))
        for future in compiles:
            future.result()

    def _parsed(self, scheme: Json | None) -> Scheme | None:
        return None if scheme is None else self.backend.space.parse(scheme)

    def _code_key(self, scheme: Json | None) -> str:
        return self.probe.code_key(self._parsed(scheme))

    @property
    def _is_checked_elsewhere(self) -> bool:
        return self.backend.reference() is not self.backend

    def _configure(self, candidate: Candidate, folder: Path) -> Path | Outcome | None:
        """Returns the probe with the scheme set, a failed outcome, or None for the default."""
        path = folder / candidate.trial
        needs_no_look = candidate.scheme or isinstance(self.probe, KernelProbe)
        if needs_no_look and self.modules.holds(self._key(candidate.scheme), ".vmfb"):
            return path if candidate.scheme else None
        try:
            scheme = self._parsed(candidate.scheme)
            reason = self.probe.write(scheme, path)
        except (BadInput, ValidationError) as error:
            return Outcome(trial=candidate.trial, status="illegal", detail=str(error)[:500])
        if reason:
            return Outcome(trial=candidate.trial, status="unchecked", detail=reason)
        return path if scheme else None

    def _compile(
        self, candidate: Candidate, source: Path | Outcome | None
    ) -> Path | Outcome | None:
        if not isinstance(source, Path):
            return source
        try:
            return self._compiled(source, candidate.scheme, COMPILE_LIMITS)
        except CompileError as error:
            status = error.ending.status
            kind = "compile-error" if status in ("ok", "failed") else status
            detail = f"compiling: {error.ending.cause}"
            return Outcome(trial=candidate.trial, status=kind, detail=detail)

    def _compiled(self, source: Path, scheme: Json | None, limits: Limits) -> Path:
        flags = _flags(self.backend, self.probe)
        return self.modules.derived(
            self._key(scheme), ".vmfb", lambda path: compile_file(source, path, flags, limits)
        )

    def _key(self, scheme: Json | None) -> list[object]:
        return [self.backend.platform.key, self.probe.name, scheme]

    def _compare(
        self, reference: Path, baseline: Path, distinct: dict[str, tuple[Candidate, Path]]
    ) -> Iterator[Outcome]:
        work, signature, machine = self.work, self.work.signature, self.backend.machine()
        reference_backend = self.backend.reference()
        final = work.stage == "final"

        def build(backend: Backend, module: Path, scheme: Json | None) -> Runnable:
            found = runnable(backend.platform, backend.machine(), module)
            return found.model_copy(update={"suffix": self._code_key(scheme)})

        comparison = Comparison(
            machine=machine,
            reference_machine=reference_backend.machine(),
            reference=build(reference_backend, reference, None),
            baseline=build(self.backend, baseline, None),
            candidates=tuple(build(self.backend, path, x.scheme) for x, path in distinct.values()),
            check_function=self.probe.check_function,
            time_function=probe.TIME_FUNCTION,
            inputs=self.probe.inputs,
            results=self.probe.results,
            tolerance=dispatch_tolerance(signature),
            seed=work.seed + final,
            as_bytes=self.probe.as_bytes,
            repeats=self.probe.repeats,
            loads=_FINAL_LOADS if final else 1,
            rounds=work.rounds,
            give_up_below=0 if final else _CLEAR_LOSS * work.best_speedup,
        )
        seconds = (
            _RUN_SECONDS + comparison.loads * signature.iterations / _SLOWEST_ITERATIONS_A_SECOND
        )
        limits = Limits(
            seconds * (_EMULATION_SLOWDOWN if machine.emulated else 1),
            2 * GIB + 16 * max(signature.memory_bytes, sum(x.bytes for x in self.probe.inputs)),
        )
        for (binary, (candidate, _)), result in zip(
            distinct.items(), compare(comparison, limits, self.modules.folder), strict=True
        ):
            yield Outcome(
                trial=candidate.trial,
                status=result.status,
                detail=result.detail,
                exact=result.exact,
                timing=result.timing,
                binary=binary,
                default_scheme=self.probe.default_scheme if candidate.scheme is None else None,
            )

    def _reference(self, source: Path) -> Path:
        """Compiles the same dispatch for another backend, with that backend's default tiles."""
        other = self.backend.reference()

        def write(path: Path) -> None:
            retargeted = source.with_name("retargeted")
            stand_in.retarget(other, source, retargeted)
            compile_file(retargeted, path, _flags(other, self.probe))

        return self.modules.derived([other.platform.key, self.probe.name], ".vmfb", write)


def _flags(backend: Backend, probe: Probe) -> list[str]:
    return flags_for(backend, *probe.flags, "--mlir-disable-threading")
