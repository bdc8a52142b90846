"""Decides whether our value of a tensor is the reference's up to rounding, on equal inputs.

A segment is the nodes between the tensor and the nearest ones whose values are ours. Rounding can
move its result far: by a quantization step, or to the other side of a tie. So where the two differ,
the reference runs again with its floats shaken by a little more than rounding, and our value may be
as far off as that moves its own. A fault is not within that reach.
"""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...runtime.buffers import Array
from .closeness import OF_LAYERS, typical_size, widened, wrong_elements
from .engines import NotComputed, Rejected
from .stepping import BYTE_STEPS, Key, NodeRun, Stepper

_SHAKE = {"float64": 1e-12, "float32": 5e-5, "float16": 2e-3, "bfloat16": 1.6e-2}
"""As a share of a value."""
_PAIRS = 4
"""Of shaken runs. The two of a pair move each value in opposite directions."""
_PAIRS_FOR_ROUNDED_INPUTS = 48
"""There each element has an error of its own size, which only many runs tell for the unluckiest."""
_SUMS = ("Conv", "MatMul", "Gemm", "Einsum", "Norm", "Sum", "Mean", "Pool", "Attention")
"""Their errors follow the size of their terms, even where those cancel."""
_TRANSFORMS, _OF_STRONGEST_BIN = ("DFT", "STFT"), 0.05
"""Most of their bins can be empty, and then hold only the error of the strongest one."""
_DEPARTURES = frozenset(
    "Resize Conv ConvTranspose MaxPool AveragePool LpPool MatMulInteger ConvInteger QLinearConv "
    "QLinearMatMul QGemm".split()
)
"""ONNX Runtime is known to depart from the specification in some uses of these."""
_ROUNDED_PRODUCTS = ("MatMulNBits", "MatMul", "Gemm")
_MARGIN, _DEVIATIONS = 1.5, 6


@dataclass(frozen=True)
class Segment:
    stepper: Stepper
    steps: Sequence[NodeRun]
    result: Key
    given: Mapping[Key, Any]
    varying: Collection[Key]
    """The tensors that follow from the model's inputs."""
    rounds_inputs: bool

    def explains(self, ours: Array, exact_shape: bool) -> Array | None:
        """Our value in the reference's shape and type, if rounding explains it.

        Where ONNX Runtime disagrees, ONNX's reference evaluator decides.
        """
        operators = frozenset(step.node.op_type for step in self.steps)
        pairs = _PAIRS_FOR_ROUNDED_INPUTS if self.rounds_inputs else _PAIRS
        for by_evaluator in dict.fromkeys([frozenset[str](), operators & _DEPARTURES, operators]):
            runs: list[Array] = []
            for seed, sign in [(0, 0), *((n, s) for n in range(pairs) for s in (1, -1))]:
                run = self._run(by_evaluator, np.random.default_rng(seed), sign)
                if run is None or not (
                    run.shape == ours.shape if exact_shape else run.size == ours.size
                ):
                    continue
                runs.append(run)
                got = ours.reshape(run.shape)
                if not wrong_elements(
                    got, runs[0], OF_LAYERS, _reach(runs, self.rounds_inputs)
                ).any():
                    return got.astype(run.dtype)
        return None

    def _run(
        self, by_evaluator: Collection[str], random: np.random.Generator, sign: int
    ) -> Array | None:
        values = ChainMap(dict[Key, Any](), dict(self.given))
        for key in self.given if sign else ():
            if key in self.varying:
                values[key] = _shaken(values[key], random, sign)
        try:
            for step in self.steps:
                inputs = values.new_child(self._rounded(step, values, random, sign) if sign else {})
                for key, x in self.stepper.results(step, inputs, by_evaluator).items():
                    if key not in self.given:
                        moves = sign and key in self.varying
                        values[key] = _shaken(x, random, sign, step.node.op_type) if moves else x
        except (Rejected, NotComputed):
            return None
        return values[self.result]

    def _rounded(
        self, step: NodeRun, values: Mapping[Key, Any], random: np.random.Generator, sign: int
    ) -> dict[Key, Any]:
        """Inputs that stand for the rounding inside a quantized operator."""
        op, reads = step.node.op_type, step.reads
        if op.startswith(("QLinear", "QGemm")):
            return {key: _shaken(values[key], random, sign) for key in reads}
        is_weighted = op in _ROUNDED_PRODUCTS and reads[1] not in self.varying
        if not (self.rounds_inputs and is_weighted):
            return {}
        x: Array = values[reads[0]]
        step_size = np.abs(x).max(-1, keepdims=True, initial=0) / BYTE_STEPS
        moved = x + sign * step_size * random.uniform(-0.5, 0.5, x.shape)
        return {reads[0]: np.asarray(moved, x.dtype)}


def _shaken(value: Any, random: np.random.Generator, sign: int, operator: str = "") -> Any:
    """Tensors of whole numbers stay as they are: masks, positions and sizes are exact."""
    if not hasattr(value, "dtype") or value.dtype.name not in _SHAKE:
        return value
    x = widened(value)
    if np.array_equal(x, np.rint(x)):
        return value
    draws = random.random(x.shape, np.float32) - 0.5
    share = (draws + np.copysign(np.float32(0.5), draws)) * (sign * _SHAKE[value.dtype.name])
    with np.errstate(all="ignore"):
        moved = (x + share * (np.abs(x) + _size_of_terms(x, operator))).astype(value.dtype)
    return np.where(np.isfinite(moved), moved, value).reshape(value.shape)


def _size_of_terms(result: Array, operator: str) -> float:
    if operator in _TRANSFORMS:
        return _OF_STRONGEST_BIN * float(np.abs(result).max(initial=0))
    return typical_size(result) if any(word in operator for word in _SUMS) else 0


def _reach(runs: Sequence[Array], rounds_inputs: bool) -> Array | float:
    """How far shaking moved each element; or its row as a rule, where the moves are dense."""
    if len(runs) == 1 or not runs[0].size:
        return 0
    with np.errstate(all="ignore"):
        moves = np.abs(np.stack([widened(x) for x in runs[1:]]) - widened(runs[0]))
        moves = np.where(np.isfinite(moves), moves, 0)
        usual = np.quantile(moves.max(0), 0.68, axis=-1, keepdims=True, method="lower")
        own = _DEVIATIONS * np.sqrt(np.square(moves).mean(0)) if rounds_inputs else 0
        return np.maximum(np.maximum(_MARGIN * moves.max(0), own), _DEVIATIONS * usual)
