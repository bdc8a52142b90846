"""Replaces each layer of a model that a kernel can compute by the call of that kernel."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from ....models.kernels.families import Kernel
from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ....models.typical import DynamicSizes
from ...iree.mlir import IrValue, Operation, children, maker, run_pass
from ...iree.rounding import allows_rounding
from .assertions import hoist_assertions
from .attention import attention_layer
from .axes import Subscript, Unsupported, new_subscript
from .calls import call_kernel
from .layer import Layer
from .moves import MOVES, moved_as_stored
from .nests import Nest, Ops, users
from .products import product_layer
from .regions import Region, Regions
from .rows import extremes_layer, rows_layer
from .sizes import Sizes
from .tracing import Scope, Tracer
from .weights import with_rounded_inputs

# Elementwise ops on fewer elements are left to IREE, which fuses them with their producers.
_LEAST_ELEMENTS = 4096
_PURE = ("arith.", "linalg.", "tensor.", "flow.", "iree_linalg_ext.")


def replace_layers(
    module: Operation,
    processor: Processor,
    scheme_for: Callable[[Kernel], KernelScheme],
    dynamic: DynamicSizes,
) -> None:
    run_pass(module, "convert-elementwise-to-linalg")
    for function in _functions(module):
        finder = _Finder(function, dynamic, processor.lanes, allows_rounding(module))
        _Replacer(finder, processor, scheme_for).run()
        _erase_unused(function)
        hoist_assertions(function)


def has_layers(module: Operation) -> bool:
    """Whether a kernel could compute any layer. The module stays as it is."""
    finders = (_Finder(function, DynamicSizes()) for function in _functions(module))
    return any(finder.accepts(region) for finder in finders for region in finder.regions())


def _functions(module: Operation) -> list[Operation]:
    functions = (op for op in children(module) if op.name == "util.func")
    return [op for op in functions if len(op.regions[0].blocks) == 1]


class _Finder:
    """Reads the layers of one function."""

    def __init__(
        self, function: Operation, dynamic: DynamicSizes, lanes: int = 1, rounds: bool = False
    ) -> None:
        self._lanes, self._rounds = lanes, rounds
        self._function, self.ops, self.sizes = function, Ops(), Sizes(function, dynamic)
        self.extremes: dict[IrValue, tuple[str, IrValue]] = {}
        for op in children(function):
            self.sizes.learn(op)
            self.ops.is_constant(op)  # For the same reason.

    def regions(self) -> list[Region]:
        return Regions(self._function, self.ops, self.sizes).find(self.accepts)

    def dequantized_results(self) -> list[IrValue]:
        """IREE's own code would widen their bytes one at a time."""
        barriers = (op for op in children(self._function) if op.name == "hal.tensor.barrier")
        makers = (self.ops.source(tensor) for op in barriers for tensor in op.operands)
        return [op.results[0] for op in makers if op and self.ops.widens(op)]

    def accepts(self, region: Region) -> bool:
        try:
            self.layer(region)
        except Unsupported:
            return False
        return True

    def tracer(self) -> Tracer:
        return Tracer(self.ops, self.sizes, self.extremes)

    def layer(self, region: Region) -> tuple[Layer, Subscript]:
        """The layer, and the axes of the region's result."""
        tensor = region.ops[0].operands[0] if region.kind == "extremes" else region.result
        subscript = new_subscript(self.sizes.shape(tensor))
        if any(0 in self.sizes.shape(operand) for op in region.ops for operand in op.operands):
            raise Unsupported
        try:
            layer = self._read(region, tensor, subscript)
        except (ValidationError, RecursionError):  # It is past a limit of its family.
            raise Unsupported from None
        # Tracing reads whatever it cannot follow, and IREE would then compute that as well.
        sources = filter(None, (maker(x.tensor) for x in layer.operands.inputs.values()))
        if any(source in region.ops for source in sources):
            raise Unsupported
        return with_rounded_inputs(layer) if self._rounds else layer, subscript

    def nest(self, op: Operation | None) -> Nest:
        if (nest := self.ops.nest(op)) is None:
            raise Unsupported
        return nest

    def _read(self, region: Region, tensor: IrValue, subscript: Subscript) -> Layer:
        tracer, scope = self.tracer(), self._scope(region)
        if region.kind == "extremes":
            return extremes_layer(tracer, tensor, subscript, Scope(self.ops.widens))
        if region.kind == "rows":
            return rows_layer(tracer, tensor, subscript, scope)
        first = self.nest(region.ops[0])
        if region.kind == "product":
            return product_layer(tracer, first, tensor, subscript, scope, self._lanes)
        last = self.nest(region.second_anchor)
        return attention_layer(tracer, first, last, tensor, subscript, scope)

    def _scope(self, region: Region) -> Scope:
        """The region's ops, those that feed nothing else, and the widening of bytes."""
        known = dict.fromkeys(region.ops, True)

        def feeds_only_the_region(op: Operation) -> bool:
            if op not in known:
                fusable = self.ops.is_view(op) or self.ops.is_elementwise(op)
                known[op] = fusable and all(map(feeds_only_the_region, users(op)))
            return known[op]

        def inlines(op: Operation) -> bool:
            nest = self.ops.nest(op)
            whole = self.sizes.count(op.results[0]) >= self.sizes.count(region.result)
            cheap = nest is not None and not any(x.startswith("math.") for x in nest.body)
            worthwhile = (whole or cheap) and feeds_only_the_region(op)
            return op in region.ops or self.ops.widens(op) or worthwhile

        return Scope(inlines)


class _Replacer:
    """Goes through the regions in program order, so each layer reads the kernels before it."""

    def __init__(
        self, finder: _Finder, processor: Processor, scheme_for: Callable[[Kernel], KernelScheme]
    ) -> None:
        self._finder, self._processor, self._scheme_for = finder, processor, scheme_for
        self._seen: set[Operation] = set()

    def run(self) -> None:
        for region in self._finder.regions():
            try:
                self._replace(region)
            except Unsupported:
                with suppress(Unsupported):
                    if region.kind in ("product", "rows") and len(region.ops) > 1:
                        self._replace(replace(region, ops=region.ops[:1]))
        for result in self._finder.dequantized_results():
            self._replace_producer(result)

    def _replace(self, region: Region) -> None:
        layer, subscript = self._finder.layer(region)
        while any([self._replace_producer(x.tensor) for x in layer.operands.inputs.values()]):  # noqa: C419
            layer, subscript = self._finder.layer(region)
        scheme, extremes = self._scheme_for(layer.kernel), region.kind == "extremes"
        results = call_kernel(
            layer, region.ops, None if extremes else subscript, scheme, self._processor
        )
        if not extremes:
            region.result.replace_all_uses_with(results[0])
            return
        for op in region.ops:
            kind = "min" if "arith.min" in self._finder.nest(op).body[0] else "max"
            self._finder.extremes[op.results[0]] = kind, results[kind == "min"]

    def _replace_producer(self, tensor: IrValue) -> bool:
        """Makes an op between two kernels keep their layout. Returns whether it changed one."""
        finder, op = self._finder, maker(tensor)
        if op is None or op in self._seen or finder.ops.is_constant(op):
            return False
        self._seen.add(op)
        with suppress(Unsupported):
            if op.name in MOVES:
                for operand in list(op.operands):
                    self._replace_producer(operand)
                replacement, new_move = moved_as_stored(finder.tracer(), op)
                tensor.replace_all_uses_with(replacement)
                self._seen.add(new_move)
                return True
            large = finder.sizes.typical(finder.sizes.count(tensor)) >= _LEAST_ELEMENTS
            # As IREE's dispatch, a dynamic quantization would read its scale back to the host.
            if finder.ops.is_elementwise(op) and (large or finder.extremes):
                self._replace(Region("rows", [op]))
                return True
        return False


def _erase_unused(function: Operation) -> None:
    for op in reversed(children(function)):
        unused = len(op.results) > 0 and not any(list(x.uses) for x in op.results)
        if unused and op.name.startswith(_PURE):
            op.erase()
