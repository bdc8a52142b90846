"""The one place that knows how IREE spells a CPU configuration."""

from ....compiler.iree.annotations import Annotations, fields_of
from ....compiler.iree.mlir import ir
from ....models.cpu.scheme import CpuScheme, TileSizes, cache_tiles, vector_spans
from ....models.fusion import Links, linked_ops
from ....models.scheme import spans
from ....models.signature import Op, Signature

Levels = dict[str, list[int]]

CONFIGURATION_PIPELINE = "iree-codegen-llvmcpu-configuration-pipeline"
_PEEL = "enable_loop_peeling"
_CONVOLUTION = "ConvTileAndDecomposeExpert"
# Loops of fused ops that the root lacks take this size, unless the root reduces by more.
_LEAST_INNER_TILE = 16


def annotate(signature: Signature, scheme: CpuScheme, default: Annotations) -> Annotations:
    """The attributes that make IREE follow a scheme."""
    root = len(signature.before)
    distribution = f"distribution = {list(scheme.tile_sizes.distribution)}"
    if scheme.tile_sizes.vector is None:
        kept = [f"{k} = {v}" for k, v in _read_levels(default.configs[root]).items() if "vec" in k]
        return default.with_config(root, _spell([distribution, *kept]))

    configs: list[str | None] = []
    for position, (op, link) in enumerate(linked_ops(signature)):
        levels = _levels(signature, scheme, op, link, position - root)
        spelled = [f"{level} = {tiles}" for level, tiles in levels.items()]
        configs.append(_spell([distribution] * (position == root) + spelled) if op.loops else None)
    convolves = default.read_translation().pipeline == _CONVOLUTION or (
        bool(signature.windows) and signature.is_contraction
    )
    pipeline = _CONVOLUTION if convolves else "DoubleTilingExpert"
    options = f", {{{_PEEL}}}" if scheme.remainder == "peel" else ""
    translation = (
        f"#iree_codegen.translation_info<pipeline = #iree_cpu.pipeline<{pipeline}>{options}>"
    )
    return Annotations(translation, tuple(configs))


def read_scheme(signature: Signature, annotations: Annotations) -> CpuScheme | None:
    """The root op's tiles, as IREE's heuristics or `annotate` set them."""
    levels = _read_levels(annotations.configs[len(signature.before)])
    if any(len(tiles) != len(signature.loops) for tiles in levels.values()) or not levels:
        return None

    def merged(prefix: str) -> tuple[int, ...] | None:
        lists = [tiles for level, tiles in levels.items() if level.startswith(prefix)]
        return tuple(map(max, zip(*lists, strict=True))) if lists else None

    tiles = TileSizes(
        distribution=merged("distribution") or (0,) * len(signature.loops),
        cache=merged("cache"),
        vector=merged("vector"),
    )
    remainder = "peel" if _PEEL in annotations.read_translation().options else "mask"
    return CpuScheme(tile_sizes=tiles, remainder=remainder)


def _levels(
    signature: Signature, scheme: CpuScheme, op: Op, link: Links, after_root: int
) -> Levels:
    """IREE does not derive a fused op's tiles from the root's, so carry them along the links."""
    tiles = scheme.tile_sizes
    vector = vector_spans(signature, tiles)
    inner = max([_LEAST_INNER_TILE, *(vector[loop] for loop in signature.reductions)])
    if after_root > 0 and tiles.fused:
        vector = spans(tiles.fused, vector)
    levels: Levels = {}

    def put(level: str, loop: int, size: int) -> None:
        levels.setdefault(level, [0] * len(op.loops))[loop] = size

    if after_root == 0 and (cache := cache_tiles(signature, scheme)):
        levels["cache_parallel"] = list(cache)
    for loop, along in enumerate(link):
        own = min(inner, op.sizes[loop]) if loop == len(link) - 1 else 1
        size = own if along is None else vector[along]
        if loop in op.reductions or (along in signature.reductions and after_root < 0):
            put("vector_reduction", loop, size)
        elif along in signature.parallel:
            put("vector_common_parallel", loop, size)
        else:
            put("vector_inner_parallel", loop, size)
    return levels


def _spell(levels: list[str]) -> str:
    return f"#iree_cpu.lowering_config<{', '.join(levels)}>"


def _read_levels(config: str | None) -> Levels:
    return {
        level: [int(size) for size in tiles if isinstance(size, ir.IntegerAttr)]
        for level, tiles in fields_of(config).items()
        if isinstance(tiles, ir.ArrayAttr)
    }
