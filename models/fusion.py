"""How the loops of fused ops line up with the root's, and so how they share its tiles."""

from functools import lru_cache

from .signature import Op, Operand, Signature

Links = tuple[int | None, ...]


@lru_cache(maxsize=1024)
def links(signature: Signature) -> tuple[Links | None, ...]:
    """For each op, the root loop that each of its loops runs along.

    A loop is None where the root has no such loop, and an op is None where no chain of
    indexing maps ties it to the root, as when a reshape or a pack lies between them.
    """
    ops = signature.ops
    found: dict[int, list[int | None]] = {len(signature.before): list(range(len(signature.loops)))}
    edges = [
        edge
        for user, op in enumerate(ops)
        for operand in op.operands
        if isinstance(maker := operand.origin, int) and not op.packing and not ops[maker].packing
        for edge in (
            (maker, ops[maker].result, user, operand),
            (user, operand, maker, ops[maker].result),
        )
    ]
    for _ in ops:
        for known, known_operand, other, other_operand in edges:
            if known in found:
                target = found.setdefault(other, [None] * len(ops[other].loops))
                _carry(found[known], known_operand, target, other_operand)
    return tuple(tuple(found[i]) if i in found else None for i in range(len(ops)))


def _carry(source: list[int | None], read: Operand, target: list[int | None], at: Operand) -> None:
    for dimension in range(min(len(read.map), len(at.map))):
        start, end = read.loop_of(dimension), at.loop_of(dimension)
        if start is not None and end is not None and target[end] is None:
            target[end] = source[start]


def fully_linked(signature: Signature) -> bool:
    return not signature.packing and None not in links(signature)


def linked_ops(signature: Signature) -> list[tuple[Op, Links]]:
    pairs = zip(signature.ops, links(signature), strict=True)
    return [(op, link) for op, link in pairs if link is not None]
