"""Moves a function's checks of its inputs' sizes ahead of its work."""

from ..iree.mlir import IrValue, Operation, block_of, children, ir

_ON_THE_HOST = ("arith.", "affine.", "cf.assert", "tensor.dim", "hal.buffer_view.dim")


def hoist_assertions(function: Operation) -> None:
    """IREE ends a submission at each assertion, and an import leaves one in every layer.

    The ops that move keep their order, so none runs before a check that guards it.
    """
    early: set[IrValue] = set(block_of(function).arguments)
    first_work: Operation | None = None
    for op in children(function):
        on_numbers = not any(isinstance(x.type, ir.ShapedType) for x in op.results)
        is_early = op.name == "hal.tensor.import" or (
            on_numbers and op.name.startswith(_ON_THE_HOST)
        )
        if is_early and early.issuperset(op.operands):
            early.update(op.results)
            if first_work is not None:
                op.move_before(first_work)
        elif op.name == "cf.assert":
            return
        elif first_work is None:
            first_work = op
