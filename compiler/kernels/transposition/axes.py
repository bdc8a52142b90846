"""A transposition as loops, each with a stride in the source and one in the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ....models.elements import width
from ....models.kernels.transposition import Transposition
from ..code import Code, size_product
from ..copies import INTEGERS, Span, block_shape, shared_blocks
from ..registers import Index, Pointer

_MOST_BLOCKED_AXES = 3


@dataclass(frozen=True, eq=False)
class StridedAxis:
    size: Index
    source_stride: Index
    result_stride: Index

    def widened(self, code: Code, span: Span, lanes: int) -> Span:
        """It starts earlier if it is shorter than a vector, which the whole axis must hold."""
        if self._is_multiple_of(lanes):
            return span
        count = code.most(span.count, lanes)
        return Span(span.end - count, count)

    def vectors(self, code: Code, span: Span, lanes: int) -> Iterator[Index]:
        """A loop over the vectors that cover a widened span, by their distance from its start."""
        for step in code.range(0, span.count, lanes):
            yield step if self._is_multiple_of(lanes) else code.least(step, span.count - lanes)

    def _is_multiple_of(self, lanes: int) -> bool:
        return lanes == 1 or (isinstance(self.size, int) and self.size % lanes == 0)


@dataclass(frozen=True)
class Place:
    """One element, in both tensors."""

    source: Pointer
    result: Pointer

    def along(self, axis: StridedAxis, steps: Index) -> "Place":
        if steps == 0:
            return self
        source, result = steps * axis.source_stride, steps * axis.result_stride
        return Place(self.source.at(source), self.result.at(result))


@dataclass(frozen=True)
class Loops:
    """The same axes in both orders. No two of them are neighbours in both."""

    code: Code
    origin: Place
    of_source: list[StridedAxis]
    of_result: list[StridedAxis]

    @property
    def element_bytes(self) -> int:
        return width(self.origin.source.element)

    def without(self, axes: Sequence[StridedAxis]) -> "Loops":
        return replace(self, of_result=[x for x in self.of_result if x not in axes])

    def blocks(
        self, sides: dict[StridedAxis, Index], elements: int
    ) -> Iterator[tuple[Place, list[Span]]]:
        """A loop over this workgroup's blocks, which have these sides and span these positions.

        The other axes are walked here. Small blocks make one unit of work, of about `elements`.
        """
        code, others = self.code, [x for x in self.of_result if x not in sides]
        repeats = code.most(elements // size_product(list(sides.values())), 1)
        near = others[-_MOST_BLOCKED_AXES:]
        shape = block_shape(code, [x.size for x in near], repeats)
        steps = sides | dict(zip(near, shape, strict=True))
        sizes, block = [x.size for x in self.of_result], [steps.get(x, 1) for x in self.of_result]
        for found in shared_blocks(code, sizes, block):
            spans = dict(zip(self.of_result, found, strict=True))
            for place in self._walk(self.origin, [(x, spans[x]) for x in others]):
                yield place, [spans[x] for x in sides]

    def _walk(self, place: Place, spans: list[tuple[StridedAxis, Span]]) -> Iterator[Place]:
        if not spans:
            yield place
            return
        axis, span = spans[0]
        for step in self.code.range(0, span.count):
            yield from self._walk(place.along(axis, span.start + step), spans[1:])


def loops_of(code: Code, kernel: Transposition) -> Loops:
    """Axes that stay together become one, and a run of up to 8 bytes becomes one element."""
    kept = [axis for axis, size in enumerate(kernel.shape) if size != 1] or [0]
    groups: list[list[int]] = []
    for axis in (x for x in kernel.order if x in kept):
        if groups and kept.index(axis) == kept.index(groups[-1][-1]) + 1:
            groups[-1].append(axis)
        else:
            groups.append([axis])
    sizes = {group[0]: code.extent(*(kernel.shape[x] for x in group)) for group in groups}
    size, last = width(kernel.type), groups[-1][0]
    run = sizes[last]
    if len(sizes) > 1 and last == max(sizes) and isinstance(run, int) and run * size in INTEGERS:
        size *= run
        del sizes[last]
    order = list(sizes)
    axes = {
        axis: StridedAxis(
            sizes[axis],
            size_product([sizes[x] for x in order if x > axis]),
            size_product([sizes[x] for x in order[position + 1 :]]),
        )
        for position, axis in enumerate(order)
    }
    origin = Place(code.input("source", INTEGERS[size]), code.output("result0", INTEGERS[size]))
    return Loops(code, origin, [axes[x] for x in sorted(axes)], list(axes.values()))


def fitting_lanes(size: Index, lanes: int) -> int:
    """So many, or the largest power of two within a fixed size that is less."""
    return min(lanes, 1 << (size.bit_length() - 1)) if isinstance(size, int) else lanes
