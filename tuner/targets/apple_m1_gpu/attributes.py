"""The one place that knows how IREE spells a SPIR-V device and configuration."""

from ....compiler.iree.annotations import Annotations, fields_of
from ....models.gpu.hardware import GpuHardware
from ....models.gpu.scheme import GpuScheme, GpuTileSizes, Pipeline
from ....models.signature import Signature

CONFIGURATION_PIPELINE = "iree-codegen-spirv-configuration-pipeline"
# Without the second flag the compiler calls Xcode's tools; with it, Metal compiles at load time.
METAL_FLAGS = ("--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false")
_PIPELINES: dict[Pipeline, str] = {
    "vectorize": "BaseVectorize",
    "promote": "MatmulPromoteVectorize",
    "subgroup-reduce": "SubgroupReduce",
    "distribute": "BaseDistribute",
}


def vulkan_flags(hardware: GpuHardware) -> list[str]:
    """The Metal back end's own target, for Vulkan, which an emulator can run."""
    limits = (
        "compute = fp32|fp16|int64|int32|int16|int8, storage = b64|b32|b16|b8, "
        "subgroup = shuffle|arithmetic, dot = dp4xi8toi32, "
        f"subgroup_size_choices = [{hardware.simd_width}], "
        f"max_workgroup_sizes = {[hardware.most_threads] * 3}, "
        f"max_thread_count_per_workgroup = {hardware.most_threads}, "
        f"max_workgroup_memory_bytes = {hardware.shared_bytes}, "
        f"max_workgroup_counts = {[hardware.most_workgroups] * 3}"
    )
    gpu = f'#iree_gpu.target<arch = "apple", features = "spirv:v1.3,cap:Shader", wgp = <{limits}>>'
    details = f"{{iree_codegen.target_info = {gpu}}}"
    code = f'#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", {details}>'
    return [f'--iree-hal-target-device=#hal.device.target<"vulkan", [{code}]>']


def annotate(signature: Signature, scheme: GpuScheme, default: Annotations) -> Annotations:
    """IREE wants one config, the same on every op that has one."""
    config = f"#iree_codegen.lowering_config<tile_sizes = {_levels(signature, scheme)}>"
    root = len(signature.before)
    configs = (config if old or i == root else None for i, old in enumerate(default.configs))
    staging = ", {pipeline_depth = 1, store_stage = 1}" if scheme.pipeline == "promote" else ""
    pipeline = f"#iree_gpu.spirv_pipeline<{_PIPELINES[scheme.pipeline]}>"
    translation = f"pipeline = {pipeline} workgroup_size = {list(scheme.workgroup_size)}{staging}"
    return Annotations(f"#iree_codegen.translation_info<{translation}>", tuple(configs))


def read_scheme(signature: Signature, annotations: Annotations) -> GpuScheme | None:
    pipeline, config = pipeline_of(annotations), annotations.configs[len(signature.before)]
    threads = annotations.read_translation().workgroup_size
    if pipeline is None or config is None or not threads:
        return None
    levels = [[int(size) for size in level] for level in fields_of(config)["tile_sizes"]]

    def level(position: int, loops: tuple[int, ...]) -> tuple[int, ...]:
        sizes = dict(enumerate(levels[position] if position < len(levels) else ()))
        return tuple(sizes.get(i, 0) * (i in loops) for i in range(len(signature.loops)))

    workgroup, thread = level(0, signature.parallel), level(1, signature.parallel)
    if pipeline == "promote":
        counts = dict(zip(reversed(signature.parallel), threads, strict=False))
        thread = tuple(tile // counts.get(loop, 1) for loop, tile in enumerate(workgroup))
    at = {"promote": 0, "subgroup-reduce": 1}.get(pipeline, 2)
    tiles = GpuTileSizes(
        workgroup=workgroup, thread=thread, reduction=level(at, signature.reductions)
    )
    return GpuScheme(tile_sizes=tiles, workgroup_size=(*threads, 1, 1)[:3], pipeline=pipeline)


def pipeline_of(annotations: Annotations) -> Pipeline | None:
    pipeline = annotations.read_translation().pipeline
    return next((ours for ours, name in _PIPELINES.items() if name == pipeline), None)


def _levels(signature: Signature, scheme: GpuScheme) -> list[list[int]]:
    tiles, parallel = scheme.tile_sizes, max(signature.parallel, default=-1) + 1
    workgroup, thread, reduction = (
        list(tiles.workgroup[:parallel]),
        list(tiles.thread[:parallel]),
        list(tiles.reduction),
    )
    if scheme.pipeline == "promote":
        return [list(map(max, tiles.workgroup, reduction))]
    if scheme.pipeline == "subgroup-reduce":
        return [workgroup, reduction]
    # A last level unrolls the image's rows, which leaves the 1-D convolutions that vectorize.
    rows = min((loop for loop in signature.parallel if signature.slides(loop)), default=None)
    window = [[int(loop == rows) for loop in signature.parallel]] if signature.windows else []
    return [workgroup, thread, *([reduction] if signature.reductions else []), *window]
