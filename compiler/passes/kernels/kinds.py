"""What kind of layer a layer is, as far as finding kernels is concerned."""

from collections import ChainMap
from collections.abc import Callable

from ....models.kernels.program import Reduction
from ...graph.builder import definition
from ...graph.elements import Array
from ...graph.evaluating import Evaluator
from ...graph.layers import Concat, Graph, Layer, Nest, Pad, Reshape, loop_steps
from ...graph.rewriting import sizes_in
from ...graph.sizes import Size
from ...graph.values import Scalar, Value

REDUCTION_OF: dict[str, Reduction] = {
    **dict.fromkeys(("arith.addf", "arith.addi"), "sum"),
    **dict.fromkeys(("arith.maximumf", "arith.maxnumf", "arith.maxsi"), "max"),
    **dict.fromkeys(("arith.minimumf", "arith.minnumf", "arith.minsi"), "min"),
}
_WIDENING = {f"arith.{x}" for x in "extsi extui extf subi subf sitofp uitofp mulf".split()}


class Flow:
    """Which layer gives each value and which ones use it, in a graph and in those around it."""

    def __init__(self, graph: Graph, typical: Callable[[Size], int], around: "Flow | None") -> None:
        self.typical = typical
        self.makers: ChainMap[Value, Layer] = around.makers.new_child() if around else ChainMap()
        self.position = {layer: i for i, layer in enumerate(graph.layers)}
        self.extremes: dict[Value, tuple[str, Value]] = {}
        """For a whole tensor's maximum or minimum, which it is, and that of each row."""
        self._outputs = set(graph.outputs)
        self._users: dict[Value, list[Layer]] = {}
        self._constants: set[Value] = around._constants if around else set()
        self._arrays: dict[Value, Array] = around._arrays if around else {}
        for layer in graph.layers:
            self.makers.update(dict.fromkeys(layer.results, layer))
            for value in dict.fromkeys(layer.inputs):
                self._users.setdefault(value, []).append(layer)
            foldable = isinstance(layer, Nest | Reshape | Pad | Concat)
            if (
                foldable
                and all(map(self.is_constant, layer.inputs))
                and not any(True for _ in sizes_in(layer))
            ):
                self._constants.update(layer.results)

    def users(self, layer: Layer) -> list[Layer] | None:
        """None if something outside this graph's layers uses its results too."""
        if layer not in self.position or self._outputs.intersection(layer.results):
            return None
        return [user for value in layer.results for user in self._users.get(value, ())]

    def is_output(self, value: Value) -> bool:
        return value in self._outputs

    def users_of(self, value: Value) -> list[Layer]:
        return self._users.get(value, [])

    def is_constant(self, value: Value) -> bool:
        return value.data is not None or value in self._constants

    def array(self, value: Value) -> Array | None:
        """A constant's elements, computed now if they were not before."""
        if value.data is not None or value not in self._constants:
            return value.data
        if value not in self._arrays:
            evaluator, layer = Evaluator(definition), self.makers[value]
            evaluator.arrays |= {x: y for x in layer.inputs if (y := self.array(x)) is not None}
            evaluator.step(layer)
            self._arrays[value] = evaluator.arrays[value]
        return self._arrays[value]

    def source(self, value: Value) -> Value:
        """The value behind any views."""
        while (layer := self.makers.get(value)) and is_view(layer):
            value = layer.inputs[0]
        return value

    def widens(self, layer: Layer | None) -> bool:
        """Whether it is part of turning bytes or halves into wider numbers."""
        if not isinstance(layer, Nest) or not is_elementwise(layer):
            return False
        ops = {part.op for part in layer.body.parts} - {"read", "number", "loop"}
        whole = (self.source(x) for x in layer.inputs if x.count == layer.result.count)
        narrow = (
            x.type in ("i8", "u8", "f16", "bf16") or self.widens(self.makers.get(x)) for x in whole
        )
        return ops <= _WIDENING and any(narrow)


def is_formula(layer: Layer) -> bool:
    """Whether it is a nest with no reduction, which a kernel can take into its own loops."""
    return isinstance(layer, Nest) and layer.combiner is None


def is_elementwise(layer: Layer) -> bool:
    """Whether it is a formula that reads at no computed position."""
    if not isinstance(layer, Nest) or layer.combiner:
        return False
    return all(layer.plain_loops(read) is not None for read in layer.reads)


def is_lookup(layer: Layer) -> bool:
    """Whether each element is the entry of a constant table that one byte of a tensor chooses."""
    if not isinstance(layer, Nest) or layer.combiner or layer.body.op != "read":
        return False
    return (
        layer.body.detail.data is not None
        and [x.op for x in layer.body.args] == ["arith.extui"]
        and [layer.plain_loops(x) is None for x in layer.reads] == [False, True]
    )


def is_view(layer: Layer) -> bool:
    """Whether it only reshapes, transposes or broadcasts."""
    copies = isinstance(layer, Nest) and layer.body.op == "read" and is_elementwise(layer)
    return copies or isinstance(layer, Reshape)


def factors(nest: Nest) -> tuple[Scalar, Scalar] | None:
    """The two reads of a sum of products, as of a matmul or a convolution."""
    if not (nest.combiner or "").startswith("arith.add") or not nest.body.op.startswith(
        "arith.mul"
    ):
        return None
    sides = [
        [x for x in side.parts if x.op == "read" and x.detail.count != 1] for side in nest.body.args
    ]
    if [len(side) for side in sides] != [1, 1]:
        return None
    (a,), (b,) = sides
    used = [loops_of(read) for read in (a, b)]
    if None in used or (used[0] == used[1] and nest.plain_loops(a) is not None):
        return None
    return (b, a) if nest.plain_loops(b) is None else (a, b)


def image_read(nest: Nest) -> Scalar | None:
    """The read of a reduction along which a filter may slide."""
    pair, reads = factors(nest), [x for x in nest.reads if x.detail.count != 1]
    return pair[0] if pair else reads[0] if nest.combiner and len(reads) == 1 else None


def window_axes(nest: Nest) -> list[int]:
    """The axes of the image along which a filter slides."""
    read = image_read(nest)
    if read is None or loops_of(read) is None:
        return []
    pairs = enumerate(zip(read.args, read.detail.shape, strict=True))
    return [i for i, (at, n) in pairs if n != 1 and (at.op != "loop" or nest.loops[at.detail] != n)]


def loops_of(read: Scalar) -> set[int] | None:
    """Those that a read moves with, if it is plain or slides and no loop indexes two axes."""
    steps = [loop_steps(position) for position in read.args]
    loops = [loop for each in steps for loop in each or ()]
    return None if None in steps or len(set(loops)) < len(loops) else set(loops)
