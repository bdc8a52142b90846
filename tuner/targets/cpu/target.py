"""The `cpu` target."""

from ....compiler.iree import compiler
from ....compiler.kernels.ranking import best_with
from ....models.cpu.hardware import CpuHardware
from ....models.cpu.scheme import TileSizes, has_free_vectors
from ....models.platform import PartialPlatform, Platform
from ....models.runtime_options import RuntimeOptions
from ....models.signature import Signature
from ....models.values import Json
from ....system import host
from ..iree_target import IreeTarget
from ..target import LocalOptions
from . import devices
from .apple_chips import apple_platform
from .backend import CpuBackend
from .corrections import as_calibrated


class CpuTarget(IreeTarget):
    generates_kernels = True

    def __init__(self, platform: Platform, options: LocalOptions) -> None:
        backend = CpuBackend(platform, options.flags, options.emulate)
        super().__init__(backend)
        self._space = backend.space
        self.default_runtime = RuntimeOptions(threads=platform.threads)

    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        if (asked.device or host.apple_chip() or "").startswith("apple-"):
            return apple_platform(asked)
        if asked.hardware and asked.hardware.get("name") == asked.device:
            hardware = CpuHardware.model_validate(asked.hardware)
        else:
            hardware = as_calibrated(devices.named_hardware(asked.device or "host"))
        return Platform(
            target="cpu",
            device=hardware.name,
            threads=asked.threads or host.cores(),
            compiler=asked.compiler or compiler.VERSION,
            hardware=hardware.to_json(),
        )

    def scheme_for(self, signature: Signature, tiles: tuple[int, ...], choices: Json) -> Json:
        """`tiles` is the vector tile, in its best blocking; or the only level that is free."""
        if signature.kernel:
            rows, columns, depth = tiles
            return (
                best_with(signature.kernel, (rows, columns, depth), self._space.processor).to_json()
                | choices
            )
        sizes = TileSizes(distribution=tiles)
        if has_free_vectors(signature):
            sizes = self._space.iree.best_blocking(signature, tiles).tile_sizes
        return {"tile-sizes": sizes.to_json(), **choices}
