"""The shapes of a function's tensors, with the sizes known only at run time among them.

Each such size is represented by a prime of its own, larger than any real size. Products, exact
quotients and equality of sizes are then plain integer arithmetic, fixed or not.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from math import prod

from ....models.typical import DynamicSizes
from ...iree.mlir import IrValue, Operation, block_of, integers, ir, maker

_FIRST_UNKNOWN = 2**61
_TYPICAL_BATCH, _TYPICAL_LENGTH = 1, 128


@dataclass(frozen=True)
class Unknown:
    """Where the function finds a size: in an integer, or as a dimension of a tensor."""

    value: IrValue
    axis: int | None
    typical: int


def is_fixed(size: int) -> bool:
    return size < _FIRST_UNKNOWN


class Sizes:
    def __init__(self, function: Operation, dynamic: DynamicSizes) -> None:
        self._arguments, self._dynamic = list(block_of(function).arguments), dynamic
        self._named: dict[str, int] = {}
        self._shapes: dict[IrValue, tuple[int, ...]] = {}
        self._numbers: dict[IrValue, int] = {}
        self._unknowns: dict[int, Unknown] = {}
        self._primes = _primes()

    def shape(self, tensor: IrValue) -> tuple[int, ...]:
        if tensor not in self._shapes:
            shape: list[int] = tensor.type.shape if isinstance(tensor.type, ir.ShapedType) else []
            if any(size < 0 for size in shape):
                found = self._derived(tensor, shape)
                shape = [
                    size if size >= 0 else found[axis] or self._new(tensor, axis, _TYPICAL_LENGTH)
                    for axis, size in enumerate(shape)
                ]
            self._shapes[tensor] = tuple(shape)
        return self._shapes[tensor]

    def learn(self, op: Operation) -> None:
        """Call it in program order, so that no later question recurses through the whole model."""
        for result in op.results:
            self.shape(result)

    def count(self, tensor: IrValue) -> int:
        return prod(self.shape(tensor))

    def factors(self, size: int) -> tuple[int, list[Unknown]]:
        """A size as a fixed number times some unknowns."""
        found: list[Unknown] = []
        for prime, unknown in self._unknowns.items():
            while size % prime == 0:
                size //= prime
                found.append(unknown)
        return size, found

    def typical(self, size: int) -> int:
        fixed, unknowns = self.factors(size)
        return fixed * prod(unknown.typical for unknown in unknowns)

    def _derived(self, tensor: IrValue, shape: list[int]) -> list[int | None]:
        """What follows about a shape from the op that makes the tensor."""
        op = maker(tensor)
        name, operands = (op.name, list(op.operands)) if op else ("", [])

        def from_operands(first: int) -> list[int | None]:
            given = iter(operands[first:])
            return [size if size >= 0 else self._number(next(given)) for size in shape]

        if name in ("tensor.empty", "hal.tensor.import"):
            return from_operands(0 if name == "tensor.empty" else 1)
        if op and name in ("flow.dispatch", "flow.tensor.reshape"):
            later = list(op.results)[list(op.results).index(tensor) :]
            return from_operands(-sum(size < 0 for x in later for size in x.type.shape))
        if op and name == "tensor.concat":
            along = op.attributes["dim"].value
            total = sum(self.typical(self.shape(x)[int(along)]) for x in operands)
            sizes = enumerate(self.shape(operands[0]))
            return [
                self._new(tensor, i, total) if i == along and shape[i] < 0 else x for i, x in sizes
            ]
        if (
            op
            and name == "tensor.extract_slice"
            and len(integers(op, "static_sizes")) == len(shape)
        ):
            return from_operands(sum(integers(op, "operandSegmentSizes")[:2]))
        if op and name == "tensor.expand_shape":
            given = iter(operands[1:])
            sizes = integers(op, "static_output_shape")
            return [size if size >= 0 else self._number(next(given)) for size in sizes]
        if op and name == "tensor.collapse_shape":
            source = self.shape(operands[0])
            return [prod(source[int(i)] for i in group) for group in op.attributes["reassociation"]]
        if name == "tensor.reshape" and (listed := maker(operands[1])):
            if listed.name == "tensor.from_elements":
                return [self._number(size) for size in listed.operands]
        elif name == "tensor.cast":
            return [*self.shape(operands[0])]
        elif name == "tensor.pad" and len(operands) == 1:
            sides = zip(integers(op, "static_low"), integers(op, "static_high"), strict=True)
            pairs = zip(self.shape(operands[0]), sides, strict=True)
            return [None if any(added) else size for size, added in pairs]
        elif name == "tensor.insert_slice":
            return [*self.shape(operands[1])]
        elif op and name.startswith(("linalg.", "iree_linalg_ext.")):
            init = operands[len(operands) - len(op.results) + list(op.results).index(tensor)]
            return [*self.shape(init)]
        return [None] * len(shape)

    def _number(self, value: IrValue) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._computed(value) or self._new(value, None, _TYPICAL_LENGTH)
        return self._numbers[value]

    def _computed(self, value: IrValue) -> int | None:
        op = maker(value)
        name, operands = (op.name, list(op.operands)) if op else ("", [])
        if op and name == "arith.constant":
            return max(op.attributes["value"].value, 0)
        if op and name == "hal.buffer_view.dim" and operands[0] in self._arguments:
            return self._of_input(value, operands[0], op.attributes["index"].value)
        if name == "tensor.dim" and (axis_op := maker(operands[1])):
            fixed = axis_op.name == "arith.constant"
            return (
                self.shape(operands[0])[int(axis_op.attributes["value"].value)] if fixed else None
            )
        if name in ("arith.index_cast", "arith.index_castui"):
            return self._number(operands[0])
        if name in ("arith.muli", "arith.divsi", "arith.divui", "arith.maxui", "arith.maxsi"):
            a, b = map(self._number, operands)
            if name == "arith.muli":
                return a * b
            return a // b if "div" in name and a % b == 0 else a if a == b else None
        if name == "arith.addi":
            return self._new(value, None, sum(self.typical(self._number(x)) for x in operands) or 1)
        if op and name == "affine.apply":
            terms = _terms(op.attributes["map"].value, [self._number(x) for x in operands])
            if len(terms) > 1:
                return self._new(value, None, sum(map(self.typical, terms)))
            return terms[0] if terms else None
        return None

    def _of_input(self, value: IrValue, argument: IrValue, axis: int) -> int:
        """Sizes that the model gives one name are one size."""
        place = f"arg{self._arguments.index(argument)}.{axis}"
        name = self._dynamic.names.get(place, place)
        if name not in self._named:
            usual = _TYPICAL_LENGTH if axis else _TYPICAL_BATCH
            typical = self._dynamic.tuned.by_place.get(place, usual)
            self._named[name] = self._new(value, None, max(typical, 1))
        return self._named[name]

    def _new(self, value: IrValue, axis: int | None, typical: int) -> int:
        prime = next(self._primes)
        self._unknowns[prime] = Unknown(value, axis, typical)
        return prime


def _terms(affine_map: Operation, operands: list[int]) -> list[int]:
    """The products that an affine map adds up. There are none if it does anything else."""
    names = [f"d{i}" for i in range(affine_map.n_dims)]
    names += [f"s{i}" for i in range(affine_map.n_symbols)]
    known = dict(zip(names, operands, strict=True))
    terms = [
        [x.strip("() ") for x in term.split("*")] for term in str(affine_map.results[0]).split("+")
    ]
    if all(x in known or x.isdecimal() for term in terms for x in term):
        return [prod(known.get(x) or int(x) for x in term) for term in terms]
    return []


def _primes() -> Iterator[int]:
    """By Fermat's test, which no composite passes among the first many thousands from here."""
    return (n for n in count(_FIRST_UNKNOWN + 1, 2) if all(pow(a, n - 1, n) == 1 for a in (3, 5)))
