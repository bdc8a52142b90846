"""Which inputs of a configured model may lie at any address."""

from ..graph.layers import Graph, Reshape, While
from .mlir import IrValue, Operation, block_of, ir, symbol, walk
from .program import Program


def unaligned_graph_inputs(graph: Graph) -> tuple[int, ...]:
    """Of a graph with no dispatches of IREE's: those that it does not hand on as they are."""
    handed_on = {x for layer in graph.walk() for body in layer.bodies for x in body.outputs}
    handed_on.update(
        graph.outputs, *(layer.initial for layer in graph.walk() if isinstance(layer, While))
    )
    for layer in reversed(list(graph.walk())):
        if isinstance(layer, Reshape) and layer.result in handed_on:
            handed_on.add(layer.source)
    return tuple(i for i, value in enumerate(graph.inputs) if value not in handed_on)


def unaligned_inputs(program: Program) -> tuple[int, ...]:
    """The positions of those that only our kernels read. IREE's code takes 64-byte alignment.

    A module has one such list, so one with several functions that import tensors gets none.
    """
    kernels = {function.name for function in program.functions if function.kernel_scheme}
    imports = list(walk(program.module, "stream.tensor.import"))
    if not imports or any(not isinstance(op.operands[0].owner, ir.Block) for op in imports):
        return ()
    if len({symbol(op.parent) if op.parent.name == "util.func" else "" for op in imports}) > 1:
        return ()
    arguments = list(block_of(imports[0].parent).arguments)
    return tuple(
        position
        for position, argument in enumerate(arguments)
        if _only_kernels_read(argument, kernels) and any(x.operands[0] == argument for x in imports)
    )


def _only_kernels_read(value: IrValue, kernels: set[str]) -> bool:
    return all(_is_harmless(use.owner.operation, use.operand_number, kernels) for use in value.uses)


def _is_harmless(user: Operation, operand: int, kernels: set[str]) -> bool:
    match user.name:
        case "hal.buffer_view.dim" | "hal.buffer_view.assert":
            return True
        case "stream.tensor.import":
            return _only_kernels_read(user.results[0], kernels)
        case "stream.cmd.execute":
            return _only_kernels_read(block_of(user).arguments[operand], kernels)
        case "stream.cmd.dispatch":
            return user.attributes["entry_points"][0].value[-1] in kernels
        case _:
            return False
