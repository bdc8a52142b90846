"""The Python API: the steps of the command line, as typed calls.

tuner = Tuner(threads=1)
report = tuner.tune(model_file("net.onnx", dims={"batch": 1}), Effort(budget_s=120))
tuner.compile(model_file("net.onnx", dims={"batch": 1}), Path("net.vmfb"), report.tiles)
"""

import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path

from pydantic import ValidationError

from ..compiler.builds import Builds
from ..compiler.graph.printing import graph_text
from ..compiler.iree.compiler import CompileError
from ..compiler.iree.failures import explained
from ..compiler.iree.recipes.steps import CHAINS, KERNELS, normalized
from ..compiler.model_file import ModelFile, read_model
from ..compiler.pytorch import exported_to_onnx
from ..db.store import Store
from ..models.cost import Mode
from ..models.dispatch import Dispatch
from ..models.errors import BadInput, TiletuneError
from ..models.job import ENDED, Listener, Progress, Report, Verdict
from ..models.platform import PartialPlatform
from ..models.tiles import Tiles
from ..models.values import first_problem
from ..models.wire import BatchAnswer, BatchQuery, NewJob
from ..models.work import Outcome
from ..system.files import write_json
from ..system.module_cache import temporary_cache
from ..system.settings import Settings
from .advice.advisor import Advisor
from .analysis.calibration import Calibration, calibrate
from .client import Client, ServerDown
from .jobs.execute import Interrupted, execute
from .jobs.lease import Lease
from .jobs.request import Effort, JobRequest, subject_of, submit
from .measuring.race import RaceResult
from .reference.checking import Disagreement, Reference
from .reference.judging import judging
from .targets.registry import resolve, target_for
from .targets.target import LocalOptions
from .tiles.applying import overlaid, read_tiles
from .tiles.compiling import Compiled, Exported, compile_model, compile_proposed, export_spec
from .tiles.proposing import Proposer, answer_batch
from .tuning.build_race import compare_builds
from .tuning.checking import check_model
from .tuning.remote_searching import follow
from .tuning.size_check import assumed_sizes_note, typical_as_given

__all__ = [
    "Calibration",
    "Client",
    "Compiled",
    "Disagreement",
    "Effort",
    "Exported",
    "Interrupted",
    "ModelFile",
    "RaceResult",
    "Report",
    "Subject",
    "Tiles",
    "Tuner",
    "Verdict",
    "model_file",
]

Subject = ModelFile | Sequence[str] | Tiles
"""A model; or dispatch names that spell out their operation, or a tiles file that lists them."""


def model_file(
    path: str | Path,
    *,
    function: str | None = None,
    dims: Mapping[str, int] | None = None,
    parameters: Mapping[str, Path] | None = None,
    inputs: Mapping[str, Path] | None = None,
    typical: Mapping[str, Sequence[int]] | None = None,
) -> ModelFile:
    """A `.pt2` file is exported to ONNX here, which can run code that it holds."""
    file = Path(path).absolute()
    return ModelFile(
        path=exported_to_onnx(file) if file.suffix.lower() == ".pt2" else file,
        name=Path(path).name,
        function=function,
        dims=dict(dims or {}),
        typical={name: tuple(sizes) for name, sizes in (typical or {}).items()},
        parameters={scope: file.absolute() for scope, file in (parameters or {}).items()},
        inputs={name: file.absolute() for name, file in (inputs or {}).items()},
    )


def _as_tuned(model: ModelFile, tiles: Tiles | None) -> ModelFile:
    """A kernel's signature holds its typical sizes, so a build takes those of its tiles."""
    if model.typical or not (tiles and tiles.typical):
        return model
    fixed = {name.lower() for name in model.dims}
    typical = {name: sizes for name, sizes in tiles.typical.items() if name.lower() not in fixed}
    return model.model_copy(update={"typical": typical})


class Tuner:
    """Raises `BadInput` for what the caller can mend, and `TiletuneError` for the rest."""

    def __init__(
        self,
        target: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        *,
        like: PartialPlatform | None = None,
        db: str | None = None,
        server: str | None = None,
        iree_flags: Sequence[str] = (),
        quidditch: Path | None = None,
        emulate: bool = False,
        warn: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`like` is a tiles file's platform, which gives what the first three leave open."""
        like = like or PartialPlatform()
        same_target = target is None or like.target in (None, target.lower())
        asked = {
            "target": target or like.target,
            "device": device or (like.device if same_target else None),
            "threads": threads or like.threads,
            "hardware": like.hardware if same_target else None,
        }
        try:
            self.platform = resolve(PartialPlatform.model_validate(asked), iree_flags)
        except ValidationError as error:
            raise BadInput(first_problem(error)) from None
        checkout = quidditch.absolute() if quidditch else None
        self.options = LocalOptions(flags=tuple(iree_flags), quidditch=checkout, emulate=emulate)
        self.target = target_for(self.platform, self.options)
        self._db, self._server, self._warn = db, server, warn
        if server and iree_flags:
            raise BadInput("a server takes no IREE flags; leave out the flags or --server")

    @cached_property
    def store(self) -> Store:
        return Store(self._db or Settings().database)

    def inspect(self, subject: Subject, recipe: Sequence[str] = ()) -> list[Dispatch]:
        if not isinstance(subject, ModelFile):
            names = subject.dispatches if isinstance(subject, Tiles) else subject
            return [self._named(name) for name in dict.fromkeys(map(str.strip, names))]
        with self.builds(subject) as builds:
            return builds.dispatches(normalized(recipe))

    def graph(self, model: ModelFile, recipe: Sequence[str] | None = None) -> str:
        """The graph after the passes, as text. With no recipe, it has kernels where any run."""
        with self.builds(model) as builds:
            processor = builds.backend.processor
            if recipe is None and processor:
                recipe = (KERNELS, CHAINS) if (KERNELS, CHAINS) in builds.recipes() else (KERNELS,)
            steps = normalized(recipe) if recipe and processor else ()
            return "\n\n".join(map(graph_text, builds.source.graphs(processor, steps)))

    def tune(
        self,
        subject: Subject,
        effort: Effort | None = None,
        *,
        recipe: Sequence[str] | None = None,
        upload: bool = False,
        listener: Listener = lambda progress, left: None,
        spent_s: float = 0,
    ) -> Report:
        """Searches and measures. `spent_s` of the budget are gone already."""
        effort, chosen = effort or Effort(), None if recipe is None else normalized(recipe)
        model = subject if isinstance(subject, ModelFile) else None
        if upload:
            return self._tune_uploaded(model, effort, chosen, listener)
        if self._server:
            Client(self._server).request("GET", "/v1/targets")
        else:
            self.target.require_timing()
        request = JobRequest(
            platform=self.platform,
            effort=effort.within(self.target.unit, self.target.source),
            model=model,
            recipe=chosen,
            dispatches=() if model else tuple(self._searchable(subject)),
            options=self.options_for(subject),
            server=self._server,
        )
        job = submit(self.store, request, for_service=False)
        if job.state == "done":
            self._warn("this model is tuned already, so nothing was measured; --search-on goes on")
        while job.state not in ENDED:
            lease = Lease(self.store, job, listener, spent_s)
            if lease.take():
                return execute(lease)
            listener(Progress(phase="waiting", waiting_for="another process with this job"), None)
            time.sleep(0.5)
            job = self.store.jobs.get(job.id) or job
        if job.state != "done":
            raise TiletuneError(f"the job ended as {job.state} in another process: {job.error}")
        return Report.model_validate(job.report)

    def propose(
        self,
        subject: Subject,
        mode: Mode = "auto",
        recipe: Sequence[str] | None = None,
        imported: Tiles | None = None,
    ) -> Report:
        """Times nothing: imported entries, a tuned model's report, stored winners, predictions."""
        if imported:
            subject = _as_tuned(subject, imported) if isinstance(subject, ModelFile) else subject
            return overlaid(self.propose(subject, mode, imported.recipe), imported)
        proposer = self._proposer(mode, fall_back=False)
        if not isinstance(subject, ModelFile):
            return proposer.for_recipes({(): self._searchable(subject)})
        chosen = None if recipe is None else normalized(recipe)
        if (tuned := self._tuned_report(subject)) and chosen in (None, tuned.recipe):
            return tuned
        with self.builds(subject) as builds:
            report = proposer.for_model(builds, chosen)
            notes = (*assumed_sizes_note(builds.dynamic_sizes()), *report.notes)
            typical = typical_as_given(subject, builds)
        return report.model_copy(update={"typical": typical or None, "notes": notes})

    def compile(
        self,
        model: ModelFile,
        output: Path,
        tiles: Tiles | None = None,
        *,
        auto_tiles: Mode | None = None,
        strict: bool = False,
        configured_ir: Path | None = None,
        check: bool = True,
    ) -> Compiled:
        """Without `auto_tiles` it touches neither the database nor the network.

        Raises `Disagreement`, and writes no module, if the results are not the reference's.
        """
        proposer = self._proposer(auto_tiles, fall_back=True) if auto_tiles else None
        if proposer and tiles is None and (tuned := self._tuned_report(model)):
            tiles = tuned.tiles
        with (
            self.builds(_as_tuned(model, tiles), whole=True) as builds,
            judging(builds, model) if check else nullcontext() as judge,
        ):
            build = partial(
                compile_model,
                builds,
                judge=judge,
                output=output,
                strict=strict,
                configured_ir=configured_ir,
            )
            if proposer is None:
                return build(tiles or Tiles(dispatches={}))
            if tiles:
                return build(tiles, propose=proposer.picks)
            for note in assumed_sizes_note(builds.dynamic_sizes()):
                self._warn(note)
            return compile_proposed(builds, proposer, build, self._warn)

    def export(self, model: ModelFile, tiles: Tiles, spec: Path, strict: bool = False) -> Exported:
        with self.builds(_as_tuned(model, tiles), whole=True) as builds:
            return export_spec(builds, model, tiles, spec, strict)

    def check(
        self,
        model: ModelFile,
        tiles: Tiles,
        seed: int = 0,
        *,
        outside: Callable[[Verdict], None] | None = None,
    ) -> Outcome:
        """Compares the tiled model with the untuned one. An emulator gives no timing.

        An ONNX model is held against ONNX Runtime too, and `outside` is told how that ended.
        """
        with self.builds(_as_tuned(model, tiles)) as builds:
            reference = Reference(builds, model, seed, for_timing=True) if model.is_onnx else None
            outcome, verdict = check_model(self.target, builds, tiles, seed, reference)
        if outside and verdict:
            outside(verdict)
        return outcome

    def compare(
        self, model: ModelFile, tiles: Tiles, seconds: float = 10, seed: int = 0
    ) -> RaceResult:
        """Races IREE's default, the tuned build and, for ONNX, ONNX Runtime if it is installed."""
        self.target.require_timing()
        with self.builds(_as_tuned(model, tiles)) as builds:
            return compare_builds(builds, model, tiles, seconds, seed)

    def calibrate(
        self,
        seconds: float | None = None,
        seed: int = 0,
        listener: Listener = lambda progress, left: None,
    ) -> Calibration:
        """Measures this machine, and from then on goes by the hardware that it found."""
        done = calibrate(self.target, self.options, self.store, seconds, seed, listener)
        self.platform, self.target = done.platform, target_for(done.platform, self.options)
        return done

    def options_for(self, subject: Subject) -> LocalOptions:
        entries = subject.dispatches.items() if isinstance(subject, Tiles) else ()
        fixed = {name: entry.scheme for name, entry in entries if entry.scheme}
        return self.options.model_copy(update={"fixed": fixed})

    def read_tiles(self, path: Path) -> Tiles:
        return read_tiles(path, self.target)

    def write_tiles(self, tiles: Tiles, path: Path) -> None:
        write_json(path, self.target.dump_tiles(tiles))

    @contextmanager
    def builds(self, model: ModelFile, whole: bool = False) -> Generator[Builds]:
        """The model's compiled stages, in a folder that lasts as long as the block."""
        backend = self.target.backend
        with temporary_cache() as modules:
            module = read_model(model, backend, modules)
            try:
                yield Builds(backend, modules, module, None if whole else model.function)
            except CompileError as error:
                raise explained(error, model.name, modules.folder) from None

    def _named(self, name: str) -> Dispatch:
        signature = self.target.signature_of(name)
        if signature is None:
            raise BadInput(
                f"{name}: no such file, and no dispatch name that spells out its operation, "
                "as main$async_dispatch_0_matmul_transpose_b_1x600x400_f64 does"
            )
        return Dispatch(name=name, signature=signature, reason=self.target.space.refusal(signature))

    def _searchable(self, names: Subject) -> list[Dispatch]:
        dispatches = self.inspect(names)
        for dispatch in dispatches:
            if dispatch.reason and self.target.space.needs_scheme:
                raise BadInput(f"{dispatch.name}: {dispatch.reason}")
        return dispatches

    def _tuned_report(self, model: ModelFile) -> Report | None:
        if not self.store.jobs.done_on_models(self.platform.key, 1):
            return None  # That spares reading a large model for its digest.
        job = self.store.jobs.latest_done(subject_of(model, self.platform))
        return Report.model_validate(job.report) if job else None

    def _proposer(self, mode: Mode, fall_back: bool) -> Proposer:
        server = self._server
        local = (
            None
            if server and not fall_back
            else partial(answer_batch, Advisor(self.target, self.store, mode))
        )

        def ask(query: BatchQuery) -> BatchAnswer:
            nonlocal server
            try:
                if server:
                    return Client(server).query_batch(query)
            except ServerDown as error:
                if local is None:
                    raise
                self._warn(f"{error}; going on with the local cost model")
                server = None
            assert local is not None
            return local(query)

        return Proposer(ask, self.platform, mode)

    def _tune_uploaded(
        self,
        model: ModelFile | None,
        effort: Effort,
        recipe: tuple[str, ...] | None,
        listener: Listener,
    ) -> Report:
        if model is None or self._server is None or model.parameters or model.inputs:
            raise BadInput(
                "--upload needs a model and --server, and takes no --parameters or --input"
            )
        model.identity()
        client = Client(self._server)
        job = NewJob(
            target=self.platform.target,
            platform=self.platform.partial,
            model=client.upload(model.path).id,
            function=model.function,
            dims=model.dims,
            typical=model.typical or None,
            recipe=recipe,
            **effort.to_json(),
        )
        return follow(client, job, lambda progress: listener(progress, None))
