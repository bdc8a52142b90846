"""A size's formula, however it was simplified, gives what Python's integers give."""

import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from tiletune.compiler.graph import sizes

BOUNDS = {"a": (0, sizes.LARGEST), "b": (1, 6), "c": (-float("inf"), float("inf"))}


def broadcast(x, y):
    if x != y and 1 not in (x, y):
        raise ArithmeticError
    return y if x == 1 else x


# Each gives the function for sizes, and that for integers.
OPERATIONS = {
    **{x: (getattr(operator, x),) * 2 for x in ("add", "sub", "mul", "floordiv", "mod")},
    "min": (sizes.smallest, min),
    "max": (sizes.largest, max),
    "less": (sizes.less, operator.lt),
    "equal": (sizes.equal, operator.eq),
    "broadcast": (sizes.broadcast, broadcast),
    "choose": (
        lambda x, y: sizes.choose(sizes.at_most(x, 2), y, x + 1),
        lambda x, y: y if x <= 2 else x + 1,
    ),
}
TREES = st.recursive(
    st.sampled_from(list(BOUNDS)) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=10,
)
POINTS = st.fixed_dictionaries(
    {
        "a": st.integers(0, 9) | st.integers(*BOUNDS["a"]),
        "b": st.integers(1, 6),
        "c": st.integers(-9, 9),
    }
)
SYMBOLS = {name: sizes.symbol(name, *bounds) for name, bounds in BOUNDS.items()}


def evaluated(tree, leaves):
    if not isinstance(tree, tuple):
        return leaves.get(tree, tree)
    name, *parts = tree
    for_sizes, for_integers = OPERATIONS[name]
    args = [evaluated(part, leaves) for part in parts]
    return for_sizes(*args) if leaves is SYMBOLS else int(for_integers(*args))


@settings(max_examples=500, deadline=None, derandomize=True, database=None)
@given(TREES, st.lists(POINTS, min_size=4, max_size=4))
def test_a_formula_gives_its_number_and_keeps_its_bounds(tree, points):
    for point in points:
        try:
            number = evaluated(tree, point)
        except ArithmeticError:
            continue
        size = evaluated(tree, SYMBOLS)
        assert sizes.Substitution(point)(size) == number
        assert sizes.lowest(size) <= number <= sizes.highest(size)
        partly = sizes.Substitution({"b": point["b"]})(size)
        assert sizes.Substitution(point)(partly) == number


def test_equal_sizes_have_one_formula():
    a, b = SYMBOLS["a"], SYMBOLS["b"]
    assert (a - 1) // 2 + 1 == (a + 1) // 2
    assert a // 2 // 3 == a // 6
    assert (a * b * 6) // (b * 2) == a * 3
    assert sizes.smallest(a, a + b) == a
    assert sizes.at_most(a // 2, a) == 1
