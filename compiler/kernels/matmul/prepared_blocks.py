"""The outer loop of the products that prepare their inputs before they multiply them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager

from ..code import Code, ceil_div, digits
from ..registers import Index, Pointer
from ..sharing import share_of


class LastBlock:
    """Remembers which block a workgroup has prepared, so that all its panels share that work."""

    def __init__(self, code: Code) -> None:
        self._code, self._number = code, code.variable(code.index(-1))

    @contextmanager
    def when_new(self, block: Index) -> Generator[None]:
        with self._code.when(self._number.get().compare("!=", block)):
            self._number.set(self._code.index(block))
            yield


class BlockCopy(ABC):
    """A block's rows in the form that an inner loop reads fastest, made once for all its panels."""

    def __init__(self, code: Code) -> None:
        self._code, self._block = code, LastBlock(code)

    def take(
        self,
        block: Index,
        count: Index,
        taps_of: Callable[[Index], Iterable[tuple[Index, Pointer]]],
    ) -> None:
        """Copies so many rows, unless they are those of the last block."""
        with self._block.when_new(block):
            for row in self._code.range(0, count):
                for tap, pixel in taps_of(row):
                    self._copy(row, tap, pixel)

    @abstractmethod
    def row(self, number: Index) -> Pointer: ...

    @abstractmethod
    def _copy(self, row: Index, tap: Index, pixel: Pointer) -> None: ...


def prepared_blocks(
    code: Code, rows: Index, block_rows: int, panels: int, prepare: Callable[[Index, Index], None]
) -> Iterator[tuple[Index, Index, Index]]:
    """A workgroup's share of blocks times panels: each one's first row, count of rows and panel.

    `prepare` gets a block's first row and each row's place in it, once for all the block's panels.
    """
    start, end = code.own_rows(rows)
    blocks, prepared = ceil_div(end - start, block_rows), LastBlock(code)
    for unit in share_of(code, blocks * panels):
        block, panel = digits(unit, [blocks, panels])
        first = start + block * block_rows
        count = code.least(block_rows, end - first)
        with prepared.when_new(block):
            for row in code.range(0, count):
                prepare(first, row)
        yield first, count, panel
