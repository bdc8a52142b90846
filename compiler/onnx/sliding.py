"""The windows that convolutions and pools slide over the spatial axes of [batch, channels, ...]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..graph import sizes
from ..graph.builder import Builder, Point
from ..graph.sizes import Size
from ..graph.values import Operand, Scalar, Value
from .node import Node


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    taps: Size
    stride: int = 1
    dilation: int = 1
    before: Size = 0
    """The padding before the first element."""
    after: Size = 0
    stops: Size = 0
    """The number of windows, and so the result's size."""

    @property
    def span(self) -> Size:
        return (self.taps - 1) * self.dilation + 1

    @property
    def reach(self) -> Size:
        """From the start of the first window to the end of the last."""
        return (self.stops - 1) * self.stride + self.span


def per_axis(node: Node, name: str, count: int, least: int) -> list[int]:
    """A list attribute whose entries default to the least that they may be."""
    given = list(node.attribute(name, None) or [least] * count)
    node.require(len(given) == count, f"its {name} must have {count} entries")
    node.require(min(given) >= least, f"its {name} must be at least {least}")
    return given


def padding_mode(node: Node) -> str:
    return node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER") or "NOTSET"


def declared_slides(node: Node, taps: Sequence[Size]) -> list[Slide]:
    """What the attributes say, before the input's sides are looked at."""
    rank = len(taps)
    node.require(rank > 0, "its input has no spatial axis")
    node.require(sizes.all_of(*(sizes.less(0, n) for n in taps)), "its window is empty")
    strides, dilations = per_axis(node, "strides", rank, 1), per_axis(node, "dilations", rank, 1)
    pads = per_axis(node, "pads", 2 * rank, 0)
    pads = pads if padding_mode(node) == "NOTSET" else [0] * 2 * rank
    axes = zip(taps, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Slide(*axis) for axis in axes]


def slides_over(
    node: Node, sides: Sequence[Size], taps: Sequence[Size], overhang: Sequence[int] | None = None
) -> list[Slide]:
    """`overhang` is how far a pool's last window may stick out of each axis's padding.

    A pool's result may be empty, where ONNX and ONNX Runtime agree that it is.
    """
    node.require(len(sides) == len(taps), "its window and its input differ in rank")
    mode, found = padding_mode(node), list[Slide]()
    for axis, (side, slide) in enumerate(zip(sides, declared_slides(node, taps), strict=True)):
        is_empty: Size = 0
        if mode.startswith("SAME"):
            slide = replace(slide, stops=sizes.ceil_quotient(side, slide.stride))
            total = sizes.largest(slide.reach - side, 0)
            before = (total + (mode == "SAME_LOWER")) // 2
            slide = replace(slide, before=before, after=total - before)
        else:
            room = slide.before + side + slide.after - slide.span
            is_empty = sizes.equal(room, -slide.stride) if overhang else 0
            slide = replace(
                slide, stops=(room + (overhang[axis] if overhang else 0)) // slide.stride + 1
            )
        node.require(
            sizes.any_of(sizes.less(0, slide.stops), is_empty),
            f"its window is larger than a side of {side}",
        )
        found.append(slide)
    return found


def padded(
    build: Builder,
    x: Value,
    slides: Sequence[Slide],
    fill: Operand = 0,
    spacing: Sequence[int] | None = None,
) -> Value:
    """`x` with room for all windows along its last axes, and its elements `spacing` apart there."""
    first, steps = x.rank - len(slides), spacing or [1] * len(slides)
    shape = list(x.shape[:first])
    for side, slide, step in zip(x.shape[first:], slides, steps, strict=True):
        end = slide.before + (side - 1) * step + 1
        # The declared padding has the plainer formula, and usually holds all windows.
        suffices = sizes.at_most(slide.reach, end + slide.after) == 1
        shape.append(end + slide.after if suffices else sizes.largest(end, slide.reach))
    before = [0] * first + [slide.before for slide in slides]
    return build.pad(x, before, shape, fill, [1] * first + list(steps))


def tap_positions(slides: Sequence[Slide], stops: Point, taps: Point) -> list[Scalar]:
    """Where a tap of a window lies in the padded input."""
    axes = zip(slides, stops, taps, strict=True)
    return [stop * slide.stride + tap * slide.dilation for slide, stop, tap in axes]
