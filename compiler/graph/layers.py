"""Layers, and the graph that lists them in the order in which they run.

A symbol gets its value from the graph's input or the layer's result that has it as the size of an
axis, from a `Measure`, or from a counter. Layers in a branch or a loop may use all around them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ...models.kernels.families import Kernel
from ...models.kernels.program import Extent
from .elements import Array
from .sizes import Shape, Size, product
from .values import Scalar, Value

if TYPE_CHECKING:
    from .builder import Builder


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    layers: tuple["Layer", ...]
    outputs: tuple[Value, ...]

    def walk(self) -> Iterator["Layer"]:
        """All layers, those in branches and loops too."""
        for layer in self.layers:
            yield layer
            for body in layer.bodies:
                yield from body.walk()

    @cached_property
    def captured(self) -> tuple[Value, ...]:
        """The values that it takes from around it."""
        own = {*self.inputs, *(x for layer in self.layers for x in layer.results)}
        used = (*(x for layer in self.layers for x in layer.inputs), *self.outputs)
        return tuple(x for x in dict.fromkeys(used) if x not in own)


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    """That of the user's node which it stands for."""
    results: tuple[Value, ...]
    defines: tuple[str, ...] = field(default=(), kw_only=True)
    """The names of the symbols that get their values here."""

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def inputs(self) -> tuple[Value, ...]:
        return ()

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return ()


def values_read(*scalars: Scalar) -> tuple[Value, ...]:
    reads = (part for scalar in scalars for part in scalar.parts if part.op == "read")
    return tuple(dict.fromkeys(read.detail for read in reads))


@dataclass(frozen=True, eq=False)
class Nest(Layer):
    """A loop nest that gives each element of its result by a formula.

    Its loops are the result's axes and then `reduced`. If there is a `combiner`, such as
    `arith.addf`, that takes the body in at each point of the reduced loops, beginning with `start`.
    """

    body: Scalar
    reduced: Shape = ()
    combiner: str | None = None
    start: Scalar | None = None
    reason: str = ""
    """Why no kernel computes it, once kernels have been selected."""

    @property
    def loops(self) -> Shape:
        return (*self.result.shape, *self.reduced)

    @cached_property
    def reads(self) -> tuple[Scalar, ...]:
        return tuple(part for part in self.body.parts if part.op == "read")

    @cached_property
    def inputs(self) -> tuple[Value, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        return values_read(self.body, *([] if self.start is None else [self.start]))

    @property
    def is_fill(self) -> bool:
        """Whether all its elements are one number."""
        return self.combiner is None and self.body.op == "number"

    @property
    def is_copy(self) -> bool:
        """Whether its result is the one value that it reads."""
        body, shape = self.body, self.result.shape
        if self.combiner or body.op != "read":
            return False
        in_order = [None if size == 1 else loop for loop, size in enumerate(shape)]
        alike = (body.detail.shape, body.detail.type) == (shape, body.type)
        return alike and self.plain_loops(body) == in_order

    def plain_loops(self, read: Scalar) -> list[int | None] | None:
        """For each axis of a read, the loop that runs over all of it, or None for an axis of 1.

        It gives None if any position is computed, or if one loop indexes two axes.
        """
        found: list[int | None] = []
        for position, size in zip(read.args, read.detail.shape, strict=True):
            whole = position.op == "loop" and self.loops[position.loop] == size
            if size != 1 and (not whole or position.detail in found):
                return None
            found.append(None if size == 1 else position.detail)
        return found


def loop_steps(position: Scalar) -> dict[int, int] | None:
    """How far each loop moves a position that is a sum of loops times positive numbers."""
    if position.op == "loop" or position.is_number(0):
        return {position.detail: 1} if position.op == "loop" else {}
    if position.op == "arith.muli" and position.args[1].op == "number":
        inner, factor = loop_steps(position.args[0]), position.args[1].detail
        return None if inner is None or factor < 1 else {x: n * factor for x, n in inner.items()}
    if position.op == "arith.addi":
        a, b = map(loop_steps, position.args)
        return None if a is None or b is None or a.keys() & b.keys() else a | b
    return None


@dataclass(frozen=True, eq=False)
class Reshape(Layer):
    source: Value

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self.source,)


@dataclass(frozen=True, eq=False)
class Pad(Layer):
    """The source's element `i` lies at `before + i * spacing`, and all others are `fill`."""

    source: Value
    before: Shape
    spacing: tuple[int, ...]
    fill: Scalar

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self.source, *values_read(self.fill))


@dataclass(frozen=True, eq=False)
class Concat(Layer):
    parts: tuple[Value, ...]
    axis: int

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.parts


@dataclass(frozen=True, eq=False)
class Routine(Layer):
    """A layer that takes its elements in turn, as a sort or a recurrent cell does.

    A kernel computes it where there is one, and its definition elsewhere.
    """

    operands: tuple[Value, ...]

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands

    def define(self, build: "Builder") -> Sequence[Value]:
        """Its results, from plainer layers."""
        raise NotImplementedError

    def evaluate(
        self, arrays: Sequence[Array], shapes: Sequence[Sequence[int]]
    ) -> Sequence[Array] | None:
        """Its results, of these shapes, where NumPy has a much quicker way than its definition."""
        return None


@dataclass(frozen=True, eq=False)
class Check(Layer):
    """Fails the call unless a condition on sizes holds. It runs before all that relies on it."""

    condition: Size
    message: str


@dataclass(frozen=True, eq=False)
class DataCheck(Layer):
    """Fails the call unless a single boolean is true. No layer relies on it, so it may run late."""

    holds: Value
    message: str

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (self.holds,)


@dataclass(frozen=True, eq=False)
class Measure(Layer):
    """Gives the symbol that it defines the value of an i64. The host may have to wait for that."""

    scalar: Scalar

    @property
    def inputs(self) -> tuple[Value, ...]:
        return values_read(self.scalar)


@dataclass(frozen=True, eq=False)
class CountRuns(Layer):
    """Gives the symbol that it defines the number of its own runs since the module was loaded."""


@dataclass(frozen=True, eq=False)
class Branch(Layer):
    condition: Size
    then: Graph
    otherwise: Graph

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys((*self.then.captured, *self.otherwise.captured)))

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, eq=False)
class While(Layer):
    """Runs its body if `enters` holds, and again while `repeats` holds at the body's end.

    The body's inputs are `initial` at first, and then its own outputs, the last of which are the
    results. The symbol `counter` is 0 in the first run.
    """

    enters: Size
    initial: tuple[Value, ...]
    counter: str
    body: Graph
    repeats: Size

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(dict.fromkeys((*self.initial, *self.body.captured)))

    @property
    def bodies(self) -> tuple[Graph, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class KernelCall(Layer):
    """A generated kernel. Its scheme is chosen later, and decides how `arrays` are packed."""

    kernel: Kernel
    operands: tuple[tuple[str, Value], ...]
    """By the names that the kernel's code uses."""
    sizes: Shape
    """Those known only at run time, in the order of the kernel's arguments."""
    arrays: dict[str, Array] = field(default_factory=dict[str, Any])
    into: Value | None = None
    """A value that nothing else uses, in whose memory the kernel writes its one result."""

    def size_of(self, *extents: Extent) -> Size:
        """The product of some of the kernel's extents."""
        return product(x if isinstance(x, int) else self.sizes[x.argument] for x in extents)

    @property
    def inputs(self) -> tuple[Value, ...]:
        return (*(value for _, value in self.operands), *([self.into] if self.into else []))


@dataclass(frozen=True, eq=False)
class Kept(Layer):
    """A step of the user's model that the graph cannot describe, and leaves as it is."""

    operands: tuple[Value, ...]
    sizes: Shape
    """Those that it asks for."""
    number: int
    """By which the reader that kept it finds it again."""
    reason: str

    @property
    def inputs(self) -> tuple[Value, ...]:
        return self.operands
