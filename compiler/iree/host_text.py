"""What the host computes in any body of a function: sizes, checks and counts."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ...models.elements import width
from ...models.kernels.families import Kernel
from ...models.kernels.processor import Processor
from ...models.kernels.scheme import KernelScheme
from ..graph.builder import flat_position
from ..graph.elements import Array, signless
from ..graph.layers import Check, CountRuns, KernelCall, Layer, Measure
from ..graph.sizes import Shape, is_fixed
from ..graph.values import Scalar
from ..kernels.family import Arrays
from .builder import MlirBuilder, MlirValue
from .executables import packed
from .mlir import quoted
from .scalar_text import write_scalar
from .size_text import SizeWriter

NameOf = Callable[[Scalar], str]


@dataclass
class ModuleParts:
    """What all bodies of a module share."""

    processor: Processor | None
    scheme_for: Callable[[Kernel], KernelScheme]
    text: MlirBuilder = field(default_factory=MlirBuilder)
    declarations: dict[str, str] = field(default_factory=dict[str, str])
    """The text of each executable and global, by its name."""
    _packed: dict[int, tuple[Arrays, Arrays]] = field(
        default_factory=dict[int, tuple[Arrays, Arrays]]
    )
    """A call's constants and what was packed of them, by identity. Entry points share calls."""

    def constants_of(self, call: KernelCall) -> dict[str, Array]:
        """Its weights as its scheme lays them out, and its constant operands."""
        assert self.processor
        if (key := id(call.arrays)) not in self._packed:
            scheme = self.scheme_for(call.kernel)
            self._packed[key] = (
                call.arrays,
                packed(call.arrays, call.kernel, scheme, self.processor),
            )
        operands = {name: x.data for name, x in call.operands if x.data is not None}
        return {name: np.asarray(x) for name, x in (self._packed[key][1] | operands).items()}

    def variable(self, stem: str, declared: str) -> str:
        """The name of a new global that calls may change. `declared` follows that name."""
        name = f"@{stem}{len(self.declarations)}"
        self.declarations[name] = f"util.global private mutable {name} {declared}"
        return name


class HostWriter:
    """A subclass says where the values lie."""

    def __init__(self, parts: ModuleParts, around: "HostWriter | None") -> None:
        self.parts, self.text = parts, parts.text
        self.sizes: SizeWriter = SizeWriter(self.text, around and around.sizes)

    def write_on_host(self, layer: Layer) -> None:
        match layer:
            case Check():
                holds = self.sizes.holds(layer.condition)
                self.require(holds, f"layer {layer.name}: {layer.message}")
            case Measure():
                self._define(layer.defines[0], self.on_host(layer.scalar))
            case CountRuns():
                self._count(layer.defines[0])
            case _:
                raise AssertionError(f"no pass has replaced the layer {layer.name}")

    def require(self, holds: str, message: str) -> None:
        self.text.line(f"cf.assert {holds}, {quoted(message)}")

    def typed(self, shape: Shape, element: str) -> MlirValue:
        dims = tuple(self.sizes.index(size) for size in shape if not is_fixed(size))
        return MlirValue(
            "", tuple(n if isinstance(n, int) else -1 for n in shape), element, dims=dims
        )

    def on_host(self, scalar: Scalar) -> str:
        def leaf(part: Scalar, name_of: NameOf) -> str:
            if part.op != "size":
                return self._read(part, name_of)
            if part.type == "i1":
                return self.sizes.holds(part.detail)
            size = self.sizes.index(part.detail)
            return self.text.index(f"arith.index_cast {size} : index to {signless(part.type)}")

        return write_scalar(self.text, scalar, leaf)

    def _read(self, read: Scalar, name_of: NameOf) -> str:
        """One element of a value."""
        raise NotImplementedError

    def _extracted(self, tensor: MlirValue, read: Scalar, name_of: NameOf) -> str:
        emit = self.text.index
        at = [emit(f"arith.index_cast {name_of(x)} : i64 to index") for x in read.args]
        return emit(f"tensor.extract {tensor.name}[{', '.join(at)}] : {tensor.type}")

    def _loaded(self, buffer: str, read: Scalar, name_of: NameOf) -> str:
        emit, element = self.text.index, "i8" if read.type == "i1" else signless(read.type)
        offset = name_of(flat_position(read.args, read.detail.shape) * width(element))
        at = emit(f"arith.index_cast {offset} : i64 to index")
        loaded = emit(f"hal.buffer.load<{buffer} : !hal.buffer>[{at}] : {element}")
        return emit(f"arith.trunci {loaded} : i8 to i1") if read.type == "i1" else loaded

    def _define(self, symbol: str, number: str) -> None:
        """The barrier keeps IREE from copying the arithmetic behind a size into dispatches."""
        size = self.text.index(f"arith.index_cast {number} : i64 to index")
        self.sizes.symbols[symbol] = self.text.index(f"util.optimization_barrier {size} : index")

    def _count(self, symbol: str) -> None:
        """Each count starts from a number of its own.

        IREE joins globals that start alike, if it sees no other stores. It sees none in a branch.
        """
        emit, first = self.text.index, len(self.parts.declarations)
        name = self.parts.variable("runs", f"= {first} : i64")
        count, one = emit(f"util.global.load {name} : i64"), emit("arith.constant 1 : i64")
        more = emit(f"arith.addi {count}, {one} : i64")
        self.text.line(f"util.global.store {more}, {name} : i64")
        self._define(
            symbol, emit(f"arith.subi {count}, {emit(f'arith.constant {first} : i64')} : i64")
        )
