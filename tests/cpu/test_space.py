import random
from math import prod

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.lone import kernels_of
from tests.support.samples import KINDS, signature_of
from tiletune.models.cpu.hardware import CpuHardware
from tiletune.models.cpu.scheme import CpuScheme, TileSizes, vector_spans
from tiletune.models.cpu.space import CpuSpace, ranked_vectors
from tiletune.models.named import matmul_signature
from tiletune.models.signature import Signature, Step

AVX2 = CpuHardware(name="a", architecture="x86_64", vector_bytes=32, registers=16)
AVX512 = CpuHardware(name="b", architecture="x86_64", vector_bytes=64, registers=32)
NEON = CpuHardware(name="c", architecture="aarch64", vector_bytes=16, registers=32)
MATMUL = matmul_signature([64, 96, 48], "f32", "f32", transposed=False)


@pytest.mark.parametrize(
    ("tiles", "order", "cause"),
    [
        ({"distribution": [8, 8]}, None, "2 sizes for 3 loops"),
        ({"distribution": [8, 8, 8]}, None, "reduction"),
        ({"distribution": [128, 0, 0]}, None, "exceeds the 64"),
        ({"distribution": [8, 0, 0], "vector": [16, 8, 1]}, None, "exceeds the tile around"),
        ({"distribution": [8, 0, 0], "cache": [16, 0, 0], "vector": [4, 8, 1]}, None, "cache tile"),
        ({"distribution": [0, 0, 0], "vector": [64, 96, 48]}, None, "unrolls"),
        ({"distribution": [0, 0, 0], "vector": [4, 8, 1]}, [2, 0, 1], "dependence"),
        ({"distribution": [0, 0, 0], "vector": [4, 8, 1]}, [0, 0, 2], "once"),
    ],
)
def test_illegal_schemes_get_their_reason(tiles, order, cause):
    scheme = CpuScheme(tile_sizes=TileSizes(**tiles), loop_order=order)
    assert cause in CpuSpace(AVX2, 1).violation(MATMUL, scheme)


def test_an_unroll_factor_is_an_upper_bound():
    short = matmul_signature([3, 96, 48], "f32", "f32", transposed=False)
    scheme = CpuScheme(tile_sizes=TileSizes(distribution=(0, 0, 0), vector=(8, 16, 1)))
    assert CpuSpace(AVX2, 1).violation(short, scheme) is None
    assert vector_spans(short, scheme.tile_sizes) == (3, 16, 1)


@given(
    st.lists(st.integers(1, 3000), min_size=3, max_size=4),
    st.sampled_from([AVX2, AVX512, NEON]),
    st.integers(1, 8),
    st.booleans(),
)
def test_every_shape_has_legal_proposals(sizes, hardware, threads, transposed):
    signature, space = (
        matmul_signature(sizes, "f32", "f32", transposed),
        CpuSpace(hardware, threads),
    )
    if not space.refusal(signature):
        shortlist = space.shortlist(signature)
        assert shortlist and not any(space.violation(signature, scheme) for scheme in shortlist)


def test_the_space_has_every_level_and_both_remainders():
    schemes = CpuSpace(AVX2, 1).schemes(matmul_signature([100, 256, 64], "f32", "f32", False))
    assert {level for s in schemes for level in s.levels()} == {"distribution", "cache", "vector"}
    assert {s.remainder for s in schemes} == {"peel", "mask"}
    assert any(s.loop_order for s in schemes)


@pytest.mark.parametrize("kind", KINDS)
def test_sampled_schemes_give_the_untuned_results(kind, tuner):
    for lone in kernels_of(tuner, [KINDS[kind]]):
        space = tuner.target.space
        schemes = [
            *space.shortlist(lone.signature)[:1],
            *random.Random(0).sample(space.schemes(lone.signature), 3),
        ]
        outcomes = lone.measure([scheme.to_json() for scheme in schemes], "search", rounds=0)
        assert {o.status for o in outcomes} <= {"ok", "duplicate"}, outcomes
        assert any(o.status == "ok" for o in outcomes)


def test_vector_sizes_follow_the_hardware():
    large = matmul_signature([384, 512, 512], "f32", "f32", transposed=False)
    results = [prod(ranked_vectors(large, hardware)[0][:2]) for hardware in (AVX2, AVX512)]
    assert results[0] <= 16 * 8 < results[1] <= 32 * 16


@pytest.mark.parametrize("hardware", [AVX2, AVX512, NEON])
def test_other_op_counts_and_widths_give_another_vector_size(hardware):
    def with_body(element, steps):
        fields = signature_of(KINDS["elementwise"]).to_json()
        operands = [{**operand, "type": "i8"} for operand in fields["operands"]]
        body = [Step(op="arith.extsi", type=element, args=(0,))]
        body += [Step(op="arith.muli", type=element, args=(3 + i, 3)) for i in range(steps)]
        body += [Step(op="arith.trunci", type="i8", args=(3 + steps,))]
        return Signature(**fields | {"operands": operands, "body": body, "yields": [4 + steps]})

    [narrow], [wide] = (
        ranked_vectors(with_body(*x), hardware)[0] for x in (("i16", 1), ("i64", 12))
    )
    assert wide < narrow
    assert wide * 8 <= hardware.registers * hardware.vector_bytes
