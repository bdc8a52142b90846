"""Non-maximum suppression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import control, sizes
from ..builder import Builder
from ..elements import Array
from ..layers import Routine
from ..sizes import Size
from ..values import Scalar, Value, clamp, maximum, minimum, select


@dataclass(frozen=True, eq=False)
class Suppression(Routine):
    """Takes boxes by falling score, and passes over each that overlaps one taken before.

    | operand, in f32 | shape | |
    |---|---|---|
    | boxes | [batch, boxes, 4] | the lower two coordinates, and then the upper two |
    | scores | [batch, classes, boxes] | of equal ones the first is taken, and NaN never |
    | overlap | [] | the most intersection over union that is allowed; not negative |
    | floor | [] | a score must lie above it, unless it is NaN |

    Its result, [batch, classes, at most boxes], has the i64 positions of those taken, and then -1.
    """

    def define(self, build: Builder) -> Sequence[Value]:
        (boxes, scores, overlap, floor), shape = self.operands, self.result.shape
        lists, count = scores.shape[:2], scores.shape[2]

        def take_one(
            build: Builder, step: Size, carried: Sequence[Value]
        ) -> tuple[Size, Sequence[Value]]:
            taken, left = carried
            score = build.reduce(
                "max",
                lists,
                [count],
                lambda at, i: select(left.at(*at, *i), scores.at(*at, *i), -np.inf),
            )
            best = build.reduce(
                "min",
                lists,
                [count],
                lambda at, i: select(
                    left.at(*at, *i) & scores.at(*at, *i).equals(score.at(*at)), i[0], count
                ),
            )

            def stays(image: Scalar, kind: Scalar, box: Scalar) -> Scalar:
                chosen = clamp(best.at(image, kind), 0, count - 1)
                a, b = ([boxes.at(image, i, side) for side in range(4)] for i in (box, chosen))
                return left.at(image, kind, box) & ~(box.equals(chosen) | _overlaps(a, b, overlap))

            def noted(image: Scalar, kind: Scalar, place: Scalar) -> Scalar:
                chosen = best.at(image, kind)
                is_new = place.equals(step) & (chosen < count)
                return select(is_new, chosen, taken.at(image, kind, place))

            still = build.compute(scores.shape, stays)
            some = build.reduce("max", (), scores.shape, lambda _, at: still.at(*at))
            goes_on = sizes.all_of(sizes.less(step + 1, shape[2]), build.measure(some.at()))
            return goes_on, [build.compute(shape, noted), still]

        candidates = build.compute(
            scores.shape, lambda *at: ~(scores.at(*at).is_nan() | (scores.at(*at) <= floor.at()))
        )
        initial = [build.full(shape, -1, "i64"), candidates]
        return control.loop(build, sizes.less(0, self.result.count), initial, take_one)[:1]

    def evaluate(self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
        boxes, scores, overlap, floor = arrays
        taken = np.full(shapes[0], -1, np.int64)
        for image, kind in np.ndindex(scores.shape[:2]):
            own, low, high = scores[image, kind], boxes[image, :, :2], boxes[image, :, 2:]
            left = np.argsort(-own, kind="stable")
            left = left[~(np.isnan(own) | (own <= floor))[left]]
            for place in range(taken.shape[2]):
                if not left.size:
                    break
                best, left = left[0], left[1:]
                taken[image, kind, place] = best
                with np.errstate(all="ignore"):
                    sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                    areas = (high[left] - low[left]).prod(1) + (high[best] - low[best]).prod()
                    shared = np.maximum(sides, 0).prod(1)
                    left = left[~(shared / (areas - shared) > overlap)]
        return [taken]


def _overlaps(a: Sequence[Scalar], b: Sequence[Scalar], most: Value) -> Scalar:
    height, width = (maximum(minimum(a[i + 2], b[i + 2]) - maximum(a[i], b[i]), 0) for i in (0, 1))
    area, other_area = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    shared = height * width
    return shared / (area + other_area - shared) > most.at()
