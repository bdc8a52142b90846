"""Writes kernels that follow each other as commands that IREE records once, as the module loads.

IREE records anew in each call all commands that name a size or an offset of that call. That takes
a tenth of a small decoder's token. So these name only places in a table, which the host fills:

    workspace:  the team's address | the kernels' counters | the table | slots for tensors

IREE sees every buffer as one byte, and only the workspace as written. That keeps the kernels in
order, and the host waits for the last before it touches any buffer again.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import reduce

import numpy as np

from ...models.elements import width
from ...models.kernels.processor import CACHE_LINE
from ..graph.layers import KernelCall
from ..graph.values import Value
from .builder import MlirBuilder, MlirValue
from .entry_text import NO_PLACE, SCRATCH, TABLE_WORD, TEAM_PLACE
from .executables import Executable, executable
from .hal_text import BUFFER, allocated, as_byte, length_of, wait_for
from .host_text import HostWriter
from .slots import Tenant, slots_for
from .team_text import TEAM, has_team, team_declarations

NOTHING = np.zeros(512, np.int8)
"""Stands where a dispatch takes no buffer."""
_BYTE = MlirValue("", (1,), "i8")
_GROWTH_DIVISOR = 4
# A workspace is given up once it exceeds a call's need by this factor, and by so many bytes more.
_SPARE_FACTOR, _SPARE_BYTES = 4, 64 * 2**20


def write_recording(
    body: HostWriter,
    calls: Sequence[KernelCall],
    buffers: Mapping[Value, str],
    origin: Callable[[Value], Value],
) -> None:
    """Runs the calls. `origin` gives the value whose memory another shares.

    Origins that are neither constant nor in `buffers` lie in the workspace, and end with the calls.
    """
    _Recording(body, calls, buffers, origin).write()


class _Recording:
    def __init__(
        self,
        body: HostWriter,
        calls: Sequence[KernelCall],
        buffers: Mapping[Value, str],
        origin: Callable[[Value], Value],
    ) -> None:
        self._parts, self._text, self._index = body.parts, body.text, body.sizes.index
        self._calls, self._buffers, self._origin = calls, buffers, origin
        processor = self._parts.processor
        assert processor
        self._built = [
            executable(x.kernel, self._parts.scheme_for(x.kernel), processor, by_table=True)
            for x in calls
        ]
        self._processor, self._threads = processor, processor.threads
        self._places: dict[str, int] = {}
        """By a number's name, its place in the table: in words from the workspace's start."""
        self._imported: dict[Value, MlirValue] = {}

    def write(self) -> None:
        slots = slots_for(self._tenants())
        sizes = {
            self._index(call.sizes[number]): None
            for call, built in zip(self._calls, self._built, strict=True)
            for number in built.sizes
        }
        table_bytes = (len(sizes) + len(slots)) * TABLE_WORD
        end = self._whole_lines(self._index((1 + self._threads) * CACHE_LINE + table_bytes))
        offsets: dict[Hashable, str] = {}
        for slot in slots:
            offsets |= {x.key: end for x in slot.tenants}
            lengths = map(self._index, dict.fromkeys(x.bytes for x in slot.tenants))
            largest = reduce(lambda a, b: self._op("maxsi", a, b), lengths)
            end = self._op("addi", end, self._whole_lines(largest))
        buffer = self._workspace(end)
        self._fill(buffer, [*sizes, *offsets.values()])
        self._import_buffers(buffer)
        workspace = self._text.emit((1,), "i8", f"hal.tensor.import consume {as_byte(buffer)}")
        for step, (call, built) in enumerate(zip(self._calls, self._built, strict=True)):
            with self._text.located(call.name):
                workspace = self._dispatch(step, call, built, workspace, offsets)
        alias = f"hal.tensor.alias {workspace.name} : {_BYTE.type} to {buffer} : {BUFFER}"
        wait_for(self._text, self._text.emit((1,), "i8", alias))

    def _tenants(self) -> list[Tenant]:
        last = {self._origin(x): i for i, call in enumerate(self._calls) for x in call.inputs}
        tenants: list[Tenant] = []
        for step, (call, built) in enumerate(zip(self._calls, self._built, strict=True)):
            tenants += [
                Tenant(x, step, last.get(x, step), x.count * width(kind.element), kind.bytes)
                for x, kind in zip(call.results, call.kernel.results, strict=True)
                if self._origin(x) is x and x not in self._buffers
            ]
            if scratch := built.scratch_bytes:
                usual = {x.argument: x.typical for x in call.kernel.run_time_sizes}
                length = sum((call.sizes[x] * each for x, each in built.growing_scratch), scratch)
                scratch += sum(usual[x] * each for x, each in built.growing_scratch)
                tenants.append(Tenant((SCRATCH, step), step, step, length, scratch))
        return tenants

    def _workspace(self, needed: str) -> str:
        """It outlasts the call, since faulting in new pages can take longer than the kernels."""
        text, index, op = self._text, self._index, self._op
        kept = self._parts.variable("workspace", f": {BUFFER}")
        old, none = (
            text.index(f"util.global.load {kept} : {BUFFER}"),
            text.index(f"util.null : {BUFFER}"),
        )
        is_first = text.index(f"util.cmp.eq {old}, {none} : {BUFFER}")
        zero = index(0)
        have = _either(text, is_first, "index", lambda: zero, lambda: length_of(text, old))
        most = op("addi", op("muli", needed, index(_SPARE_FACTOR)), index(_SPARE_BYTES))
        is_short, is_long = op("cmpi slt,", have, needed), op("cmpi sgt,", have, most)
        unfit = text.index(f"arith.ori {is_short}, {is_long} : i1")
        wanted = op("addi", needed, op("divsi", needed, index(_GROWTH_DIVISOR)))
        buffer = _either(text, unfit, BUFFER, lambda: allocated(text, wanted), lambda: old)
        text.line(f"util.global.store {buffer}, {kept} : {BUFFER}")
        return buffer

    def _fill(self, buffer: str, numbers: Sequence[str]) -> None:
        """Zeroes the counters, and writes the team's address and the table."""
        line = CACHE_LINE // TABLE_WORD
        counters = range(max(x.counter_words for x in self._built))
        words = {(1 + t) * line + i: self._index(0) for t in range(self._threads) for i in counters}
        self._places = {
            x: i for i, x in enumerate(dict.fromkeys(numbers), (1 + self._threads) * line)
        }
        words |= {i: x for x, i in self._places.items()}
        emit, declarations = self._text.index, self._parts.declarations
        stored = {i: emit(f"arith.index_cast {x} : index to i64") for i, x in words.items()}
        if has_team(self._processor):
            if TEAM not in declarations:
                declarations[TEAM] = team_declarations(self._text, self._processor)
            stored[TEAM_PLACE] = emit(f"util.global.load {TEAM} : i64")
        for place, word in stored.items():
            at = self._index(place * TABLE_WORD)
            self._text.line(f"hal.buffer.store<{buffer} : {BUFFER}>[{at}] value({word} : i64)")

    def _import_buffers(self, workspace: str) -> None:
        """An empty buffer is not read, and cannot pass for a byte."""
        emit = self._text.index
        used = (self._origin(x) for call in self._calls for x in (*call.inputs, *call.results))
        for value in dict.fromkeys(x for x in used if x in self._buffers):
            is_empty = self._op("cmpi eq,", self._index(value.count), self._index(0))
            buffer = emit(
                f"arith.select {is_empty}, {workspace}, {self._buffers[value]} : {BUFFER}"
            )
            self._imported[value] = self._text.emit(
                (1,), "i8", f"hal.tensor.import {as_byte(buffer)}"
            )

    def _dispatch(
        self,
        step: int,
        call: KernelCall,
        built: Executable,
        workspace: MlirValue,
        offsets: Mapping[Hashable, str],
    ) -> MlirValue:
        text, constants = self._text, self._parts.constants_of(call)
        values = dict(call.operands) | dict(zip(built.outputs, call.results, strict=True))
        bound, places = list[MlirValue](), list[int]()
        for name in built.buffers:
            key = self._origin(values[name]) if name in values else (name, step)
            if name not in constants and key in offsets:
                bound.append(text.blob(NOTHING))
                places.append(self._places[offsets[key]])
                continue
            data = constants.get(name, key.data if isinstance(key, Value) else None)
            bound.append(
                self._imported[self._origin(values[name])] if data is None else text.blob(data)
            )
            places.append(NO_PLACE)
        places += [self._places[self._index(call.sizes[number])] for number in built.sizes]
        places += [step + 1] * bool(built.counter_words)
        operands = [
            *bound,
            *(text.number("i32", f"arith.constant {x} : i32") for x in places),
            workspace,
        ]
        names, types = (", ".join(getattr(x, part) for x in operands) for part in ("name", "type"))
        self._parts.declarations[built.name] = built.text
        target = f"@{built.name}::@{built.name}"
        return text.emit(
            (1,), "i8", f"flow.dispatch {target}({names}) : ({types}) -> {workspace.name}"
        )

    def _whole_lines(self, length: str) -> str:
        rounded = self._op("addi", length, self._index(CACHE_LINE - 1))
        return self._op("andi", rounded, self._index(-CACHE_LINE))

    def _op(self, name: str, a: str, b: str) -> str:
        return self._text.index(f"arith.{name} {a}, {b} : index")


def _either(text: MlirBuilder, condition: str, kind: str, *sides: Callable[[], str]) -> str:
    """The result of the first side where the condition holds, and else of the second."""
    bodies: list[str] = []
    for side in sides:
        with text.nested() as lines:
            text.line(f"scf.yield {side()} : {kind}")
        bodies.append("\n".join(lines))
    return text.index(f"scf.if {condition} -> {kind} {{\n{bodies[0]}\n}} else {{\n{bodies[1]}\n}}")
