"""The `snitch` target."""

import logging
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from itertools import islice
from typing import Any, Literal

from pydantic import ValidationError

from ....compiler.backend import Backend
from ....models.errors import BadInput, missing_extra
from ....models.named import signature_from_name
from ....models.platform import PartialPlatform, Platform
from ....models.signature import Signature
from ....models.snitch.costs import Kernel, fitted
from ....models.snitch.hardware import SnitchHardware
from ....models.snitch.schedule import schedule
from ....models.snitch.scheme import SnitchScheme
from ....models.snitch.simulation import Cluster
from ....models.snitch.space import SnitchSpace, shape_of
from ....models.snitch.tiling import MEASURED_ORDER, K
from ....models.tiles import Tiles
from ....models.values import Json
from ....models.work import Candidate, DispatchWork, Outcome, Work
from ....system.module_cache import ModuleCache
from ..target import Figure, LocalOptions
from . import tiles_file
from .cluster import cluster_platform, l1_figure
from .quidditch import NSNET2, Quidditch, Run, SampleProgram
from .toolchain import Failure

_DRAWN_COMMANDS = 100


class SnitchTarget:
    unit: Literal["seconds", "cycles"] = "cycles"
    generates_kernels = False

    def __init__(self, platform: Platform, options: LocalOptions) -> None:
        self.platform, self._fixed = platform, options.fixed
        self.space = SnitchSpace(SnitchHardware.model_validate(platform.hardware))
        self._quidditch = Quidditch(options.quidditch) if options.quidditch else None
        self.source: Literal["measured", "simulated"] = (
            "measured" if self._quidditch else "simulated"
        )
        self.batch_size = 1 if self._quidditch else 4
        self._warned: set[str] = set()

    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        return cluster_platform(asked, "snitch", "quidditch", SnitchHardware)

    @property
    def backend(self) -> Backend:
        raise BadInput(
            "Quidditch names dispatches unlike this IREE, so snitch takes no model: give the names "
            "from Quidditch's warnings, or a Quidditch tiles file",
            "model",
        )

    def signature_of(self, name: str) -> Signature | None:
        return signature_from_name(name)

    def require_timing(self) -> None:
        if self._quidditch:
            self._quidditch.require_toolchain()
        elif find_spec("xdsl") is None:
            raise missing_extra("The built-in Snitch worker", "snitch")

    def measure(self, work: Work, modules: ModuleCache) -> Iterator[Outcome]:
        assert isinstance(work, DispatchWork)
        for candidate in work.candidates:
            scheme = SnitchScheme.model_validate(candidate.scheme)
            if why := self.space.violation(work.signature, scheme):
                yield Outcome(
                    trial=candidate.trial, source=self.source, status="illegal", detail=why
                )
            elif self._quidditch:
                yield self._on_quidditch(self._quidditch, work, candidate, modules)
            else:
                from .simulator import simulate  # xDSL is an extra, and slow to import.

                yield simulate(candidate.trial, scheme.tiling(shape_of(work.signature)), work.seed)

    def dump_tiles(self, tiles: Tiles) -> Json:
        self._warn_of_hazards(tiles)
        return tiles_file.dump(tiles)

    def load_tiles(self, data: Any) -> Tiles:
        tiles = tiles_file.load(data, self.space)
        self._warn_of_hazards(tiles)
        return tiles

    def hazard(self, signature: Signature, scheme: SnitchScheme) -> str | None:
        return scheme.tiling(shape_of(signature)).hazard

    def scheme_for(self, signature: Signature, tiles: tuple[int, ...], choices: Json) -> Json:
        order, dual = choices.get("loop-order", MEASURED_ORDER), choices.get("dual-buffer", True)
        whole = (tile * (tile != size) for tile, size in zip(tiles, signature.sizes, strict=True))
        return SnitchScheme.of(tuple(whole), tuple(order), dual).to_json()

    def import_command(self, model: Sequence[str]) -> list[str]:
        return ["--iree-quidditch-import-tiles=tiles.json"]

    def figures(self, signature: Signature, scheme: SnitchScheme) -> list[Figure]:
        tiling = scheme.tiling(shape_of(signature))
        kernels = [Kernel.expected(*share, tiling.tile[K]) for share in tiling.shares()]
        cluster = Cluster(tiling, kernels, fitted().costs)
        cluster.run(islice(schedule(tiling), _DRAWN_COMMANDS))
        return [
            l1_figure(tiling.l1_buffers(), self.space.hardware.l1_bytes),
            Figure(
                "DMA and compute over the first tiles", "cycles", list(cluster.spans), "simulated"
            ),
        ]

    def _warn_of_hazards(self, tiles: Tiles) -> None:
        """Logs a warning, once for each dispatch, if its entry may give wrong results."""
        for name, entry in tiles.dispatches.items():
            signature = signature_from_name(name)
            if name in self._warned or not signature or self.space.refusal(signature):
                continue
            try:
                hazard = self.hazard(signature, SnitchScheme.model_validate(entry.scheme))
            except ValidationError:
                continue
            if hazard:
                self._warned.add(name)
                logging.getLogger(__name__).warning("tiletune: warning: %s: %s", name, hazard)

    def _on_quidditch(
        self, quidditch: Quidditch, work: DispatchWork, candidate: Candidate, modules: ModuleCache
    ) -> Outcome:
        sample = SampleProgram.timing(work.name, shape_of(work.signature))
        names = [sample.dispatch] if sample.shape else NSNET2
        plain = {name: self._fixed.get(name) or self._plain(name) for name in names}

        def measured(tiles: Json) -> Run:
            """Runs a tiles file once and keeps the result: the baseline serves every candidate."""
            scheme = SnitchScheme.model_validate(tiles[sample.dispatch])
            tiling = scheme.tiling(shape_of(work.signature))
            path = modules.derived(
                [str(quidditch.checkout), sample.dispatch, tiles],
                ".json",
                lambda x: x.write_text(quidditch.measure(sample, tiles, tiling).model_dump_json()),
            )
            return Run.model_validate_json(path.read_bytes())

        whose = ""
        try:
            run = measured(plain | {sample.dispatch: candidate.scheme})
            whose = "the baseline failed, so nothing checks the result: "
            wrong = bool(run.outputs or sample.shape) and run.differs_from(measured(plain))
        except Failure as failure:
            status = "unchecked" if whose else failure.status
            return Outcome(trial=candidate.trial, status=status, detail=f"{whose}{failure}")
        if wrong:
            detail = "its outputs differ from those of the baseline's tiles"
            return Outcome(trial=candidate.trial, status="wrong-output", detail=detail)
        detail = (
            None if run.outputs else f"{sample.program} prints no outputs, so none were compared"
        )
        return Outcome(trial=candidate.trial, status="ok", cycles=run.cycles, detail=detail)

    def _plain(self, name: str) -> Json:
        signature = signature_from_name(name)
        assert signature is not None
        return self.space.baseline(signature).to_json()
