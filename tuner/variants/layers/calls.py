"""Puts the call of a layer's kernel into the function, in place of the layer's ops."""

from collections.abc import Sequence

from ....models.kernels.processor import Processor
from ....models.kernels.scheme import KernelScheme
from ...ir.builder import Builder, Tensor
from ...ir.mlir import IrValue, Operation, block_of, children, ir, symbol
from ...kernels.executables import dispatch, executable, packed
from .axes import Axis, Subscript, leaves
from .layer import Input, Layer
from .nests import element_of
from .sizes import Sizes, is_fixed


class Call:
    """Writes the call as a function of the values that it uses, and then inlines that."""

    def __init__(self, layer: Layer, sizes: Sizes) -> None:
        self._layer, self._sizes, self._build = layer, sizes, Builder()
        self._arguments: dict[IrValue, Tensor] = {}
        self._numbers: dict[int, str] = {}

    def insert(
        self,
        ops: Sequence[Operation],
        scheme: KernelScheme,
        processor: Processor,
        replaced: tuple[IrValue, Subscript] | None,
    ) -> list[IrValue]:
        """The results: like the replaced tensor if there is one, else as the kernel stores them."""
        kernel, operands, order = self._layer.kernel, self._layer.operands, self._layer.order
        program, built = kernel.program, executable(kernel, scheme, processor)
        arrays = packed(operands.arrays, kernel, scheme, processor)
        inputs = [
            self._build.blob(arrays[name]) if name in arrays else self._input(operands.inputs[name])
            for name in built.inputs
        ]
        numbers = [self._number(operands.sizes[position]) for position in built.sizes]
        logical = leaves(*replaced[1]) if replaced else order
        if replaced and logical == order:
            results = [self._like(replaced[0])]
        else:
            results = [self._dense(order, program.steps[x].type) for x in program.results]
        results = dispatch(self._build, built, inputs, numbers, results)
        if replaced and logical != order:
            turned = self._transposed(results[0], order, logical)
            results = [self._build.reshape(turned, self._like(replaced[0]))]
        return self._inline(ops, built.text, results)

    def _input(self, wanted: Input) -> Tensor:
        tensor = self._argument(wanted.tensor)
        if wanted.stored != wanted.wanted:
            dense = self._build.reshape(tensor, self._dense(wanted.stored, tensor.element))
            tensor = self._transposed(dense, wanted.stored, wanted.wanted)
        if tensor.element != wanted.element:
            widen = f"%y = arith.extf %x0 : {tensor.element} to {wanted.element}"
            tensor = self._build.elementwise([tensor], wanted.element, widen)
        return tensor

    def _transposed(self, x: Tensor, stored: list[Axis], wanted: list[Axis]) -> Tensor:
        return self._build.transpose(x, [stored.index(axis) for axis in wanted])

    def _argument(self, value: IrValue) -> Tensor:
        if value not in self._arguments:
            name = f"%a{len(self._arguments)}"
            self._arguments[value] = Tensor(name, (), element_of(value), scalar=True)
            if isinstance(value.type, ir.RankedTensorType):
                shape = tuple(max(size, -1) for size in value.type.shape)
                self._arguments[value] = self._build.sized(Tensor(name, shape, element_of(value)))
        return self._arguments[value]

    def _like(self, value: IrValue) -> Tensor:
        shape = tuple(max(size, -1) for size in value.type.shape)
        pairs = zip(shape, self._sizes.shape(value), strict=True)
        dims = tuple(self._number(size) for typed, size in pairs if typed < 0)
        return Tensor("", shape, element_of(value), dims=dims)

    def _dense(self, axes: Sequence[Axis], element: str) -> Tensor:
        shape = tuple(axis.size if is_fixed(axis.size) else -1 for axis in axes)
        dims = tuple(self._number(axis.size) for axis in axes if not is_fixed(axis.size))
        return Tensor("", shape, element, dims=dims)

    def _number(self, size: int) -> str:
        """The name of an index that holds the size."""
        if size not in self._numbers:
            build, (fixed, unknowns) = self._build, self._sizes.factors(size)
            name = build.index(f"arith.constant {fixed} : index")
            for unknown in unknowns:
                source = self._argument(unknown.value)
                if unknown.axis is not None:
                    factor = source.dim(unknown.axis)
                elif source.element != "index":
                    factor = build.index(f"arith.index_cast {source.name} : {source.type} to index")
                else:
                    factor = source.name
                name = build.index(f"arith.muli {name}, {factor} : index")
            self._numbers[size] = name
        return self._numbers[size]

    def _inline(
        self, ops: Sequence[Operation], kernel_text: str, results: list[Tensor]
    ) -> list[IrValue]:
        """Before the last of the layer's ops, and under the name of the first."""
        before = ops[-1]
        function_text = self._build.function("call", list(self._arguments.values()), results)
        fragment = self._build.parse(kernel_text + function_text, before.context)
        kernel, function = children(fragment)
        module = before.parent.parent
        if symbol(kernel) not in ir.SymbolTable(module):
            kernel.move_before(before.parent)
        for argument, value in zip(block_of(function).arguments, self._arguments, strict=True):
            argument.replace_all_uses_with(value)
        *body, returning = children(function)
        for op in body:
            op.move_before(before)
            op.location = ops[0].location
        values = list(returning.operands)
        function.erase()
        return values
