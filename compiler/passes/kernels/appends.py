"""A decoder's new keys or values, written after its past by the kernel that computes them."""

from ....models.kernels.append import NEW_TOKENS, AppendKernel
from ...graph.elements import signless
from ...graph.layers import Concat, Layer
from ...graph.routines.append import Append
from ...graph.sizes import is_fixed
from .axes import Subscript, leaves, new_subscript
from .kinds import Flow
from .moves import in_one_order
from .operands import Match, Operands
from .programs import ProgramWriter, merged_loops
from .tracing import Reach, Tracer


def grows_cache(flow: Flow, layer: Layer) -> bool:
    """A concatenation does if it lengthens one of the model's inputs, to give an output."""
    if not isinstance(layer, Concat) or len(layer.parts) != 2:
        return isinstance(layer, Append)
    past, axis = layer.parts[0], layer.axis
    has_features = any(size != 1 for size in past.shape[axis + 1 :])
    is_input = flow.source(past) not in flow.makers and not is_fixed(past.shape[axis])
    return is_input and has_features and flow.is_output(layer.result) and past.type != "i1"


def match_append(tracer: Tracer, layer: Layer, subscript: Subscript, reach: Reach) -> Match:
    past, new, *starts = layer.inputs
    axis, operands = layer.axis if isinstance(layer, Concat) else 2, Operands(tracer.flow)
    at = new_subscript(new.shape)
    term = tracer.settled(new, at, reach)
    heads, features = (merged_loops([term], leaves(*x)) for x in (at[:axis], at[axis + 1 :]))
    writer = ProgramWriter(
        operands, tracer.terms, [*heads, leaves(at[axis]), *features], NEW_TOKENS
    )
    program = writer.program(term)
    for name, value in zip(("past", "starts"), (past, *starts), strict=False):
        _, [(operands.inputs[name], _)] = in_one_order(tracer, [value], in_own_order=True)
    length, slots = (operands.extent_of(x.shape[axis]) for x in (past, layer.result))
    kernel = AppendKernel(
        type=signless(new.type),
        batch=operands.extent(leaves(*at[: min(axis, 1)])),
        heads=operands.extent(leaves(*at[1:axis])),
        past=length,
        has_starts=bool(starts),
        copied=length,
        slots=slots,
        room=slots,
        new=program,
        token_loop=len(heads),
    )
    return Match(kernel, operands, leaves(*subscript))
