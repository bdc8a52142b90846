"""What Resize does to each axis: its new size, and where each new element lies in the old one.

Both are computed in f32, in ONNX Runtime's order. A position that rounds the other way is another
element, and a size that does is another shape.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

from ..graph import sizes
from ..graph.sizes import Size
from ..graph.values import Operand, Scalar, Value, bounded, lift, maximum, minimum, select
from .functions import floor
from .node import Node
from .tensors import Refused

_LONGEST = 2**30
CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    CROP,
)


@dataclass(frozen=True)
class ResizedAxis:
    axis: int
    old: Size
    new: Size
    scale: Scalar
    transform: str
    region: tuple[Scalar, Scalar]
    """The start and the end of a crop, as fractions of the axis."""

    @property
    def is_kept(self) -> Scalar:
        """Whether each element stays what it is."""
        start, end = self.region
        return self.scale.equals(1) & start.equals(0) & end.equals(1)

    def source(self, position: Scalar) -> Scalar:
        x, old, new = position.to("f32"), _float(self.old), _float(self.new)
        centered, (start, end) = (x + 0.5) / self.scale - 0.5, self.region
        match self.transform:
            case "asymmetric":
                found = x / self.scale
            case "tf_half_pixel_for_nn":
                found = (x + 0.5) / self.scale
            case "half_pixel":
                found = centered
            case "pytorch_half_pixel":
                found = select(new > 1, centered, 0)
            case "half_pixel_symmetric":
                offset = old / 2 * (1 - new / (self.scale * old))
                shifted = offset.to("f64") + (x.to("f64") + 0.5) / self.scale.to("f64")
                found = (shifted - 0.5).to("f32")
            case "align_corners":
                found = select(new > 1, x * (old - 1) / (new - 1), 0)
            case _:
                spread = start * (old - 1) + x * (end - start) * (old - 1) / (new - 1)
                found = select(new > 1, spread, 0.5 * (start + end) * (old - 1))
        return select(self.is_kept, x, found)


def resized_axes(node: Node, x: Value) -> list[ResizedAxis]:
    """Those that may change."""
    is_old = node.op == "Upsample" or node.opset < 11
    transform = (
        "asymmetric" if is_old else node.choice("coordinate_transformation_mode", *_TRANSFORMS)
    )
    axes = [node.axis(axis, x.rank) for axis in node.attribute("axes", None) or range(x.rank)]
    node.require(len(set(axes)) == len(axes), "an axis is listed twice")
    olds = [x.shape[axis] for axis in axes]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    scales = _listed(node, 1 if is_old else 2, len(axes), "scales")
    if "scales" in node.attributes:
        scales = [lift(scale, "f32") for scale in node.attribute("scales")]
    wanted = _listed(node, 3, len(axes), "sizes")
    node.require(bool(scales) != bool(wanted), "it needs either scales or sizes")
    if wanted:
        news, scales = _from_sizes(node, olds, list(map(node.build.measure, wanted)), policy)
    else:
        news = [_from_scale(node, old, scale) for old, scale in zip(olds, scales, strict=True)]
    whole = lift(0, "f32"), lift(1, "f32")
    found = [
        ResizedAxis(*parts, transform, whole)
        for parts in zip(axes, olds, news, scales, strict=True)
    ]
    node.without_effect(1)
    if transform == CROP and (
        ends := [y.to("f32") for y in _listed(node, 1, 2 * len(axes), "roi")]
    ):
        found = [replace(y, region=(ends[i], ends[i + len(axes)])) for i, y in enumerate(found)]
    return sorted((y for y in found if not y.is_kept.is_number(1)), key=lambda y: y.axis)


def _listed(node: Node, position: int, count: int, name: str) -> list[Scalar]:
    """An empty input stands for a missing one."""
    if (value := node.optional(position)) is None or value.count == 0:
        return []
    if not isinstance(value.count, int) and name == "scales" and node.optional(3):
        raise Refused("with sizes, and scales whose length only a call tells")
    node.build.same(value.count, count, message=f"its {name} has the wrong length")
    return node.build.scalars(node.build.reshape(value, [count]))


def _from_scale(node: Node, old: Size, scale: Scalar) -> Size:
    is_valid = scale >= 1 if node.op == "Upsample" else scale > 0
    node.require(node.build.measure(is_valid & (scale < _LONGEST)), "a scale is out of range")
    return _whole_part(node, scale * _float(old), scale)


def _from_sizes(
    node: Node, olds: Sequence[Size], news: Sequence[Size], policy: str
) -> tuple[list[Size], list[Scalar]]:
    scales: list[Scalar] = []
    for old, new in zip(olds, news, strict=True):
        stays_empty = sizes.equal(sizes.equal(old, 0), sizes.equal(new, 0))
        node.require(
            sizes.all_of(sizes.at_most(0, new), stays_empty), f"it cannot resize {old} to {new}"
        )
        factor = 1 if new == old else sizes.exact_quotient(new, old)
        ratio = select(_float(old) > 0, _float(new) / _float(old), 1)
        scales.append(_float(factor) if isinstance(factor, int) else ratio)
    if policy == "stretch":
        return list(news), scales
    scale = reduce(minimum if policy == "not_larger" else maximum, scales)
    rounded = (floor((scale * _float(old)).to("f64") + 0.5) for old in olds)
    return [_whole_part(node, size, scale) for size in rounded], [scale] * len(olds)


def _whole_part(node: Node, size: Scalar, scale: Scalar) -> Size:
    if scale.op != "number":
        size = bounded(size, 0, _LONGEST)
    return node.build.measure(size.to("i64"), 0, sizes.LARGEST)


def _float(size: Operand) -> Scalar:
    return lift(size, "f32")
