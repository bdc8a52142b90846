import schemathesis
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.support.samples import KINDS, signature_of

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_schemathesis_finds_no_server_error_and_no_mismatch(http):
    schema = schemathesis.openapi.from_asgi(
        "/openapi.json", http.app, headers={"Host": "localhost"}
    )
    statuses = set()
    for operation in (found.ok() for found in schema.get_all_operations()):

        @settings(max_examples=4, phases=[Phase.generate])
        @given(
            st.one_of(
                [operation.as_strategy(generation_mode=x) for x in schemathesis.GenerationMode]
            )
        )
        def fuzz(case):
            statuses.add(
                case.call_and_validate(checks=CHECKS, headers={"Host": "localhost"}).status_code
            )

        fuzz()
    assert {200, 404, 422} <= statuses


def leaves(value, path=()):
    """Every place in some JSON."""
    items = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [path, *(place for key, item in items for place in leaves(item, (*path, key)))]


VALUES = [
    0,
    1,
    3,
    2**20,
    2**32,
    [],
    "d0",
    "d1 + d2",
    "d0 * 0",
    "0",
    "i1",
    "f64",
    "reduction",
    "parallel",
    "mmt4d",
    "fill",
    "empty",
    True,
    False,
]


def test_a_signature_that_is_slightly_wrong_is_answered_or_refused(http):
    """Random JSON seldom passes for a signature, so these are real ones with a field changed."""

    @settings(max_examples=400)
    @given(
        st.sampled_from(list(KINDS)), st.sampled_from(["cpu", "apple-m1-gpu", "snitch"]), st.data()
    )
    def fuzz(kind, target, data):
        signature = place = signature_of(KINDS[kind]).model_dump(mode="json", exclude={"op_counts"})
        *path, last = data.draw(st.sampled_from(leaves(signature)[1:]))
        for key in path:
            place = place[key]
        place[last] = data.draw(
            st.sampled_from([x for x in VALUES if type(x) is type(place[last])] or [None])
        )
        assert http.post(
            "/v1/tiles/query", json={"target": target, "signature": signature}
        ).status_code in (200, 422)

    fuzz()
