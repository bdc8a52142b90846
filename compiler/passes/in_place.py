"""A decoder's second entry point, which grows its caches in the caller's buffers.

It calls the same kernels as the first. Those that write or read a cache take its room as a size of
its own, which in a plain call is the number of its tokens. It serves only the calls that continue a
sequence and fit the room. Any other fails a check, and the runtime then makes a plain call.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...models.kernels.append import AppendKernel
from ...models.kernels.attention import Attention
from ...models.kernels.program import MAX_RUN_TIME_SIZES, Extent, RunTimeSize
from ...runtime.description import IN_PLACE, Cache, TensorSpec
from ..graph import sizes
from ..graph.layers import Branch, Check, Graph, KernelCall, Layer, Measure, Reshape
from ..graph.model import ModelGraph
from ..graph.moves import replaced
from ..graph.rewriting import with_bodies
from ..graph.sizes import Size, as_atom, symbols_of
from ..graph.values import Value, lift
from ..graph.verifying import verify
from .cache_pairs import Makers
from .simplifying import prune

_ROOM = sizes.symbol("#room")
_ROOM_FIELDS = {"keys": "key_room", "values": "value_room"}
_NOTHING = Value("i8", (512,), np.zeros(512, np.int8))
"""For a past that is not copied. IREE would upload a smaller constant anew in each call."""


def separate_rooms(graph: Graph) -> Graph:
    """Gives the kernels around each cache the sizes that differ between the two entry points."""
    makers = Makers(graph)

    def changed(layer: Layer) -> Layer:
        if not isinstance(layer, KernelCall) or len(layer.sizes) + 2 > MAX_RUN_TIME_SIZES:
            return with_bodies(layer, within)
        if isinstance(kernel := layer.kernel, AppendKernel):
            return _with_own_sizes(layer, {"copied": kernel.past, "room": kernel.slots})
        if isinstance(kernel, Attention):
            fields = (
                _ROOM_FIELDS[name]
                for name, value in layer.operands
                if _reads_cache(layer, name, makers.of.get(makers.unshaped(value)))
            )
            return _with_own_sizes(layer, dict.fromkeys(fields, kernel.keys))
        return layer

    def within(body: Graph) -> Graph:
        return replace(body, layers=tuple(map(changed, body.layers)))

    return within(graph)


def with_in_place_entry(model: ModelGraph) -> list[ModelGraph]:
    """The model, and its second entry point if any cache can grow in place.

    That takes the model's inputs, with a buffer for each such cache, and then an empty tensor as
    long as their past. It gives the model's other outputs, less the caches that do not change, then
    an empty tensor of the new length. The graph's outputs end with the buffers, so that they stay.
    """
    caches, graph = model.interface.caches, _continuing(model.graph)
    if caches is None or model.interface.stateful:
        return [model]
    makers, users = Makers(graph), _users(graph)
    appends = {x: call for x in caches.pairs if (call := _append_of(x, graph, makers, users))}
    if not appends:
        return [model]
    unchanged = [x for x in caches.pairs if _is_unchanged(x, graph, makers)]
    left_out = {x.present for x in (*appends, *unchanged)}
    returned = tuple(i for i in range(len(graph.outputs)) if i not in left_out)
    entry = _in_place(graph, appends, returned)

    caches = replace(caches, in_place=tuple(x.past for x in appends), returned=returned)
    plain, length = model.interface, TensorSpec("length", "i8", (None, 0))
    own = replace(
        plain,
        inputs=(*plain.inputs, length),
        outputs=(
            *(plain.outputs[i] for i in returned),
            replace(length, shape=(None, 0, 0)),
        ),
        caches=None,
        chosen=False,
    )
    return [
        replace(model, interface=replace(plain, caches=caches)),
        replace(model, function=model.function + IN_PLACE, graph=entry, interface=own),
    ]


def _with_own_sizes(call: KernelCall, fields: dict[str, Extent]) -> KernelCall:
    varying = {name: x for name, x in fields.items() if isinstance(x, RunTimeSize)}
    own = {
        name: x.model_copy(update={"argument": number})
        for number, (name, x) in enumerate(varying.items(), len(call.sizes))
    }
    kernel = call.kernel.model_copy(update=own)
    return replace(
        call, kernel=kernel, sizes=(*call.sizes, *(call.size_of(x) for x in varying.values()))
    )


def _reads_cache(call: KernelCall, name: str, maker: Layer | None) -> bool:
    """Whether attention's keys or values are the slots of an append, each as a whole."""
    kernel, append = call.kernel, maker.kernel if isinstance(maker, KernelCall) else None
    if not (isinstance(kernel, Attention) and isinstance(append, AppendKernel)):
        return False
    assert isinstance(maker, KernelCall)
    layout, key = kernel.layouts[name] if name in _ROOM_FIELDS else (), len(kernel.heads) + 1
    if key not in layout:
        return False
    features = (kernel.loops[x] for x in layout[layout.index(key) + 1 :])
    theirs = maker.size_of(append.slots), maker.size_of(*append.features)
    return (call.size_of(kernel.keys), call.size_of(*features)) == theirs


def _continuing(graph: Graph) -> Graph:
    """The graph with each branch replaced by the side that appends, if only one does."""

    def appends(body: Graph) -> bool:
        calls = (x for x in body.layers if isinstance(x, KernelCall))
        return any(isinstance(x.kernel, AppendKernel) for x in calls)

    def flat(layer: Layer) -> Iterator[Layer]:
        sides = [x for x in layer.bodies if appends(x)]
        if not isinstance(layer, Branch) or layer.defines or len(sides) != 1:
            yield layer
            return
        taken = layer.condition if sides[0] is layer.then else 1 - layer.condition
        yield from (
            Check(layer.name, (), taken, "the call continues no sequence"),
            *sides[0].layers,
        )
        for result, value in zip(layer.results, sides[0].outputs, strict=True):
            yield Reshape(layer.name, (result,), value)

    return replace(graph, layers=tuple(x for layer in graph.layers for x in flat(layer)))


def _users(graph: Graph) -> dict[Value, list[Layer | None]]:
    """Of each value, through any reshapes. None stands for an output."""
    makers, users = Makers(graph), dict[Value, list[Layer | None]]()
    uses = (
        (x, layer) for layer in graph.layers if not isinstance(layer, Reshape) for x in layer.inputs
    )
    for value, user in (*uses, *((x, None) for x in graph.outputs)):
        users.setdefault(makers.unshaped(value), []).append(user)
    return users


def _append_of(
    cache: Cache, graph: Graph, makers: Makers, users: dict[Value, list[Layer | None]]
) -> KernelCall | None:
    """The call that writes a cache, if nothing reads the cache that takes it to be dense."""
    past, present = graph.inputs[cache.past], makers.unshaped(graph.outputs[cache.present])
    call = makers.of.get(present)
    if not (isinstance(call, KernelCall) and isinstance(call.kernel, AppendKernel)):
        return None
    if cache.axis is None or call.kernel.room == call.kernel.slots or users.get(past) != [call]:
        return None

    def knows_room(user: Layer) -> bool:
        return isinstance(user, KernelCall) and all(
            getattr(user.kernel, _ROOM_FIELDS.get(name, ""), None)
            for name, x in user.operands
            if makers.unshaped(x) is present
        )

    is_alone = (
        makers.unshaped(dict(call.operands)["past"]) is past and users[present].count(None) == 1
    )
    has_length = as_atom(past.shape[cache.axis]) is not None
    return (
        call
        if is_alone and has_length and all(knows_room(x) for x in users[present] if x)
        else None
    )


def _is_unchanged(cache: Cache, graph: Graph, makers: Makers) -> bool:
    present = makers.unshaped(graph.outputs[cache.present])
    return present is graph.inputs[cache.past] or present.count == 0


def _in_place(graph: Graph, appends: dict[Cache, KernelCall], returned: Sequence[int]) -> Graph:
    makers, inputs, conditions = Makers(graph), list(graph.inputs), list[Size]()
    lengths, totals = list[Size](), list[Size]()
    grown: dict[Value, Value] = {}
    calls: dict[Layer, Layer] = {}
    for cache, call in appends.items():
        past, present, axis = inputs[cache.past], graph.outputs[cache.present], cache.axis
        kernel = call.kernel
        assert isinstance(kernel, AppendKernel) and axis is not None
        inputs[cache.past] = buffer = replace(past, shape=replaced(past.shape, axis, _ROOM))
        grown[call.result] = Value(buffer.type, buffer.shape)
        lengths.append(past.shape[axis])
        totals.append(call.size_of(kernel.slots))
        conditions += [
            sizes.equal(call.size_of(kernel.batch, kernel.heads), sizes.product(past.shape[:axis])),
            sizes.equal(call.size_of(*kernel.features), sizes.product(past.shape[axis + 1 :])),
            *map(sizes.equal, present.shape, replaced(past.shape, axis, totals[0])),
            sizes.equal(totals[-1], totals[0]),
        ]
        calls[call] = replace(
            _with_values(call, [(kernel.copied, 0), (kernel.room, _ROOM)]),
            results=(grown[call.result],),
            operands=tuple((name, _NOTHING if name == "past" else x) for name, x in call.operands),
            into=buffer,
        )

    def changed(layer: Layer) -> Layer:
        if layer in calls or not isinstance(layer, KernelCall):
            return calls.get(layer, layer)
        caches = {
            name: grown[y] for name, x in layer.operands if (y := makers.unshaped(x)) in grown
        }
        rooms = [(getattr(layer.kernel, _ROOM_FIELDS[name]), _ROOM) for name in caches]
        return replace(
            _with_values(layer, rooms), operands=tuple((dict(layer.operands) | caches).items())
        )

    given = Value("i8", (lengths[0], 0), name="length")
    # With the same rank, IREE would hand back the input.
    following = Value("i8", (totals[0], 0, 0))
    layers = [
        *_as_long_as(given, lengths),
        *map(changed, graph.layers),
        Reshape("", (following,), given),
    ]
    for condition in dict.fromkeys([sizes.at_most(totals[0], _ROOM), *conditions]):
        if condition != 1:
            known = (i for i, x in enumerate(layers, 1) if symbols_of(condition) & set(x.defines))
            layers.insert(max(known, default=0), Check("", (), condition, "the caches do not fit"))
    outputs = (*(graph.outputs[i] for i in returned), following, *grown.values())
    return verify(prune(Graph((*inputs, given), tuple(layers), outputs)))


def _with_values(call: KernelCall, values: Sequence[tuple[Extent, Size]]) -> KernelCall:
    by_number = {x.argument: size for x, size in values if isinstance(x, RunTimeSize)}
    return replace(call, sizes=tuple(by_number.get(i, x) for i, x in enumerate(call.sizes)))


def _as_long_as(given: Value, lengths: Sequence[Size]) -> Iterator[Layer]:
    """The pasts' lengths may each have a name of their own."""
    for name in sorted(symbols_of(*lengths) - symbols_of(given.shape[0])):
        yield Measure("", (), lift(given.shape[0], "i64"), defines=(name,))
