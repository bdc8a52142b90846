import pytest

from tiletune.models.gpu.hardware import DEVICES
from tiletune.models.gpu.scheme import GpuScheme, GpuTileSizes
from tiletune.models.gpu.space import GpuSpace
from tiletune.models.named import matmul_signature

MATMUL = matmul_signature([256, 256, 128], "f32", "f32", transposed=False)


@pytest.mark.parametrize(
    ("workgroup", "thread", "depth", "threads", "pipeline", "cause"),
    [
        ((128, 256), (4, 4), 4, (64, 32, 1), "vectorize", "limit is 1024"),
        ((64, 128), (4, 4), 64, (32, 16, 1), "promote", "49152 bytes of shared memory"),
        ((16, 16), (4, 4), 8, (4, 4, 1), "promote", "SIMD groups of 32"),
        ((32, 48), (4, 4), 4, (12, 8, 1), "vectorize", "does not divide"),
        ((32, 64), (4, 4), 4, (8, 16, 1), "vectorize", "need the workgroup size [16, 8, 1]"),
        ((2, 1), (0, 0), 128, (32, 1, 1), "subgroup-reduce", "may hang"),
    ],
)
def test_the_hardwares_limits_are_enforced(workgroup, thread, depth, threads, pipeline, cause):
    tiles = GpuTileSizes(workgroup=(*workgroup, 0), thread=(*thread, 0), reduction=(0, 0, depth))
    scheme = GpuScheme(tile_sizes=tiles, workgroup_size=threads, pipeline=pipeline)
    assert cause in GpuSpace(DEVICES["apple-m1"]).violation(MATMUL, scheme)


def test_another_gpu_is_one_more_description():
    wide = GpuSpace(DEVICES["apple-m1"].model_copy(update={"simd_width": 64, "shared_bytes": 4096}))
    schemes = wide.schemes(MATMUL)
    assert {scheme.threads % 64 for scheme in schemes} == {0}
    assert 0 < max(wide.usage(MATMUL, scheme)["shared bytes"] for scheme in schemes) <= 4096
