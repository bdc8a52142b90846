"""Strided DMA transfers. Offsets, lengths and strides count 8-byte words."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd
from typing import NamedTuple, Self

from .hardware import LINE_WORDS


class TransferAxis(NamedTuple):
    size: int
    source_stride: int
    target_stride: int


@dataclass(frozen=True)
class DmaTransfer:
    """`rows` runs of `length` words. It is 1-D if `rows` is None, as the engine prefers."""

    source: str
    source_offset: int
    target: str
    target_offset: int
    length: int
    rows: TransferAxis | None

    @property
    def row_count(self) -> int:
        """How many rows the engine steps through; none in a 1-D transfer."""
        return self.rows.size if self.rows else 0

    @property
    def lines(self) -> float:
        """How many 64-byte lines it touches, on average over where its rows can start."""
        if self.rows is None:
            return self.length / LINE_WORDS
        # Rows start at every multiple of this many words within a line, equally often.
        alignment = gcd(self.rows.source_stride, self.rows.target_stride, LINE_WORDS)
        return self.rows.size * (1 + max(self.length - alignment, 0) / LINE_WORDS)

    @classmethod
    def canonical(
        cls, source: tuple[str, int], target: tuple[str, int], axes: Sequence[TransferAxis]
    ) -> Self:
        """Drops axes of one element, and merges those that lie end to end on both sides."""
        merged = [TransferAxis(1, 1, 1)]
        for axis in reversed([axis for axis in axes if axis.size > 1]):
            inner = merged[-1]
            if axis[1:] == (inner.size * inner.source_stride, inner.size * inner.target_stride):
                merged[-1] = inner._replace(size=inner.size * axis.size)
            else:
                merged.append(axis)
        run, *outer = merged
        if len(outer) > 1:
            raise ValueError("the DMA engine moves two dimensions at most")
        return cls(*source, *target, run.size, outer[0] if outer else None)


def block(
    source: tuple[str, int],
    target: tuple[str, int],
    size: tuple[int, int],
    pitches: tuple[int, int],
) -> DmaTransfer:
    """Rows and columns from one row-major array to another, each with its own pitch."""
    return DmaTransfer.canonical(
        source, target, [TransferAxis(size[0], *pitches), TransferAxis(size[1], 1, 1)]
    )
