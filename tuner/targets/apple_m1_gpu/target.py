"""The `apple-m1-gpu` target."""

from ....compiler.iree import compiler
from ....models.errors import BadInput
from ....models.gpu.hardware import DEVICES, GpuHardware
from ....models.gpu.scheme import GpuTileSizes, threads_own_results
from ....models.platform import PartialPlatform, Platform
from ....models.signature import Signature
from ....models.values import Json
from ..cpu.apple_chips import chip_for
from ..iree_target import IreeTarget
from ..target import LocalOptions
from .backend import GpuBackend


class AppleGpuTarget(IreeTarget):
    def __init__(self, platform: Platform, options: LocalOptions) -> None:
        backend = GpuBackend(platform, options.flags, options.emulate)
        super().__init__(backend)
        self._space = backend.space

    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        """A later chip keeps its own name, with the M1's description until it has an entry."""
        chip = asked.device if asked.device in DEVICES else chip_for(asked.device)
        hardware = DEVICES.get(chip or "", DEVICES["apple-m1"]).model_copy(update={"name": chip})
        if asked.hardware and asked.hardware.get("name") == chip:
            hardware = GpuHardware.model_validate(asked.hardware)
        return Platform(
            target="apple-m1-gpu",
            device=hardware.name,
            threads=1,
            compiler=asked.compiler or compiler.VERSION,
            hardware=hardware.to_json(),
        )

    def scheme_for(self, signature: Signature, tiles: tuple[int, ...], choices: Json) -> Json:
        """`tiles` is what one thread does in a step, in the best workgroup for that."""
        thread = tuple(tile * (loop in signature.parallel) for loop, tile in enumerate(tiles))
        divides = all(
            tile and size % tile == 0 for tile, size in zip(tiles, signature.sizes, strict=True)
        )
        options = (
            self._space.around(signature, thread)
            if divides and threads_own_results(signature)
            else []
        )
        if not options:
            raise BadInput(f"no workgroup can be made of threads with the tile {list(tiles)}")
        best = min(options, key=lambda s: (s.main_tiles != tiles, self._space.cost(signature, s)))
        steps = tuple(tile - own for tile, own in zip(tiles, thread, strict=True))
        sizes = GpuTileSizes(workgroup=best.tile_sizes.workgroup, thread=thread, reduction=steps)
        return best.model_copy(update={"tile_sizes": sizes}).to_json() | choices
