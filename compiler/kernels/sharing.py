"""Divides a kernel's units of work among its workgroups.

Each has an even share. Threads start late and differ in speed, so where each thread has one
workgroup, one that is done helps its neighbours:

for its own share, and then those of the next workgroups:
    while that share has pieces left:
        claim half of them: of its own the first, of another the last
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

from ...models.kernels.processor import CACHE_LINE
from .code import Code, ceil_div
from .registers import Index, Pointer, Register
from .tiling import pieces_a_share

_NEIGHBOURS = 7
# A share's counter is one word. Its lowest byte counts the pieces taken from the front, and the
# next those taken from the back. The rest is the number of the dispatch that they were taken in,
# so a word that an earlier dispatch left, or the zero that all start from, means none.
_BACK, _DISPATCH = 2**8, 2**16


def share_of(code: Code, units: Index) -> Iterator[Index]:
    """A loop over the units that this workgroup computes. It must not lie in another loop.

    A chain shares its bands, so a stage computes all units of one.
    """
    if code.band:
        yield from code.range(0, units)
        return
    workgroups, own = code.running_workgroups, code.workgroup
    pieces = _pieces(code, units)
    if pieces == 1:
        yield from _between(code, units, own, own + 1, workgroups)
        return
    counters = code.counters()
    for step in code.range(0, code.least(workgroups, 1 + _NEIGHBOURS)):
        owner = (own + step) % workgroups
        is_own, before = code.index(step).compare("==", 0), owner * pieces
        word = counters.to("i8").at(owner * CACHE_LINE).to("i64")
        for first, end in _claims(code, word, is_own, pieces):
            yield from _between(code, units, before + first, before + end, workgroups * pieces)


@contextmanager
def last_to_finish(code: Code) -> Generator[None]:
    """Code for the last workgroup that gets here. It sees all that the others wrote before."""
    word, untouched = code.counters(), code.dispatch_number * _DISPATCH
    arrived = code.variable(code.index(0))
    code.fence()
    with code.repeated() as again:
        seen = word.load_atomically()
        arrived.set(seen.compare(">=", untouched).select(seen, untouched) + 1)
        again.set(word.replace_atomically(seen, arrived.get()).compare("==", 0))
    with code.when((arrived.get() - untouched).compare("==", code.running_workgroups)):
        code.fence()
        yield


def _pieces(code: Code, units: Index) -> Index:
    """Claiming a piece takes time, so none is empty, and a lone workgroup has a single one."""
    most = pieces_a_share(units if isinstance(units, int) else None, code.workgroups, code.threads)
    if most == 1:
        return 1
    is_alone = code.index(code.running_workgroups).compare("==", 1)
    return is_alone.select(code.index(1), code.least(most, ceil_div(units, code.workgroups)))


def _claims(
    code: Code, word: Pointer, is_own: Register, pieces: Index
) -> Iterator[tuple[Register, Register]]:
    """Code that runs for each span of a share's pieces that this workgroup is the first to take."""
    with code.repeated() as again:
        seen = word.load_atomically()
        untouched = code.dispatch_number * _DISPATCH
        taken = seen.compare(">=", untouched).select(seen, untouched)
        first, end = taken % _BACK, pieces - taken % _DISPATCH // _BACK
        again.set(first.compare("<", end))
        with code.when(again.get()):
            count = ceil_div(end - first, 2)
            left = taken + is_own.select(code.index(count), count * _BACK)
            with code.when(word.replace_atomically(seen, left)):
                start = is_own.select(first, end - count)
                yield start, start + count


def _between(code: Code, units: Index, first: Index, end: Index, parts: Index) -> Iterator[Index]:
    """A loop over the units of the parts from `first` to before `end`."""
    return code.range(first * units // parts, end * units // parts)
