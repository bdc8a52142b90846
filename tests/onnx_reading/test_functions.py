"""Our own formulas for mathematical functions, against NumPy's and SciPy's in f64."""

import numpy as np
import pytest
import scipy.special

from tests.support.onnx_graphs import in_numpy, parsed

SPECIAL = [0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, np.inf, -np.inf, np.nan]
TYPES = pytest.mark.parametrize(("kind", "dtype"), [("float", "f4"), ("double", "f8")])
FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": scipy.special.erf,
    "Sigmoid": scipy.special.expit,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    **{name: getattr(np, name.lower()) for name in "Sin Cos Tan Sinh Cosh".split()},
    **{f"A{x}": getattr(np, f"arc{x}") for x in "sin cos tan sinh cosh tanh".split()},
}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def spread(low, high, count=4000, seed=0):
    """Numbers of both signs, evenly over the powers of ten from `low` to `high`."""
    rng = np.random.default_rng(seed)
    return rng.choice([-1, 1], count) * 10 ** rng.uniform(low, high, count)


def applied(op, kind, *arrays, opset=22):
    feed = dict(zip("ab", arrays, strict=False))
    inputs = ", ".join(f"{kind}[n] {name}" for name in feed)
    text = f"({inputs}) => ({kind}[n] y) {{ y = {op}({', '.join(feed)}) }}"
    return in_numpy(parsed(text, opset))(feed)[0]


def assert_close(got, exact, roundings):
    info = np.finfo(got.dtype)
    np.testing.assert_allclose(got, exact.astype(got.dtype), roundings * info.eps, info.tiny)


@TYPES
@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_function_is_right_to_a_few_roundings(op, kind, dtype):
    huge = [] if op in ("Sin", "Cos", "Tan") else spread(-320, 308, 500)
    x = np.concatenate([SPECIAL, spread(-8, 3), spread(-1, 1), huge]).astype(dtype)
    assert_close(applied(op, kind, x), FUNCTIONS[op](x.astype("f8")), 8)


@pytest.mark.parametrize(("kind", "dtype", "digits"), [("float", "f4", 10), ("double", "f8", 15)])
@pytest.mark.parametrize("op", ["Sin", "Cos"])
def test_waves_are_right_at_large_phases(op, kind, dtype, digits):
    x = spread(2, digits).astype(dtype)
    wanted = FUNCTIONS[op](x.astype("f8"))
    np.testing.assert_allclose(applied(op, kind, x), wanted, 0, 4 * np.finfo(dtype).eps)
    assert np.abs(applied(op, kind, spread(10, 37).astype(dtype))).max() <= 1


@TYPES
def test_powers_of_any_sign(kind, dtype):
    numbers = np.array([*SPECIAL, 0.99, -1.01, 10, 127, -127, 128, 129, -201, 1e30], dtype)
    a, b = (x.ravel() for x in np.meshgrid(numbers, numbers))
    assert_close(
        applied("Pow", kind, a, b), np.power(a, b, dtype="f8"), 600 if dtype == "f8" else 64
    )
    a, b = np.abs(spread(-2, 2)).astype(dtype), spread(-2, 0.5, seed=1).astype(dtype)
    assert_close(applied("Pow", kind, a, b), np.power(a, b, dtype="f8"), 24)


def test_whole_powers_are_exact():
    bases, exponents = np.float32([2, 2, 3, 10, -5]), np.float32([10, -100, 15, 7, 3])
    wanted = [1024, 2.0**-100, 3**15, 1e7, -125]
    assert applied("Pow", "float", bases, exponents).tolist() == wanted


@TYPES
@pytest.mark.parametrize(("fmod", "exact"), [(1, np.fmod), (0, np.mod)])
def test_remainders_are_exact(kind, dtype, fmod, exact):
    special = [x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL)]
    a = np.concatenate([special[0], spread(-3, 30)]).astype(dtype)
    b = np.concatenate([special[1], spread(-6, 6, seed=1)]).astype(dtype)
    np.testing.assert_array_equal(applied(f"Mod<fmod={fmod}>", kind, a, b, opset=28), exact(a, b))
