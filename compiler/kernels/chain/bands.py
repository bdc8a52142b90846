"""A chain's loop nest. Its middles lie in scratch memory, one band of each at a time.

for each band of the result's rows in this workgroup's share:
    if a window reads lines that the last band computed: move those to the front
    for each stage: the rows that the band needs of it

A stage numbers its rows as it does alone. It is given a middle's address less the rows before the
band, so that the band's first row is the scratch memory's first.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ....models.elements import width
from ....models.kernels.chain import Chain, program_of
from ....models.kernels.channelwise import Channelwise
from ....models.kernels.processor import CACHE_LINE, Processor
from ....models.kernels.program import Extent
from ....models.kernels.scheme import KernelScheme
from ..code import Band, Code, ceil_div, digits
from ..fused import vectors
from ..registers import Index, Pointer, Register
from ..sharing import share_of
from .stages import alone, band_lines, family_of_stage, lines_read, stage_schemes

Span = tuple[Register, Register]
"""A first row, and the row after the last."""


@dataclass(frozen=True)
class _Middle:
    start: Pointer
    columns: int

    def from_row(self, first: Register) -> Pointer:
        return self.start.at(0 - first * self.columns)


def generate(code: Code, chain: Chain, scheme: KernelScheme, processor: Processor) -> None:
    writer = _Chain(code, chain, scheme, processor)
    if chain.sliding:
        writer.by_lines(chain.sliding)
    else:
        writer.by_rows()


class _Chain:
    def __init__(self, code: Code, chain: Chain, scheme: KernelScheme, processor: Processor):
        self.code, self.chain, self.scheme = code, chain, scheme
        self.processor, self.schemes = alone(processor), stage_schemes(chain, scheme, processor)

    def by_rows(self) -> None:
        """Bands are evened out, and as many for each workgroup."""
        code, most, tile = self.code, self.scheme.block_rows, self.scheme.tile_rows
        rows = code.index(code.extent(*program_of(self.chain.stages[0]).loops[:-1]))
        middles = [self._middle(i, most) for i in range(len(self.chain.middles))]
        running = code.running_workgroups
        count = code.most((ceil_div(rows, most) + running - 1) // running * running, 1)
        band = code.most(ceil_div((rows + count - 1) // count, tile), 1) * tile
        for number in share_of(code, (rows + band - 1) // band):
            first = code.index(number * band)
            span = first, code.index(code.least(first + band, rows))
            self._stages([span] * len(self.schemes), [x.from_row(first) for x in middles])

    def by_lines(self, sliding: Channelwise) -> None:
        code, (down, across) = self.code, sliding.windows
        before, most = self.chain.stages.index(sliding), band_lines(sliding, self.scheme.block_rows)
        sides = [(lines_read(sliding, most), across.inputs)] * before
        sides += [(most, across.outputs)] * (len(self.chain.middles) - before)
        middles = [self._middle(i, *x) for i, x in enumerate(sides)]
        held = [code.variable(code.index(0)) for _ in range(2)]
        for image, top, bottom in self._bands_of_lines(sliding, most):
            written = self._pixels(image, top, bottom, down.outputs, across.outputs)
            padding, height = code.extent(down.padding), code.extent(down.inputs)
            reach = top * down.stride, (bottom - 1) * down.stride + lines_read(sliding, 1)
            upper, lower = (code.least(code.most(x - padding, 0), height) for x in reach)
            read = computed = self._pixels(image, upper, lower, down.inputs, across.inputs)
            if before:
                last = held[0].get(), held[1].get()
                computed = self._keep_overlap(middles[before - 1], last, read), read[1]
                for variable, row in zip(held, read, strict=True):
                    variable.set(row)
            spans = [computed] * before + [written] * (len(self.schemes) - before)
            firsts = [(read if i + 1 == before else x)[0] for i, x in enumerate(spans[:-1])]
            self._stages(spans, [x.from_row(y) for x, y in zip(middles, firsts, strict=True)])

    def _bands_of_lines(self, sliding: Channelwise, most: int) -> Iterator[list[Index]]:
        """Each one's image, first line and end. Wide or few lines make for lower bands."""
        code, (down, across) = self.code, sliding.windows
        images, height = code.extent(sliding.images), code.index(code.extent(down.outputs))
        fitting = self.scheme.block_rows // code.index(code.extent(across.outputs))
        running = code.running_workgroups
        a_share = (height * images + running - 1) // running
        lines = code.most(code.least(code.least(fitting, a_share), most), 1)
        bands = (height + lines - 1) // lines
        for number in share_of(code, bands * images):
            image, band = digits(number, [images, bands])
            yield [image, band * lines, code.least((band + 1) * lines, height)]

    def _pixels(self, image: Index, top: Index, bottom: Index, *sides: Extent) -> Span:
        height, across = map(self.code.extent, sides)
        first, end = (self.code.index((image * height + x) * across) for x in (top, bottom))
        return first, end

    def _keep_overlap(self, middle: _Middle, held: Span, needed: Span) -> Register:
        """Moves to the front the needed rows that are held, and gives the first that is not."""
        code, first = self.code, needed[0]
        follows = held[0].compare("<=", first) & first.compare("<", held[1])
        missing = follows.select(code.index(code.least(held[1], needed[1])), first)
        source = middle.start.at((first - held[0]) * middle.columns)
        lanes = CACHE_LINE // width(source.element)
        for at, used in vectors(code, (missing - first) * middle.columns, lanes):
            middle.start.at(at).store(source.at(at).load(used))
        return missing

    def _middle(self, stage: int, lines: int, pixels: Extent = 1) -> _Middle:
        tensor = self.chain.middles[stage]
        columns = tensor.extents[-1]
        assert isinstance(columns, int)
        return _Middle(self.code.scratch(lines * columns, tensor.element, pixels), columns)

    def _stages(self, spans: list[Span], middles: list[Pointer]) -> None:
        for i, (stage, scheme) in enumerate(zip(self.chain.stages, self.schemes, strict=True)):
            buffers = {"image": middles[i - 1]} if i else {}
            buffers |= {"result0": middles[i]} if i < len(middles) else {}
            with self.code.within(Band(*spans[i], self.chain.prefix(i), buffers)):
                family_of_stage(stage).generate(self.code, stage, scheme, self.processor)
