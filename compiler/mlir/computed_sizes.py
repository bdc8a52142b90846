"""Keeps the arithmetic on sizes that depend on data out of a model's dispatches."""

from itertools import dropwhile

from ..iree.mlir import IrValue, Operation, children, ir, made_by, maker, walk


def seal_computed_sizes(model: Operation) -> None:
    """Speech models take a length from their data, through the floats of a Range.

    IREE would copy that arithmetic into each dispatch, and then fail to derive the dispatch's
    number of workgroups from it. So from the first such length on, each size gets a barrier. It
    is on a number, and makes the host wait for nothing.
    """
    for function in walk(model, "util.func"):
        casts = (op for op in children(function) if op.name == "arith.index_cast")
        sizes = (op for op in casts if str(op.result.type) == "index")
        for size in list(dropwhile(lambda op: not _is_from_data(op.operands[0]), sizes)):
            _seal(size)


def _is_from_data(size: IrValue) -> bool:
    """Whether it is a rounded float that follows from an element of a tensor."""
    rounding = made_by(size, "arith.fptoui", "arith.fptosi")
    pending, seen = [rounding] if rounding else [], set[Operation]()
    while pending:
        if (op := pending.pop()).name == "tensor.extract":
            return True
        if op not in seen and op.name.startswith(("arith.", "math.")):
            seen.add(op)
            pending += filter(None, map(maker, op.operands))
    return False


def _seal(cast: Operation) -> None:
    at = {"ip": ir.InsertionPoint(cast), "loc": cast.location}
    size = ir.Operation.create(cast.name, [cast.result.type], list(cast.operands), **at)
    sealed = ir.Operation.create(
        "util.optimization_barrier", [size.result.type], [size.result], **at
    )
    cast.result.replace_all_uses_with(sealed.result)
    cast.erase()
