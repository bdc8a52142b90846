"""Writes a kernel's loop nest as MLIR, so that a generator reads like the code that it makes.

    for row in code.range(0, rows):
        total.set(total.get() + source.at(row * columns).load(lanes))

Python's integers fold as the code is written, and a `Register` holds what the run computes.
"""

import struct
from collections import ChainMap
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import reduce

from ...models.elements import ElementType, is_float, width
from ...models.kernels.processor import CACHE_LINE, Processor
from ...models.kernels.program import MAX_RUN_TIME_SIZES, Extent
from .registers import POINTER, Index, Pointer, Register, Variable, type_text


@dataclass(frozen=True)
class Band:
    """The rows that a chain's stage computes in one turn, and where it finds its buffers."""

    first: Register
    end: Register
    prefix: str
    middles: Mapping[str, Pointer]


class Code:
    """The body of one kernel, and the buffers and sizes that it asks its caller for."""

    def __init__(self, workgroups: int, processor: Processor) -> None:
        self.workgroups, self.threads, self.processor = workgroups, processor.threads, processor
        self.workgroup: Index = Register(self, "%workgroup", "i64") if workgroups > 1 else 0
        self.running_workgroups: Index = Register(self, "%running", "i64") if workgroups > 1 else 1
        """All of them, or one if the module runs on one thread."""
        self.inputs: list[str] = []
        self.sizes: set[int] = set()
        self.scratch_bytes = 0
        """Of one workgroup."""
        self.growing_scratch: list[tuple[int, int]] = []
        """What each needs besides: the number of a run-time size, and the bytes for each of it."""
        self.band: Band | None = None
        self.counter_words = 0
        self.dispatch_number = Register(self, "%dispatch_number", "i64")
        """From 1 up, among the dispatches that share the counters."""
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._in_prologue: dict[str, str] = {}
        """From an op's text to its name."""
        self._invariant = {"%running", *(f"%size{x}" for x in range(MAX_RUN_TIME_SIZES))}
        """The names of the whole numbers that follow from the sizes alone."""
        self._in_scope = ChainMap[str, str]()
        """The same for the ops without effects that the next line can use."""
        self._names = 0

    def input(self, name: str, element: ElementType) -> Pointer:
        if self.band and self.is_middle(name):
            return self.band.middles[name]
        name = self.band.prefix + name if self.band else name
        self.inputs += [name] * (name not in self.inputs)
        return Pointer(self, f"%{name}", element)

    def output(self, name: str, element: ElementType) -> Pointer:
        if self.band and self.is_middle(name):
            return self.band.middles[name]
        return Pointer(self, f"%{name}", element)

    @contextmanager
    def within(self, band: Band) -> Generator[None]:
        """For a generator that writes a stage of a chain."""
        self.band = band
        yield
        self.band = None

    def is_middle(self, name: str) -> bool:
        """Whether a buffer lies between two stages of a chain, and so in the cache."""
        return self.band is not None and name in self.band.middles

    def own_rows(self, rows: Index) -> tuple[Index, Index]:
        """The first and the end of those that a generator computes: all, or a band's."""
        return (self.band.first, self.band.end) if self.band else (0, rows)

    def scratch(self, elements: int, element: ElementType, times: Extent = 1) -> Pointer:
        """Memory of this workgroup's own. IREE's threads have too small a stack for it.

        What grows with a run-time size lies after the fixed memory of all workgroups.
        """
        elements *= times if isinstance(times, int) else 1
        length = -(-elements * width(element) // CACHE_LINE) * CACHE_LINE
        if isinstance(times, int):
            start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + length
            return Pointer(self, "%own_scratch", "i8").at(start).to(element)
        earlier = (Register(self, f"%size{x}", "i64") * each for x, each in self.growing_scratch)
        before = sum(earlier, Register(self, "%scratch_bytes", "i64")) * self.workgroups
        self.growing_scratch.append((times.argument, length))
        self.scratch_bytes = self.scratch_bytes or CACHE_LINE
        own = before + self.workgroup * self.extent(times) * length
        return Pointer(self, "%scratch", "i8").at(own).to(element)

    def scratch_of(self, workgroup: Index, own: Pointer) -> Pointer:
        """The same place in another workgroup's scratch."""
        if self.workgroups == 1:
            return own
        distance = (workgroup - self.workgroup) * Register(self, "%scratch_bytes", "i64")
        return own.to("i8").at(distance).to(own.element)

    def fence(self) -> None:
        """With an atomic access, it orders this workgroup's loads and stores against another's."""
        self._lines.append("llvm.fence acq_rel")

    def counters(self) -> Pointer:
        """A word for each thread, a cache line apart, which all workgroups share.

        Each holds 0, or what a dispatch with a lower `dispatch_number` left there.
        """
        assert self.counter_words < CACHE_LINE // 8
        self.counter_words += 1
        return Pointer(self, "%counters", "i64").at(self.counter_words - 1)

    def variable(self, initial: Register) -> Variable:
        one, name = self.index(1), self._name()
        self._prologue.append(
            f'{name} = "llvm.alloca"({one.name}) <{{elem_type = {initial.type}}}>'
            f" : (i64) -> {POINTER}"
        )
        variable = Variable(Pointer(self, name, initial.element), initial.lanes)
        variable.set(initial)
        return variable

    def extent(self, *extents: Extent) -> Index:
        """The product of some extents."""
        self.sizes.update(x.argument for x in extents if not isinstance(x, int))
        return size_product(
            [
                x if isinstance(x, int) else Register(self, f"%size{x.argument}", "i64")
                for x in extents
            ]
        )

    def constant(self, number: float, element: ElementType, lanes: int = 0) -> Register:
        literal = _literal(number, element)
        kind = type_text(element, lanes)
        text = f"arith.constant {f'dense<{literal}>' if lanes else literal} : {kind}"
        return Register(self, self._define_once(text), element, lanes)

    def constants(self, numbers: Sequence[float], element: ElementType) -> Register:
        """A vector with one in each lane."""
        literals = ", ".join(_literal(x, element) for x in numbers)
        text = f"arith.constant dense<[{literals}]> : {type_text(element, len(numbers))}"
        return Register(self, self._define_once(text), element, len(numbers))

    def index(self, number: Index) -> Register:
        return number if isinstance(number, Register) else self.constant(number, "i64")

    def least(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return min(a, b)
        return self.index(a).apply("arith.minsi", b)

    def most(self, a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return max(a, b)
        return self.index(a).apply("arith.maxsi", b)

    def divide(self, number: Register, by: Index) -> tuple[Register, Register]:
        """The quotient and the remainder, without a sign. An empty tensor's size divides as 1.

        A 64-bit division takes up to 90 cycles. LLVM turns one by a constant into a multiplication,
        and this does so for one by a run-time size, whose reciprocal the kernel computes once.
        """
        divisor = number.like(by) if isinstance(by, int) else by.apply("arith.maxui", 1)
        repeats = divisor.name in self._invariant and number.name not in self._invariant
        if isinstance(by, int) or number.lanes or not repeats:
            return number.apply("arith.divui", divisor), number.apply("arith.remui", divisor)
        reciprocal = self.index(-1).apply("arith.divui", divisor)
        name = self._name()
        self._lines.append(
            f"{name}_low, {name} = arith.mului_extended {number.name}, {reciprocal.name} : i64"
        )
        # The reciprocal is rounded down, so the product's high half is the quotient or one less.
        quotient = Register(self, name, "i64")
        rest = number - quotient * divisor
        is_short = rest.compare(">=", divisor)
        return is_short.select(quotient + 1, quotient), is_short.select(rest - divisor, rest)

    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        """A loop in the kernel. Python's body runs once, to write it; it must not `break`."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        counter = Register(self, self._name(), "i64")
        first, last, by = (self.index(x).name for x in (start, stop, step))
        with self._region(f"scf.for {counter.name} = {first} to {last} step {by} : i64"):
            yield counter

    @contextmanager
    def repeated(self) -> Generator[Variable]:
        """Code that runs once, and again for as long as it sets the variable to true."""
        again = self.variable(self.constant(0, "i1"))
        with self._region("scf.while : () -> ()"):
            yield again
            self._lines.append(f"scf.condition({again.get().name})")
        self._lines.append("do { scf.yield }")

    @contextmanager
    def when(self, condition: Register | None) -> Generator[None]:
        """Code that runs only if the condition holds, or is None."""
        with self._region(f"scf.if {condition.name}") if condition else nullcontext():
            yield

    def either(self, condition: Register | None) -> Iterator[bool]:
        """Code for both cases of a condition. Without a condition, for the false one alone."""
        if condition is not None:
            with self.when(condition):
                yield True
        with self._region("else") if condition else nullcontext():
            yield False

    def each_range(self, number: Index, starts: Sequence[int]) -> Iterator[int]:
        """Code for a number below the first start, and then for one from each start on.

        Only one of them runs, so they share their scratch memory and their counters.
        """
        before = most = self.scratch_bytes, self.counter_words
        for place in range(len(starts) + 1):
            tests = [
                self.index(number).compare(">=" if i < place else "<", start)
                for i, start in enumerate(starts)
            ]
            self.scratch_bytes, self.counter_words = before
            with self.when(reduce(Register.__and__, tests) if tests else None):
                yield place
            most = max(most[0], self.scratch_bytes), max(most[1], self.counter_words)
        self.scratch_bytes, self.counter_words = most

    def elementwise(
        self, op: str, operands: Sequence[Register], to: ElementType, predicate: int | None = None
    ) -> Register:
        """Scalars among the operands are broadcast to the lanes of the others."""
        lanes = max(x.lanes for x in operands)
        properties = "" if predicate is None else f"predicate = {predicate} : i64"
        return self.op(op, [x.broadcast(lanes) for x in operands], to, lanes, properties)

    def intrinsic(self, name: str, operands: Sequence[Register], like: Register) -> Register:
        """Calls one of LLVM's, which reach instructions that MLIR has no op for."""
        names, types = _listed(operands)
        text = f'llvm.call_intrinsic "llvm.{name}"({names}) : ({types}) -> {like.type}'
        return Register(self, self.define(text), like.element, like.lanes)

    def assembly(self, instruction: str, *operands: Pointer) -> None:
        """It may read or write any memory. `$0` is the register of its first operand."""
        names, types = _listed(operands)
        constraints = ",".join([*"r" * len(operands), "~{memory}"])
        self._lines.append(
            f'llvm.inline_asm has_side_effects "{instruction}", "{constraints}" {names}'
            f" : ({types}) -> ()"
        )

    def free_registers(self) -> None:
        """Makes LLVM keep nothing in a vector register here, on x86 and on Arm.

        It would otherwise hold an epilogue's constants in them, and spill a tile's sums instead.
        """
        names = ",".join(f"~{{{kind}{number}}}" for kind in ("xmm", "v") for number in range(32))
        self._lines.append(f'llvm.inline_asm has_side_effects "", "{names}" : () -> ()')

    def settle(self, sums: Iterable[Variable]) -> None:
        """On NEON, makes LLVM compute them by here, and keeps later loads from moving before that.

        It would otherwise load the operands of many steps early, and spill to make room for them.
        """
        if not self.processor.multiplies_by_lane:
            return
        for variable in sums:
            variable.set(variable.get().pinned())
        self.forget_memory()

    def forget_memory(self) -> None:
        """Makes LLVM load what was just stored, and not shuffle it out of registers."""
        self.assembly("")

    def op(
        self,
        name: str,
        operands: Sequence[Register | Pointer],
        element: ElementType,
        lanes: int,
        properties: str = "",
    ) -> Register:
        text = _generic(name, operands, properties, type_text(element, lanes))
        of_sizes = all(x.name in self._invariant and x.type in ("i64", "i1") for x in operands)
        is_pure = name.startswith(("arith.", "math.", "vector."))
        define = self.define_pure if is_pure else self.define
        define = self._define_once if of_sizes and name.startswith("arith.") else define
        return Register(self, define(text), element, lanes)

    def effect(self, name: str, operands: Sequence[Register | Pointer], properties: str) -> None:
        self._lines.append(_generic(name, operands, properties, "()"))

    def define(self, text: str) -> str:
        name = self._name()
        self._lines.append(f"{name} = {text}")
        return name

    def define_pure(self, text: str) -> str:
        """Reuses an equal op. The compiler would too, but only after many passes over both."""
        if text not in self._in_scope:
            self._in_scope[text] = self.define(text)
        return self._in_scope[text]

    @contextmanager
    def _region(self, header: str) -> Generator[None]:
        self._lines.append(f"{header} {{")
        self._in_scope = self._in_scope.new_child()
        yield
        self._in_scope = self._in_scope.parents
        self._lines.append("}")

    @property
    def text(self) -> str:
        return "\n".join([*self._prologue, *self._lines])

    def _define_once(self, text: str) -> str:
        """Before all loops and branches."""
        if text not in self._in_prologue:
            name = self._in_prologue[text] = self._name()
            self._prologue.append(f"{name} = {text}")
            self._invariant.add(name)
        return self._in_prologue[text]

    def _name(self) -> str:
        self._names += 1
        return f"%v{self._names}"


def digits(number: Index, sizes: Sequence[Index]) -> list[Index]:
    """The position in nested loops of these sizes, from the count of their iterations."""
    found: list[Index] = []
    for loop in reversed(range(len(sizes))):
        outermost = all(size == 1 for size in sizes[:loop])
        found.insert(0, 0 if sizes[loop] == 1 else number if outermost else number % sizes[loop])
        number = 0 if outermost else number // sizes[loop]
    return found


def flat(position: Sequence[Index], sizes: Sequence[Index]) -> Index:
    """The inverse of `digits`: an element's offset in a dense tensor."""
    offset: Index = 0
    for index, size in zip(position, sizes, strict=True):
        offset = index if offset == 0 else offset * size + index
    return offset


def size_product(sizes: Sequence[Index]) -> Index:
    product: Index = 1
    for size in sizes:
        product *= size
    return product


def ceil_div(number: Index, by: int) -> Index:
    return (number + (by - 1)) // by


def _listed(operands: Sequence[Register | Pointer]) -> tuple[str, str]:
    return ", ".join(x.name for x in operands), ", ".join(x.type for x in operands)


def _generic(
    name: str, operands: Sequence[Register | Pointer], properties: str, result: str
) -> str:
    """MLIR's generic form of an op, which changes less between releases than the custom ones."""
    names, types = _listed(operands)
    inherent = f" <{{{properties}}}>" if properties else ""
    return f'"{name}"({names}){inherent} : ({types}) -> {result}'


def _literal(number: float, element: ElementType) -> str:
    if element == "f32":
        return f"0x{struct.pack('>f', number).hex()}"
    if element == "f64":
        return f"0x{struct.pack('>d', number).hex()}"
    return f"{number:.17e}" if is_float(element) else str(int(number))
