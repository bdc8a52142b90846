"""Gives a graph in which kernels compute all that they can.

It goes through the layers in order. A reduction, with the layers that it fuses, becomes a kernel
where the last of them stands. A formula waits until something needs its result stored, and then
takes in the formulas that feed it alone. A kernel stores its result in the order of axes that suits
it, and the next one reads through that, so a transpose is made only where one is needed.
"""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic import ValidationError

from ...graph.builder import Builder
from ...graph.elements import Type
from ...graph.layers import (
    Concat,
    Graph,
    KernelCall,
    Layer,
    Nest,
    Pad,
    Reshape,
    While,
)
from ...graph.moves import transposed
from ...graph.rewriting import with_bodies
from ...graph.routines.append import Append
from ...graph.sizes import Size
from ...graph.values import Value
from .appends import grows_cache, match_append
from .attention import match_attention
from .axes import Subscript, Unsupported, leaves, new_subscript
from .kinds import REDUCTION_OF, Flow, is_formula, is_view
from .moves import match_concat, match_pad, match_transpose
from .operands import Input, Match, Operands
from .products import match_product
from .regions import Region, Regions
from .rows import match_extremes, match_rows
from .tracing import VIEWS, Reach, Tracer
from .weights import with_rounded_inputs

_MOST_FEEDING_LAYERS = 24


@dataclass(frozen=True)
class Selection:
    typical: Callable[[Size], int]
    lanes: int
    """Of f32, in a vector register."""
    rounds: bool = False
    """Whether the inputs of 4-bit layers may be rounded to bytes."""


def select_kernels(graph: Graph, selection: Selection) -> Graph:
    return _Selector(graph, selection, None).selected()


@dataclass(frozen=True)
class _Plan:
    """A kernel for a value. It holds once the kernel's inputs are stored, in whatever order."""

    match: Match
    subscript: Subscript
    name: str


class _Selector:
    def __init__(self, graph: Graph, selection: Selection, around: "_Selector | None") -> None:
        self._graph, self._selection = graph, selection
        self._flow = Flow(graph, selection.typical, around and around._flow)
        self._regions, self._layers = Regions(self._flow), list[Layer]()
        self._stored: ChainMap[Hashable, Value] = (
            around._stored.new_child() if around else ChainMap()
        )
        """The values that the new layers give, and the transposes among those by their kernels."""
        self._stored.update({x: x for x in graph.inputs})

    def selected(self) -> Graph:
        self._go_through(self._graph.layers)
        for value in self._graph.outputs:
            self._store(value)
        return replace(self._graph, layers=tuple(self._layers))

    def _go_through(self, layers: Iterable[Layer]) -> None:
        waiting: dict[Layer, list[Region]] = {}
        for layer in layers:
            if layer not in self._regions.claimed:
                if regions := self._regions.starting_at(layer):
                    self._regions.claimed.update(regions[0].layers)
                    waiting[regions[0].layers[-1]] = regions
                elif not self._may_wait(layer):
                    self._place(layer)
            if layer in waiting:
                self._replace(waiting.pop(layer))

    def _may_wait(self, layer: Layer) -> bool:
        is_constant = bool(layer.results) and self._flow.is_constant(layer.result)
        return (
            is_constant or is_formula(layer) or isinstance(layer, Reshape | Pad | Concat | Append)
        )

    def _replace(self, regions: list[Region]) -> None:
        """By the first region that a kernel takes. The layers that it leaves out follow."""
        every, reason = regions[0].layers, ""
        self._regions.claimed.difference_update(every)
        for region in regions:
            if (
                region.kind == "rows"
                and regions[0].kind != "rows"
                and self._spread_inputs(every[0])
            ):
                return self._replace(regions)
            try:
                self._call_for(region)
            except Unsupported as why:
                reason = reason or str(why)
            else:
                return self._go_through([x for x in every if x not in region.layers])
        self._keep(every[0], reason)
        return self._go_through(every[1:])

    def _spread_inputs(self, product: Layer) -> bool:
        """Stores those that are broadcast, as an enlarged image is. Tells if there were any."""
        layers = ((x, self._flow.makers.get(x)) for x in product.inputs)
        values = [layer.source if isinstance(layer, Pad) else x for x, layer in layers]
        plain = (self._is_stored, self._flow.is_constant, self._only_rearranged)
        spread = [x for x in values if not any(test(x) for test in plain)]
        for value in spread:
            self._compute(value)
        return bool(spread)

    def _call_for(self, region: Region) -> None:
        plan = self._plan(region)
        while missing := self._missing(plan):
            for value in missing:
                self._compute(value)
            plan = self._plan(region)
        if region.kind != "extremes":
            return self._call(plan, region.result)
        both = self._dispatch(plan.match, plan.name, "f32")
        for nest in (x for x in region.layers if isinstance(x, Nest)):
            kind = REDUCTION_OF[nest.combiner or ""]
            self._flow.extremes[nest.result] = kind, both[kind == "min"]
        return None

    def _plan(self, region: Region, feeding: int = _MOST_FEEDING_LAYERS) -> _Plan:
        tracer, first, result = Tracer(self._flow), region.layers[0], region.result
        value = first.inputs[0] if region.kind == "extremes" else result
        at, reach = new_subscript(value.shape), self._reach(region, feeding)
        try:
            if region.kind == "extremes":
                match = match_extremes(tracer, value, at, Reach(self._flow.widens))
            elif region.kind == "rows":
                match = match_rows(tracer, result, at, reach)
            else:
                assert isinstance(first, Nest)
                match = (
                    match_attention(tracer, first, region.second_anchor, result, at, reach)
                    if region.second_anchor
                    else match_product(tracer, first, result, at, reach, self._selection.lanes)
                )
        except (ValidationError, RecursionError):
            if feeding:
                return self._plan(region, feeding // 3)
            raise Unsupported("it is past a limit of its family of kernels") from None
        # Tracing reads whatever it cannot follow, which would be the region's own work.
        own = {x.result for x in region.layers}
        if any(x.value in own for x in match.operands.inputs.values()):
            raise Unsupported
        return _Plan(
            with_rounded_inputs(match) if self._selection.rounds else match, at, first.name
        )

    def _reach(self, region: Region, most: int) -> Reach:
        """The region's layers, some formulas that feed nothing else, and the widening of bytes."""
        flow, inside = self._flow, set(region.layers)
        pending = {x for layer in inside for x in map(flow.makers.get, layer.inputs) if x}
        while most and (candidates := [x for x in pending - inside if x in flow.position]):
            pending.remove(layer := max(candidates, key=flow.position.__getitem__))
            users = flow.users(layer)
            if (
                users is not None
                and inside.issuperset(users)
                and self._is_worth_fusing(layer, region)
            ):
                inside.add(layer)
                pending.update(filter(None, map(flow.makers.get, layer.inputs)))
                most -= not is_view(layer)
        return Reach(lambda layer: layer in inside or flow.widens(layer))

    def _is_worth_fusing(self, layer: Layer, region: Region) -> bool:
        """One that is smaller than the region's result would be computed again and again."""
        if not isinstance(layer, Nest) or layer.combiner or layer.result in self._stored:
            return isinstance(layer, Reshape)
        typical = self._flow.typical
        whole = typical(layer.result.count) >= typical(region.result.count)
        slow = ("math.", "arith.div", "arith.rem")
        return whole or not any(x.op.startswith(slow) for x in layer.body.parts)

    def _missing(self, plan: _Plan) -> list[Value]:
        inputs = plan.match.operands.inputs.values()
        return [x.value for x in inputs if not self._is_stored(x.value)]

    def _is_stored(self, value: Value) -> bool:
        return value in self._stored or value.data is not None

    def _compute(self, wanted: Value) -> None:
        """Has a kernel give a value that tracing could not look through, in any order of axes."""
        pending = [(wanted, self._flow.makers[wanted])]
        while pending:
            value, layer = pending[-1]
            if self._is_stored(value) or self._flow.makers[value] is not layer:
                pending.pop()
            elif self._flow.is_constant(value):
                value.data = self._flow.array(value)
            elif source := self._only_rearranged(value):
                if self._is_stored(source.value):
                    self._add(Reshape(layer.name, (value,), self._arranged(source, layer.name)))
                else:
                    pending.append((source.value, self._flow.makers[source.value]))
            else:
                try:
                    plan = self._plan_alone(layer)
                except Unsupported as why:
                    self._keep(layer, str(why))
                    continue
                pending += [(x, self._flow.makers[x]) for x in self._missing(plan)]
                if pending[-1][0] is value:
                    self._call(plan, value)

    def _plan_alone(self, layer: Layer) -> _Plan:
        tracer, at = Tracer(self._flow), new_subscript(layer.result.shape)
        if grows_cache(self._flow, layer):
            for reach in (self._reach(Region("rows", [layer]), _MOST_FEEDING_LAYERS), VIEWS):
                with suppress(Unsupported, ValidationError):
                    return _Plan(match_append(tracer, layer, at, reach), at, layer.name)
        try:
            if isinstance(layer, Concat):
                return _Plan(match_concat(tracer, layer, at), at, layer.name)
            if isinstance(layer, Pad):
                return _Plan(match_pad(tracer, layer, at, self._fill(layer)), at, layer.name)
        except ValidationError:
            raise Unsupported("it is past a limit of its family of kernels") from None
        if (
            isinstance(layer, Reshape)
            and tracer.trace(layer.result, at, VIEWS).tensor is layer.result
        ):
            raise Unsupported  # Its axes do not divide as those before it do.
        return self._plan(Region("rows", [layer]))

    def _fill(self, pad: Pad) -> Value:
        if (key := (pad, "fill")) not in self._stored:
            build = Builder(name=pad.name)
            self._stored[key] = build.full((), pad.fill, pad.result.type)
            self._flow.makers.update({x.result: x for x in build.layers})
        return self._stored[key]

    def _store(self, value: Value) -> None:
        """Has the new layers give this very value, with its axes in their own order."""
        while not self._is_stored(value):
            self._compute(value)

    def _only_rearranged(self, value: Value) -> Input | None:
        """The tensor of which the value is a transpose or a reshape."""
        at = new_subscript(value.shape)
        read = Tracer(self._flow).trace(value, at, VIEWS)
        stored, order = leaves(read.axes), leaves(*at)
        if read.op != "read" or read.tensor in (None, value) or set(stored) != set(order):
            return None
        return read.tensor and Input(read.tensor, stored, order)

    def _place(self, layer: Layer) -> None:
        if layer.bodies:
            for value in layer.initial if isinstance(layer, While) else ():
                self._store(value)
            for value in map(self._flow.source, layer.inputs):
                if not (self._is_stored(value) or self._flow.is_constant(value)):
                    self._compute(value)
            self._add(with_bodies(layer, lambda x: _Selector(x, self._selection, self).selected()))
        else:
            self._keep(layer)

    def _keep(self, layer: Layer, reason: str = "") -> None:
        for value in layer.inputs:
            self._store(value)
        self._add(replace(layer, reason=reason) if isinstance(layer, Nest) else layer)

    def _call(self, plan: _Plan, value: Value) -> None:
        """From here on, the value is a view of the kernel's result."""
        order, logical = leaves(plan.match.order), leaves(*plan.subscript)
        [stored] = self._dispatch(plan.match, plan.name, value.type)
        build = Builder(name=plan.name)
        turned = transposed(build, stored, [order.index(axis) for axis in logical])
        self._flow.makers.update({x.result: x for x in build.layers})
        self._flow.makers[value] = Reshape(plan.name, (value,), turned)
        self._flow.extremes.pop(value, None)
        stored.name, stored.order = value.name, tuple(map(order.index, logical))

    def _dispatch(self, match: Match, name: str, kind: Type) -> Sequence[Value]:
        operands, shape = match.operands, tuple(axis.size for axis in leaves(match.order))
        inputs = tuple((key, self._arranged(x, name)) for key, x in operands.inputs.items())
        results = tuple(Value(kind, shape) for _ in match.kernel.results)
        self._add(
            KernelCall(name, results, match.kernel, inputs, tuple(operands.sizes), operands.arrays)
        )
        return results

    def _arranged(self, wanted: Input, name: str) -> Value:
        """A stored value with the input's elements in the wanted order, and of any shape."""
        self._store(wanted.value)
        wanted = replace(wanted, stored=leaves(wanted.stored), wanted=leaves(wanted.wanted))
        if wanted.stored == wanted.wanted:
            return wanted.value
        match = match_transpose(Operands(self._flow), wanted)
        if (key := (wanted.value, match.kernel, tuple(match.operands.sizes))) not in self._stored:
            [self._stored[key]] = self._dispatch(match, name, wanted.value.type)
        return self._stored[key]

    def _add(self, layer: Layer) -> None:
        self._layers.append(layer)
        self._stored.update({x: x for x in layer.results})
        if not isinstance(layer, Reshape):
            self._flow.makers.update(dict.fromkeys(layer.results, _STORED))


_STORED = Layer("", ())
"""Stands as the maker of a value that is stored, so that tracing does not compute it again."""
