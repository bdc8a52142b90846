"""Writes the code by which a caller and its helpers share kernels. See `runtime/team.py`.

the caller, for each kernel:             a helper, until it is stopped:
    offer all workgroups but the last        claim a workgroup, compute it, and count it
    wake a helper, if any sleeps             after a time with no offer: sleep, then wake two more
    compute the last workgroup
    claim and compute those that are left
    wait for those that helpers claimed

A thread waits only for work that another has begun. So a call ends however few of the helpers run.
"""

from collections.abc import Callable

from ...models.kernels.processor import Processor
from ...runtime.description import ENLIST
from ...runtime.team import Word
from ..kernels.code import Code
from ..kernels.registers import POINTER, Pointer, Register
from .builder import MlirBuilder
from .c_functions import NO_PIPELINE, address_of, c_function, call_through
from .entry_text import bound_pointer
from .hal_text import BUFFER, VIEW, as_byte, buffer_of, wait_for
from .mlir import quoted

TEAM = "@team"
"""The global with the address of the team's words, or 0 where IREE's device has the threads."""

_CLOCK_MONOTONIC = 1
# So many take about 10 µs. A thread then lets any other have its core.
_POLLS_A_YIELD = 256


def has_team(processor: Processor) -> bool:
    """Other processors keep IREE's workers, since this code has never run on one."""
    return processor.threads > 1 and processor.hardware.architecture == "x86_64"


def team_declarations(text: MlirBuilder, processor: Processor) -> str:
    """The global, the team's code, and the function that the runtime calls to start a team."""

    def function(name: str, write: Callable[[_Team], None], *more: str) -> str:
        write(team := _Team(processor))
        arguments = {"%team": POINTER} | dict.fromkeys(more, "i64")
        return c_function(name, arguments, [team.code.text])

    (publishing := _Team(processor)).publish()
    start = "%start = arith.constant 0 : index"
    entry = "\n".join([start, *bound_pointer("team"), publishing.code.text])
    return f"""
util.global private mutable {TEAM} = 0 : i64
stream.executable private @team_code {{
  stream.executable.export public @team_code workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func @team_code(%team_binding: !stream.binding) attributes {{{NO_PIPELINE}}} {{
{entry}
      return
    }}
{function("team_serve", _Team.serve)}
{function("team_share", _Team.share, "%body", "%arguments", "%workgroups")}
  }}
}}
{_enlisting(text)}"""


def _enlisting(text: MlirBuilder) -> str:
    view = text.new_name()
    with text.nested() as lines:
        buffer = buffer_of(text, view)
        at = text.index(f"arith.constant {8 * Word.ADDRESS} : index")
        address = text.index(f"hal.buffer.load<{buffer} : {BUFFER}>[{at}] : i64")
        text.line(f"util.global.store {address}, {TEAM} : i64")
        words = text.emit((1,), "i8", f"hal.tensor.import consume {as_byte(buffer)}")
        call = f"flow.dispatch @team_code::@team_code({words.name}) : ({words.type})"
        words = text.emit((1,), "i8", f"{call} -> {words.name}")
        alias = f"hal.tensor.alias {words.name} : {words.type} to {buffer} : {BUFFER}"
        wait_for(text, text.emit((1,), "i8", alias))
    header = f"util.func public @{quoted(ENLIST)}({view}: {VIEW}) attributes {{iree.abi.stub}} {{"
    return "\n".join([header, *lines, "util.return\n}"])


class _Team:
    """Writes one of the team's functions."""

    def __init__(self, processor: Processor) -> None:
        self.code = Code(1, processor)
        self._words = Pointer(self.code, "%team", "i64")

    def publish(self) -> None:
        for word in (Word.SERVE, Word.SHARE):
            function = self.code.define(address_of(f"team_{word.name.lower()}"))
            address = self.code.define(f"llvm.ptrtoint {function} : {POINTER} to i64")
            self._word(word).store(Register(self.code, address, "i64"))

    def share(self) -> None:
        code, finished = self.code, self._word(Word.FINISHED)
        for word in (Word.BODY, Word.ARGUMENTS, Word.WORKGROUPS):
            self._word(word).store(Register(code, f"%{word.name.lower()}", "i64"))
        code.assembly("stmxcsr ($0)", self._word(Word.FLOAT_MODE))
        offered = Register(code, "%workgroups", "i64") - 1
        awaited = code.variable(finished.load_atomically() + offered)
        code.fence()
        self._word(Word.UNCLAIMED).store_atomically(offered)
        self._wake_one()
        self._compute(offered)
        with code.repeated() as again:
            again.set(self._is_on_offer())
            with code.when(again.get()), code.when(_is_positive(left := self._claim())):
                self._compute(left - 1)
                awaited.set(awaited.get() - 1)
        with code.repeated() as again:
            is_done = self._polled(lambda: finished.load_atomically().compare("==", awaited.get()))
            again.set(is_done.compare("==", 0))
            with code.when(again.get()):
                self._call(Word.SCHED_YIELD)
        code.fence()

    def serve(self) -> None:
        code, never = self.code, self.code.index(0)
        idle_since = code.variable(never)
        with code.repeated() as again:
            for has_offer in code.either(self._polled(self._is_on_offer)):
                if has_offer:
                    self._help()
                    idle_since.set(never)
                    continue
                now = self._nanoseconds()
                idle_since.set(idle_since.get().compare("==", 0).select(now, idle_since.get()))
                spin = self._word(Word.SPIN_NS).load()
                for is_tired in code.either((now - idle_since.get()).compare(">=", spin)):
                    if is_tired:
                        self._sleep()
                        idle_since.set(never)
                    else:
                        self._call(Word.SCHED_YIELD)
            again.set(self._word(Word.STOP).load_atomically().compare("==", 0))

    def _help(self) -> None:
        """The offer stands until what was claimed of it is counted, so it is read after that."""
        code = self.code
        with code.when(_is_positive(left := self._claim())):
            code.fence()
            code.assembly("ldmxcsr ($0)", self._word(Word.FLOAT_MODE))
            self._compute(left - 1)
            code.fence()
            self._word(Word.FINISHED).add_atomically(1)

    def _sleep(self) -> None:
        """An offer made just now is missed, which costs only that kernel's speed."""
        self._word(Word.SLEEPERS).add_atomically(1)
        self._call(Word.SEM_WAIT, self._word(Word.SEMAPHORE))
        self._wake_one()
        self._wake_one()

    def _wake_one(self) -> None:
        sleepers = self._word(Word.SLEEPERS)
        count = sleepers.load_atomically()
        with (
            self.code.when(count.compare(">", 0)),
            self.code.when(sleepers.replace_atomically(count, count - 1)),
        ):
            self._call(Word.SEM_POST, self._word(Word.SEMAPHORE))

    def _is_on_offer(self) -> Register:
        return _is_positive(self._word(Word.UNCLAIMED).load_atomically())

    def _claim(self) -> Register:
        """One more than the workgroup that it got. Not positive if another thread was first."""
        return self._word(Word.UNCLAIMED).add_atomically(-1)

    def _compute(self, workgroup: Register) -> None:
        arguments, workgroups = (self._word(x).load() for x in (Word.ARGUMENTS, Word.WORKGROUPS))
        self._call(Word.BODY, arguments, workgroup, workgroups)

    def _polled(self, condition: Callable[[], Register]) -> Register:
        """Whether it came to hold within `_POLLS_A_YIELD` tries."""
        code = self.code
        polls, holds = code.variable(code.index(0)), code.variable(code.constant(0, "i1"))
        with code.repeated() as again:
            holds.set(condition())
            polls.set(polls.get() + 1)
            again.set(holds.get().compare("==", 0) & polls.get().compare("<", _POLLS_A_YIELD))
            with code.when(again.get()):
                code.assembly("pause")
        return holds.get()

    def _nanoseconds(self) -> Register:
        time = self.code.variable(self.code.constant(0, "i64", 2)).place
        self._call(Word.CLOCK_GETTIME, self.code.index(_CLOCK_MONOTONIC), time)
        return time.load() * 10**9 + time.at(1).load()

    def _call(self, function: Word, *arguments: Register | Pointer) -> None:
        operands = (self._word(function).load(), *arguments)
        self.code.define(call_through(*((x.name, x.type) for x in operands)))

    def _word(self, word: Word) -> Pointer:
        return self._words.at(int(word))


def _is_positive(number: Register) -> Register:
    return number.apply("arith.maxsi", 0).compare(">", 0)
