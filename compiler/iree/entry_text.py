"""The start of a kernel's function, which defines the names that `Code` uses.

Those are a pointer for each buffer, and i64 numbers.
"""

from dataclasses import dataclass

from ...models.kernels.processor import CACHE_LINE
from ...runtime.team import Word
from ..kernels.code import Code
from ..kernels.registers import POINTER
from .c_functions import address_of, c_function, call_through

SCRATCH, COUNTERS = "scratch", "counters"
NO_PLACE, TEAM_PLACE = 0, 1
TABLE_WORD = 8
"""The bytes of each number in a workspace's table."""


@dataclass(frozen=True)
class Entry:
    """The function's arguments, and the lines that read them."""

    arguments: list[str]
    lines: list[str]


def bound(code: Code, written: list[str]) -> Entry:
    """Of a kernel that is given each buffer and size."""
    sizes, counters = sorted(code.sizes), _counters(code)
    arguments = [
        *(f"%{x}_binding: !stream.binding" for x in code.inputs),
        *(f"%size{x}_index: index" for x in sizes),
        *["%dispatch_number_given: i32"] * len(counters),
        *(f"%{x}_binding: !stream.binding" for x in (*counters, *written)),
    ]
    lines = [f"%size{x} = arith.index_cast %size{x}_index : index to i64" for x in sizes]
    lines += [line for x in (*code.inputs, *counters, *written) for line in bound_pointer(x)]
    return Entry(arguments, [*_numbers(code), *lines])


def by_table(code: Code, written: list[str]) -> Entry:
    """Of one that looks them up in a workspace, whose second line has the counters."""
    buffers, numbers = [*code.inputs, *written], [f"size{x}" for x in sorted(code.sizes)]
    arguments = [
        *(f"%{x}_binding: !stream.binding" for x in buffers),
        *(f"%{x}_place: i32" for x in (*buffers, *numbers)),
        *["%dispatch_number_given: i32"] * len(_counters(code)),
        "%workspace_binding: !stream.binding",
    ]
    lines = [*_numbers(code), *bound_pointer("workspace")]
    lines += [
        f"%{x} = llvm.getelementptr %workspace[{CACHE_LINE}] : (!llvm.ptr) -> !llvm.ptr, i8"
        for x in _counters(code)
    ]
    lines += [f"%no_place = arith.constant {NO_PLACE} : i32"]
    lines += [line for x in numbers for line in _loaded(x, "workspace", f"%{x}_place")]
    for x in buffers:
        lines += [
            *_address(x),
            *_loaded(f"{x}_offset", "workspace", f"%{x}_place"),
            f"%{x}_within = arith.addi %workspace_address, %{x}_offset : i64",
            f"%{x}_is_given = arith.cmpi eq, %{x}_place, %no_place : i32",
            f"%{x}_chosen = arith.select %{x}_is_given, %{x}_given, %{x}_within : i64",
            *_pointer(x, f"%{x}_chosen"),
        ]
    return Entry(arguments, lines)


def body_lines(code: Code) -> list[str]:
    """What follows an entry's lines."""
    scratch = [
        f"%scratch_bytes = arith.constant {code.scratch_bytes} : i64",
        "%before = arith.muli %workgroup, %scratch_bytes : i64",
        f"%own_scratch = llvm.getelementptr %{SCRATCH}[%before]"
        " : (!llvm.ptr, i64) -> !llvm.ptr, i8",
    ]
    return [*scratch * bool(code.scratch_bytes), code.text]


def offered_to_team(code: Code, written: list[str], name: str) -> tuple[list[str], str]:
    """In place of `body_lines`: lines that have the workspace's team, if any, run the body.

    The second result is that body, as a function of this name, which any thread can call.
    """
    kinds = dict.fromkeys((*code.inputs, *written, *_counters(code)), POINTER)
    kinds |= {f"size{x}": "i64" for x in sorted(code.sizes)}
    kinds |= {"dispatch_number": "i64"} if code.counter_words else {}
    lines = [
        f"%count = arith.constant {len(kinds)} : i64",
        "%arguments = llvm.alloca %count x i64 : (i64) -> !llvm.ptr",
    ]
    reading = list[str]()
    for place, (x, kind) in enumerate(kinds.items()):
        lines.append(_word(f"{x}_passed", "arguments", place))
        lines.append(f"llvm.store %{x}, %{x}_passed_word : {kind}, !llvm.ptr")
        reading += _loaded(x, "arguments", place, kind)
    arguments = {"%arguments": POINTER, "%workgroup": "i64", "%running": "i64"}
    body = ("%body", POINTER)
    offer = [("%team", POINTER), body, ("%arguments", POINTER), ("%workgroups", "i64")]
    lines += [
        f"%body = {address_of(name)}",
        *_loaded("team", "workspace", TEAM_PLACE, POINTER),
        "%no_team = llvm.mlir.zero : !llvm.ptr",
        '%is_alone = llvm.icmp "eq" %team, %no_team : !llvm.ptr',
        "scf.if %is_alone {",
        f"%ran = {call_through(body, *arguments.items())}",
        "} else {",
        *_loaded("share", "team", int(Word.SHARE)),
        f"%workgroups = arith.constant {code.workgroups} : i64",
        f"%shared = {call_through(('%share', 'i64'), *offer)}",
        "}",
    ]
    return lines, c_function(name, arguments, [*reading, *body_lines(code)])


def bound_pointer(x: str) -> list[str]:
    return [*_address(x), *_pointer(x, f"%{x}_given")]


def _counters(code: Code) -> list[str]:
    return [COUNTERS] * bool(code.counter_words)


def _numbers(code: Code) -> list[str]:
    number = "%dispatch_number = arith.extui %dispatch_number_given : i32 to i64"
    return [
        "%start = arith.constant 0 : index",
        "%workgroup_index = stream.dispatch.workgroup.id[0] : index",
        "%running_index = stream.dispatch.workgroup.count[0] : index",
        *(f"%{x} = arith.index_cast %{x}_index : index to i64" for x in ("workgroup", "running")),
        *[number] * bool(code.counter_words),
    ]


def _word(x: str, words: str, place: int | str) -> str:
    """A place that is no number names an i32."""
    types = "!llvm.ptr" if isinstance(place, int) else "!llvm.ptr, i32"
    return f"%{x}_word = llvm.getelementptr %{words}[{place}] : ({types}) -> !llvm.ptr, i64"


def _loaded(x: str, words: str, place: int | str, kind: str = "i64") -> list[str]:
    return [_word(x, words, place), f"%{x} = llvm.load %{x}_word : !llvm.ptr -> {kind}"]


def _address(x: str) -> list[str]:
    return [
        f"%{x}_span = stream.binding.subspan %{x}_binding[%start]"
        " : !stream.binding -> memref<1xi8>",
        f"%{x}_index = memref.extract_aligned_pointer_as_index %{x}_span : memref<1xi8> -> index",
        f"%{x}_given = arith.index_cast %{x}_index : index to i64",
    ]


def _pointer(x: str, address: str) -> list[str]:
    """LLVM must not know where it comes from, or it takes IREE's alignment for granted."""
    return [
        f'%{x}_address = llvm.inline_asm "", "=r,0" {address} : (i64) -> i64',
        f"%{x} = llvm.inttoptr %{x}_address : i64 to !llvm.ptr",
    ]
