"""New ops for a function, written as a function of the values that they use and then inlined."""

from collections.abc import Sequence

from ...iree.builder import Builder, Tensor
from ...iree.mlir import IrValue, Operation, block_of, children, ir, symbol
from .axes import Axis
from .layer import Input
from .nests import element_of
from .sizes import Sizes, is_fixed


class Fragment:
    def __init__(self, sizes: Sizes) -> None:
        self.build, self._sizes = Builder(), sizes
        self._arguments: dict[IrValue, Tensor] = {}
        self._numbers: dict[int, str] = {}

    def input(self, wanted: Input) -> Tensor:
        """A tensor in the order and the type that are wanted, and of any shape."""
        tensor = self._argument(wanted.tensor)
        if wanted.stored != wanted.wanted:
            tensor = self.transposed(tensor, wanted.stored, wanted.wanted)
        if tensor.element != wanted.element:
            widen = f"%y = arith.extf %x0 : {tensor.element} to {wanted.element}"
            tensor = self.build.elementwise([tensor], wanted.element, widen)
        return tensor

    def transposed(self, x: Tensor, stored: list[Axis], wanted: list[Axis]) -> Tensor:
        dense = self.build.reshape(x, self.dense([axis.size for axis in stored], x.element))
        return self.build.transpose(dense, [stored.index(axis) for axis in wanted])

    def like(self, value: IrValue) -> Tensor:
        """The type of one of the function's values."""
        shape = tuple(max(size, -1) for size in value.type.shape)
        pairs = zip(shape, self._sizes.shape(value), strict=True)
        dims = tuple(self.number(size) for typed, size in pairs if typed < 0)
        return Tensor("", shape, element_of(value), dims=dims)

    def dense(self, shape: Sequence[int], element: str) -> Tensor:
        """The type with these sizes."""
        dims = tuple(self.number(size) for size in shape if not is_fixed(size))
        return Tensor("", tuple(x if is_fixed(x) else -1 for x in shape), element, dims=dims)

    def number(self, size: int) -> str:
        """The name of an index that holds the size."""
        if size not in self._numbers:
            build, (fixed, unknowns) = self.build, self._sizes.factors(size)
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

    def inline(
        self, ops: Sequence[Operation], results: list[Tensor], executable: str = ""
    ) -> list[IrValue]:
        """Puts the new ops before the last of `ops`, under the name of the first."""
        text = self.build.function("fragment", list(self._arguments.values()), results)
        fragment, before = self.build.parse(executable + text, ops[0].context), ops[-1]
        *kernels, function = children(fragment)
        for kernel in kernels:
            if symbol(kernel) not in ir.SymbolTable(before.parent.parent):
                kernel.move_before(before.parent)
        for argument, value in zip(block_of(function).arguments, self._arguments, strict=True):
            argument.replace_all_uses_with(value)
        *body, returning = children(function)
        for op in body:
            op.move_before(before)
            op.location = ops[0].location
            self._sizes.learn(op)
        values = list(returning.operands)
        function.erase()
        return values

    def _argument(self, value: IrValue) -> Tensor:
        if value not in self._arguments:
            tensor = Tensor(f"%a{len(self._arguments)}", (), element_of(value), scalar=True)
            if isinstance(value.type, ir.RankedTensorType):
                shape = tuple(max(size, -1) for size in value.type.shape)
                tensor = self.build.sized(Tensor(tensor.name, shape, tensor.element))
            self._arguments[value] = tensor
        return self._arguments[value]
