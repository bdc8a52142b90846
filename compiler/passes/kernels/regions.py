"""Divides a function's ops among layers. Each layer is an anchor and the ops that follow it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from ...iree.mlir import IrValue, Operation, children
from .nests import ATTENTION, SOFTMAX, Nest, Ops, element_of, users
from .sizes import Sizes

Joins = Callable[[Operation], bool]


@dataclass(frozen=True)
class Region:
    kind: Literal["product", "attention", "rows", "extremes"]
    ops: list[Operation]
    """In program order. Other ops use the result of the last one alone, except for extremes."""
    second_anchor: Operation | None = None
    """Attention's product with the values."""

    @property
    def result(self) -> IrValue:
        return self.ops[-1].results[0]


class Regions:
    def __init__(self, function: Operation, ops: Ops, sizes: Sizes) -> None:
        self._ops, self._sizes = ops, sizes
        self._position = {op: i for i, op in enumerate(children(function))}
        self._claimed: set[Operation] = set()

    def find(self, accepts: Callable[[Region], bool]) -> list[Region]:
        """In the order of their results. Attention's parts stay apart unless `accepts` takes it."""
        found: list[Region] = []
        for op in self._position:
            if op not in self._claimed and (region := self._starting_at(op, accepts)):
                self._claimed.update(region.ops)
                found.append(region)
        return sorted(found, key=lambda region: self._position[region.ops[-1]])

    def _starting_at(self, op: Operation, accepts: Callable[[Region], bool]) -> Region | None:
        nest = self._ops.nest(op)
        anchors = op.name in (ATTENTION, SOFTMAX) or (nest and (nest.combiner or nest.is_resize))
        if not anchors or self._ops.is_constant(op):
            return None
        if op.name == ATTENTION:
            return Region("attention", self._with_epilogue(op), op)
        if nest and nest.is_resize:
            return Region("rows", [op])
        if nest and (nest.windows or (nest.is_contraction and not self._is_matvec(nest))):
            attention = self._attention(op) if not nest.windows else None
            taken = attention is not None and accepts(attention)
            return attention if taken else Region("product", self._with_epilogue(op))
        return self._extremes(op) or Region("rows", self._grown(op, self._joins_rows(op)))

    def _is_matvec(self, nest: Nest) -> bool:
        """With a matrix that cannot be packed, each result is the sum along one of its rows."""
        matrix = max((0, 1), key=lambda i: self._sizes.count(nest.inputs[i]))
        last = nest.maps[matrix][-1] if nest.maps[matrix] else {}
        tensor, result = nest.inputs[matrix], nest.op.results[0]
        one_each = (
            self._sizes.count(tensor) == self._sizes.count(result) * self._sizes.shape(tensor)[-1]
        )
        floats = element_of(result) == "f32" and not self._ops.is_constant(self._ops.source(tensor))
        vector = self._sizes.count(nest.inputs[1 - matrix]) == self._sizes.shape(tensor)[-1]
        return floats and one_each and vector and list(last) == nest.reductions

    def _with_epilogue(self, anchor: Operation) -> list[Operation]:
        count = self._sizes.count(anchor.results[0])
        return self._grown(anchor, lambda op: self._is_pointwise(op, count))

    def _attention(self, first: Operation) -> Region | None:
        count, steps = self._sizes.count(first.results[0]), list[Operation]()

        def joins(op: Operation) -> bool:
            nest = self._ops.nest(op)
            reduces = nest is not None and nest.combiner is not None and not nest.is_contraction
            reduces = reduces and self._sizes.count(op.operands[0]) == count
            return (
                reduces
                or op.name == SOFTMAX
                or self._ops.is_view(op)
                or self._ops.is_elementwise(op)
            )

        *_, steps = self._prefixes(first, joins)
        following = users(steps[-1])
        last = self._ops.nest(following[0]) if len(following) == 1 else None
        softens = any(
            op.name == SOFTMAX or ((x := self._ops.nest(op)) and x.reductions) for op in steps[1:]
        )
        if not (softens and last and last.is_contraction and not last.windows):
            return None
        return Region("attention", steps + self._with_epilogue(last.op), last.op)

    def _extremes(self, op: Operation) -> Region | None:
        """The maximum and the minimum of a whole tensor, as dynamic quantization takes them."""
        whole: dict[str, Operation] = {}
        for user in (use.owner.operation for use in op.operands[0].uses):
            nest = self._ops.nest(user) if user in self._position else None
            if (
                nest
                and nest.combiner
                and len(nest.body) == 1
                and not self._sizes.shape(user.results[0])
            ):
                whole[nest.combiner[0]] = user
        pair = [whole[kind] for kind in ("max", "min") if kind in whole]
        if len(pair) < 2 or op not in pair:
            return None
        return Region("extremes", sorted(pair, key=self._position.__getitem__))

    def _joins_rows(self, anchor: Operation) -> Joins:
        count = self._sizes.count
        whole = max(map(count, anchor.operands))
        rows = whole if anchor.name == SOFTMAX else count(anchor.results[0])

        def joins(op: Operation) -> bool:
            nest = self._ops.nest(op)
            if nest and nest.combiner and not nest.is_contraction and not nest.windows:
                alike = (count(op.operands[0]), count(op.results[0])) == (whole, rows)
                return alike and not self._extremes(op)
            return self._is_pointwise(op, whole) or self._is_pointwise(op, rows)

        return joins

    def _is_pointwise(self, op: Operation, count: int) -> bool:
        fusable = self._ops.is_view(op) or self._ops.is_elementwise(op)
        return fusable and self._sizes.count(op.results[0]) == count

    def _grown(self, anchor: Operation, joins: Joins) -> list[Operation]:
        """The longest run that ends in arithmetic. If some end in bytes, the longest of those:
        the layers that follow take bytes as they are."""
        runs = [
            x
            for x in self._prefixes(anchor, joins)
            if x[-1] == anchor or not self._ops.is_view(x[-1])
        ]
        return ([x for x in runs if element_of(x[-1].results[0]) == "i8"] or runs)[-1]

    def _prefixes(self, anchor: Operation, joins: Joins) -> Iterator[list[Operation]]:
        """Ever longer runs from the anchor, of which only the last op has users outside."""
        run, waiting = [anchor], {anchor: users(anchor)}
        yield [anchor]
        if any(list(result.uses) for result in list(anchor.results)[1:]):
            return
        while pending := [user for each in waiting.values() for user in each]:
            op = min(pending, key=self._position.__getitem__)
            if (
                op in self._claimed
                or not joins(op)
                or any(list(x.uses) for x in list(op.results)[1:])
            ):
                return
            run.append(op)
            remaining = {x: [user for user in each if user != op] for x, each in waiting.items()}
            waiting = {x: each for x, each in remaining.items() if each} | {op: users(op)}
            if len(waiting) == 1:
                yield list(run)
