"""Takes a call's large working memory from the device's allocator, whose cache keeps it.

IREE's threaded device pools small blocks itself. It maps a larger one afresh on every call, and
the page faults then cost more than a second thread saves.
"""

from collections.abc import Sequence
from typing import Any

from ...models.dispatch import Dispatch
from .mlir import IrValue, Operation, ir, made_by, walk

LARGEST_POOLED_BYTES = 64 * 2**20
_PLACEHOLDER_BYTES = 64
_TENSORS_ALIVE = 4


def may_have_large_transients(dispatches: Sequence[Dispatch]) -> bool:
    """It errs toward yes: a few tensors of the largest dispatch live at a time."""
    signatures = [x.signature for x in dispatches]
    return any(
        x is None
        or (x.kernel and x.kernel.run_time_sizes)
        or _TENSORS_ALIVE * x.memory_bytes > LARGEST_POOLED_BYTES
        for x in signatures
    )


def large_transients(module: Operation) -> list[Operation]:
    """The allocations that may pass the pool's limit, in a module of the `stream` stage or later.

    Those in loops stay on the queue, which keeps the host from making all of them ahead of time.
    """
    return [
        op
        for op in walk(module, "stream.resource.alloca")
        if "<transient>" in str(op.results[0].type)
        and op.parent.name == "util.func"
        and len(op.parent.regions[0].blocks) == 1
        and _may_be_large(op.operands[0])
    ]


def cache_large_transients(module: Operation) -> None:
    """Each is allocated both ways. The way that its size does not choose gets a placeholder."""
    for pooled in large_transients(module):
        size, resource = pooled.operands[0], pooled.results[0]
        uses = [(use.owner.operation, use.operand_number) for use in resource.uses]
        with pooled.location, ir.InsertionPoint(pooled):
            limit, placeholder = map(_index, (LARGEST_POOLED_BYTES, _PLACEHOLDER_BYTES))
            above = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 8)
            large = _op("arith.cmpi", ir.IntegerType.get_signless(1), size, limit, predicate=above)
            cached = _op(
                "stream.resource.alloc",
                resource.type,
                _select(large, size, placeholder),
                uninitialized=ir.UnitAttr.get(),
                affinity=pooled.attributes["affinity"],
            )
            pooled.operands[0] = _select(large, placeholder, size)
            chosen = _select(large, cached, resource)
            chosen.owner.move_after(pooled)
        for user, operand in uses:
            if user.name != "stream.resource.dealloca":
                user.operands[operand] = chosen


def _may_be_large(size: IrValue) -> bool:
    constant = made_by(size, "arith.constant")
    return constant is None or constant.attributes["value"].value > LARGEST_POOLED_BYTES


def _index(number: int) -> IrValue:
    index = ir.IndexType.get()
    return _op("arith.constant", index, value=ir.IntegerAttr.get(index, number))


def _select(condition: IrValue, yes: IrValue, no: IrValue) -> IrValue:
    return _op("arith.select", yes.type, condition, yes, no)


def _op(name: str, result: Any, *operands: IrValue, **attributes: Any) -> IrValue:
    return ir.Operation.create(name, [result], list(operands), attributes).result
