"""Divides a kernel's units of work among its workgroups.

Each has an even share. Threads start late and differ in speed, so where each thread has one
workgroup, one that is done helps its neighbours:

for its own share, and then those of the next workgroups:
    while that share has pieces left:
        claim one: of its own the first, of another the last
"""

from collections.abc import Iterator

from ...models.kernels.blocks import pieces_a_share
from .code import Code, Index, Pointer, Value

_NEIGHBOURS = 7
# A share's open pieces are one word of scratch memory, which holds anything until its owner starts.
# So the word's low bytes are a mark: a signalling NaN, which no arithmetic gives, and two more.
# Data overwrites them before the high bytes, which hold the first open piece and the end.
_MARK = 0x5A17_7FA5_C3E1
_FIRST, _END = 2**48, 2**56


def share_of(code: Code, units: Index) -> Iterator[Index]:
    """A loop over the units that this workgroup computes."""
    workgroups, own = code.workgroups, code.workgroup
    pieces = pieces_a_share(units if isinstance(units, int) else None, workgroups, code.threads)
    if pieces == 1:
        yield from _part(code, units, own, workgroups)
        return
    word = code.scratch(1, "i64")
    word.store_atomically(code.index(_MARK + pieces * _END))
    for step in code.range(0, min(workgroups, 1 + _NEIGHBOURS)):
        owner = (own + step) % workgroups
        is_own = code.index(step).compare("==", 0)
        for _ in code.range(0, pieces):  # A claim fails only when another has taken a piece.
            for piece in _claim(code, code.in_scratch_of(owner, word), is_own, pieces):
                yield from _part(code, units, owner * pieces + piece, workgroups * pieces)


def _claim(code: Code, word: Pointer, is_own: Value, pieces: int) -> Iterator[Value]:
    """Code that runs with a piece's number, if one was open and no other thread was quicker."""
    seen = word.load_atomically()
    first, end = seen % _END // _FIRST, seen // _END
    is_open = (seen % _FIRST).compare("==", _MARK) & first.compare("<", end)
    with code.when(is_open & end.compare("<=", pieces)):
        claimed = word.replace_atomically(seen, is_own.select(seen + _FIRST, seen - _END))
        with code.when(claimed):
            yield is_own.select(first, end - 1)


def _part(code: Code, units: Index, number: Index, parts: int) -> Iterator[Index]:
    start = number * units // parts if parts > 1 else 0
    return code.range(start, (number + 1) * units // parts)
