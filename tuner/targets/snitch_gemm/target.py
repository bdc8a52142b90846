"""The `snitch-gemm` target."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, Literal

from ....compiler.backend import Backend
from ....models.errors import BadInput
from ....models.named import signature_from_name
from ....models.platform import PartialPlatform, Platform
from ....models.scheme import spans
from ....models.signature import Signature
from ....models.snitch.space import shape_of
from ....models.snitch_gemm.costs import fitted
from ....models.snitch_gemm.hardware import GemmHardware
from ....models.snitch_gemm.schedule import schedule
from ....models.snitch_gemm.scheme import LOOP_ORDER, GemmScheme
from ....models.snitch_gemm.simulation import simulated_cycles, timeline
from ....models.snitch_gemm.space import GemmSpace
from ....models.snitch_gemm.tiling import GemmTiling
from ....models.tiles import Tiles
from ....models.values import Json
from ....models.work import DispatchWork, Outcome, Work
from ....system.module_cache import ModuleCache
from ..snitch import tiles_file
from ..snitch.cluster import cluster_platform, l1_figure
from ..snitch.toolchain import Failure
from ..target import Figure, LocalOptions
from .replay import gives_product, shortened
from .worker import GemmWorker

_DRAWN_STEPS = 8


class GemmTarget:
    unit: Literal["seconds", "cycles"] = "cycles"
    generates_kernels = False

    def __init__(self, platform: Platform, options: LocalOptions) -> None:
        self.platform = platform
        self.space = GemmSpace(GemmHardware.model_validate(platform.hardware))
        self._worker = GemmWorker(options.quidditch) if options.quidditch else None
        self.source: Literal["measured", "simulated"] = "measured" if self._worker else "simulated"
        self.batch_size = 1 if self._worker else 8

    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        return cluster_platform(asked, "snitch-gemm", "snitch_cluster", GemmHardware)

    @property
    def backend(self) -> Backend:
        raise BadInput(
            "snitch-gemm tiles one hand-written kernel, so it takes no model: "
            "give names such as matmul_128x128x128_f64",
            "model",
        )

    def signature_of(self, name: str) -> Signature | None:
        return signature_from_name(name)

    def require_timing(self) -> None:
        if self._worker:
            self._worker.require_toolchain()

    def measure(self, work: Work, modules: ModuleCache) -> Iterator[Outcome]:
        assert isinstance(work, DispatchWork)
        for candidate in work.candidates:
            tiling = GemmScheme.model_validate(candidate.scheme).tiling(shape_of(work.signature))
            try:
                result: Json = {"status": "ok", "cycles": self._cycles(tiling, work.seed)}
            except Failure as failure:
                result = {"status": failure.status, "detail": str(failure)}
            yield Outcome(trial=candidate.trial, source=self.source, **result)

    def dump_tiles(self, tiles: Tiles) -> Json:
        return tiles_file.dump(tiles)

    def load_tiles(self, data: Any) -> Tiles:
        return tiles_file.load(data, self.space)

    def scheme_for(self, signature: Signature, tiles: tuple[int, ...], choices: Json) -> Json:
        if tuple(choices.get("loop-order", LOOP_ORDER)) != LOOP_ORDER:
            raise BadInput("snitch-gemm has one loop order, M,N,K")
        return {**GemmScheme.of(spans(tiles, signature.sizes)).to_json(), **choices}

    def import_command(self, model: Sequence[str]) -> list[str]:
        return ["tiletune", "export", "tiles.json", "--format", "gemm-params", "-o", "params.json"]

    def figures(self, signature: Signature, scheme: GemmScheme) -> list[Figure]:
        tiling = scheme.tiling(shape_of(signature))
        first = timeline(islice(schedule(tiling), _DRAWN_STEPS), fitted().costs)
        return [
            l1_figure(tiling.l1_buffers(), self.space.hardware.l1_bytes),
            Figure("DMA and compute over the first tiles", "cycles", list(first), "simulated"),
        ]

    def _cycles(self, tiling: GemmTiling, seed: int) -> int:
        """Measured on the checkout if there is one, and else simulated. Raises Failure."""
        if why := tiling.violation(self.space.hardware.l1_bytes):
            raise Failure("illegal", why)
        if self._worker:
            return self._worker.measure(tiling)
        checked = shortened(tiling)
        if not gives_product(checked, schedule(checked), seed):
            raise Failure("wrong-output", "the schedule does not give the product")
        return simulated_cycles(tiling, fitted().costs)
