"""Replaces each layer of a model that a kernel can compute by the call of that kernel."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from ....models.kernels.families import Kernel
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ...ir.mlir import IrValue, Operation, children, maker, run_pass
from .attention import attention_layer
from .axes import Subscript, Unsupported, new_subscript
from .calls import Call
from .layer import Layer
from .nests import Nest, Ops, users
from .products import product_layer
from .regions import Region, Regions
from .rows import extremes_layer, rows_layer
from .sizes import Sizes
from .tracing import Scope, Tracer

# Elementwise ops on fewer elements are left to IREE, which fuses them with their producers.
_LEAST_ELEMENTS = 4096
_PURE = ("arith.", "linalg.", "tensor.", "flow.", "iree_linalg_ext.")


def replace_layers(
    module: Operation,
    processor: Processor,
    scheme_for: Callable[[Kernel], KernelScheme],
    typical: Mapping[str, int],
) -> None:
    run_pass(module, "convert-elementwise-to-linalg")
    for function in _functions(module):
        _Function(function, typical).replace_layers(processor, scheme_for)


def has_layers(module: Operation) -> bool:
    """Whether a kernel could compute any layer. The module stays as it is."""
    functions = (_Function(function, {}) for function in _functions(module))
    return any(f.accepts(region) for f in functions for region in f.regions())


def _functions(module: Operation) -> list[Operation]:
    functions = (op for op in children(module) if op.name == "util.func")
    return [op for op in functions if len(op.regions[0].blocks) == 1]


class _Function:
    def __init__(self, function: Operation, typical: Mapping[str, int]) -> None:
        self._function, self._ops, self._sizes = function, Ops(), Sizes(function, typical)
        self._extremes: dict[IrValue, tuple[str, IrValue]] = {}
        self._tried: set[Operation] = set()
        # In program order, so that no question about an op recurses through the whole model.
        for op in children(function):
            self._ops.is_constant(op)
            for result in op.results:
                self._sizes.shape(result)

    def regions(self) -> list[Region]:
        return Regions(self._function, self._ops, self._sizes).find(self.accepts)

    def accepts(self, region: Region) -> bool:
        try:
            self._layer(region)
        except Unsupported:
            return False
        return True

    def replace_layers(self, processor: Processor, scheme_for: Callable[[Kernel], KernelScheme]):
        def replace_region(region: Region) -> None:
            layer, subscript = self._layer(region)
            while op := self._next_elementwise_input(layer):
                with suppress(Unsupported):
                    replace_region(Region("rows", [op]))
                layer, subscript = self._layer(region)
            replaced = None if region.kind == "extremes" else (region.result, subscript)
            call = Call(layer, self._sizes)
            results = call.insert(region.ops, scheme_for(layer.kernel), processor, replaced)
            self._adopt(region, layer, results)

        for region in self.regions():
            try:
                replace_region(region)
            except Unsupported:
                with suppress(Unsupported):
                    if region.kind == "product" and len(region.ops) > 1:
                        replace_region(replace(region, ops=region.ops[:1]))
        self._erase_unused()

    def _layer(self, region: Region) -> tuple[Layer, Subscript]:
        tracer, scope = Tracer(self._ops, self._sizes, self._extremes), self._scope(region)
        tensor = region.ops[0].operands[0] if region.kind == "extremes" else region.result
        subscript = new_subscript(self._sizes.shape(tensor))
        if any(0 in self._sizes.shape(operand) for op in region.ops for operand in op.operands):
            raise Unsupported
        try:
            if region.kind == "extremes":
                layer = extremes_layer(tracer, tensor, subscript, Scope(self._ops.widens))
            elif region.kind == "rows":
                layer = rows_layer(tracer, tensor, subscript, scope)
            elif region.kind == "product":
                layer = product_layer(tracer, self._nest(region.ops[0]), tensor, subscript, scope)
            else:
                first, last = self._nest(region.ops[0]), self._nest(region.second_anchor)
                layer = attention_layer(tracer, first, last, tensor, subscript, scope)
        except ValidationError:  # It is past a limit of its family.
            raise Unsupported from None
        # Tracing reads whatever it cannot follow, and IREE would then compute that as well.
        if any(maker(x.tensor) in region.ops for x in layer.operands.inputs.values()):
            raise Unsupported
        return layer, subscript

    def _scope(self, region: Region) -> Scope:
        """The region's ops, those that feed nothing else, and the widening of bytes."""
        known = dict.fromkeys(region.ops, True)

        def feeds_only_the_region(op: Operation) -> bool:
            if op not in known:
                fusable = self._ops.is_view(op) or self._ops.is_elementwise(op)
                known[op] = fusable and all(map(feeds_only_the_region, users(op)))
            return known[op]

        def inlines(op: Operation) -> bool:
            nest = self._ops.nest(op)
            whole = self._sizes.count(op.results[0]) >= self._sizes.count(region.result)
            cheap = nest is not None and not any(x.startswith("math.") for x in nest.body)
            worthwhile = (whole or cheap) and feeds_only_the_region(op)
            return op in region.ops or self._ops.widens(op) or worthwhile

        return Scope(inlines)

    def _next_elementwise_input(self, layer: Layer) -> Operation | None:
        """A large elementwise op before the layer. As a kernel, it keeps its input's layout."""
        for op in (maker(x.tensor) for x in layer.operands.inputs.values()):
            if op and op not in self._tried and self._ops.is_elementwise(op):
                self._tried.add(op)
                large = self._sizes.typical(self._sizes.count(op.results[0])) >= _LEAST_ELEMENTS
                if (large or self._extremes) and not self._ops.is_constant(op):
                    return op
        return None

    def _adopt(self, region: Region, layer: Layer, results: list[IrValue]) -> None:
        """Makes the layers that follow read the kernel's results."""
        stored = tuple(axis.size for axis in layer.order)
        if region.kind == "extremes":
            for op in region.ops:
                combiner = self._nest(op).combiner
                assert combiner
                rows = results[combiner[0] == "min"]
                self._sizes.set_shape(rows, stored)
                self._extremes[op.results[0]] = combiner[0], rows
            return
        [result] = results
        self._sizes.set_shape(result, self._sizes.shape(region.result))
        if (reshape := maker(result)) and self._ops.is_view(reshape):
            turned = reshape.operands[0]
            transpose = self._nest(maker(turned))
            self._sizes.set_shape(transpose.inputs[0], stored)
            loops = [next(iter(dimension)) for dimension in transpose.maps[0]]
            self._sizes.set_shape(turned, tuple(stored[loops.index(i)] for i in range(len(loops))))
        region.result.replace_all_uses_with(result)

    def _nest(self, op: Operation | None) -> Nest:
        nest = self._ops.nest(op)
        assert nest is not None
        return nest

    def _erase_unused(self) -> None:
        for op in reversed(children(self._function)):
            unused = len(op.results) > 0 and not any(list(x.uses) for x in op.results)
            if unused and op.name.startswith(_PURE):
                op.erase()
