"""From a kernel and a scheme to an executable that the stock compiler takes as it is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...models.kernels.families import Kernel
from ...models.kernels.processor import CACHE_LINE, Processor
from ...models.kernels.scheme import KernelScheme
from ...models.signature import kernel_signature
from ...models.values import memoized
from ..kernels.code import Code
from ..kernels.families import family_of
from ..kernels.family import Arrays
from .builder import MlirBuilder, MlirValue
from .counters import Counters
from .mlir import quoted
from .program import KERNEL_ATTRIBUTE, SCHEME_ATTRIBUTE

SCRATCH, COUNTERS = "scratch", "counters"
NO_PLACE = 0
TABLE_WORD = 8
"""The bytes of each number in a workspace's table."""


@dataclass(frozen=True)
class Executable:
    """A dispatch passes the inputs, then the sizes, and gets the outputs.

    One `by_table` is passed all `buffers`, then a place in the workspace's table for each of those
    and of the sizes, the dispatch's number if it counts, and the workspace. A buffer with
    `NO_PLACE` is the one passed. Any other lies in the workspace, at the offset in the table.
    """

    name: str
    text: str
    inputs: tuple[str, ...]
    sizes: tuple[int, ...]
    outputs: tuple[str, ...]
    scratch_bytes: int
    """If there are any, they are one more output, which nothing reads."""
    counter_bytes: int
    """If there are any, the dispatch's number and the buffer of `Counters` follow the sizes."""
    counter_words: int

    @property
    def buffers(self) -> tuple[str, ...]:
        return (*self.inputs, *self.outputs, *[SCRATCH] * bool(self.scratch_bytes))


def kernel_name(kernel: Kernel) -> str:
    signature = kernel_signature(kernel)
    return f"kernel {signature.summary} {signature.key[:8]}".replace(" ", "_")


@memoized(256)
def executable(
    kernel: Kernel, scheme: KernelScheme, processor: Processor, by_table: bool = False
) -> Executable:
    code = Code(scheme.workgroups, processor)
    family_of(kernel).generate(code, kernel, scheme, processor)
    name, sizes = kernel_name(kernel), sorted(code.sizes)
    outputs = [f"result{number}" for number in range(len(kernel.results))]
    written = [*outputs, *[SCRATCH] * bool(code.scratch_bytes)]
    counters = [COUNTERS] * bool(code.counter_words)
    arguments, entry = (_by_table if by_table else _bound)(code.inputs, sizes, counters, written)
    attributes = (
        f"{KERNEL_ATTRIBUTE} = {quoted(kernel.model_dump_json())}, "
        f"{SCHEME_ATTRIBUTE} = {quoted(scheme.model_dump_json())}, "
        "translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>"
    )
    text = f"""
stream.executable private @{name} {{
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
{_workgroup_count(scheme.workgroups)}
  }}
  builtin.module {{
    func.func @{name}({", ".join(arguments)}) attributes {{{attributes}}} {{
{_entry(entry, bool(counters), code.scratch_bytes)}
{code.text}
      return
    }}
  }}
}}"""
    scratch_bytes = code.scratch_bytes * scheme.workgroups
    counter_bytes = processor.threads * CACHE_LINE * len(counters)
    return Executable(
        name,
        text,
        tuple(code.inputs),
        tuple(sizes),
        tuple(outputs),
        scratch_bytes,
        counter_bytes,
        code.counter_words,
    )


def dispatch(
    build: MlirBuilder,
    built: Executable,
    inputs: Sequence[MlirValue],
    sizes: Sequence[str],
    results: Sequence[MlirValue],
    in_place: bool = False,
    counters: Counters | None = None,
) -> list[MlirValue]:
    """Calls the executable. `results` give the types; in place, they are also written to.

    Without the `counters` of the body that it lies in, a dispatch that needs some zeroes its own.
    """
    counters = counters or Counters()
    counting = counters.take(build, built.counter_bytes) if built.counter_bytes else ()
    updated = counting[1:]
    scratch = [MlirValue("", (built.scratch_bytes,), "i8")] * bool(built.scratch_bytes)
    numbers = (MlirValue.number(size, "index") for size in sizes)
    operands = [*inputs, *numbers, *counting, *(results if in_place else ())]
    names, types = ", ".join(x.name for x in operands), ", ".join(x.sized_type for x in operands)
    outputs = [
        *(x.name for x in updated),
        *(x.sized_type.replace(x.type, x.name) if in_place else x.sized_type for x in results),
        *(x.type for x in scratch),
    ]
    text = (
        f"flow.dispatch @{built.name}::@{built.name}({names}) : ({types}) -> ({', '.join(outputs)})"
    )
    written = build.emit_several([*updated, *results, *scratch], text)
    if updated:
        counters.hand_on(written.pop(0))
    return written[: len(results)]


def packed(arrays: Arrays, kernel: Kernel, scheme: KernelScheme, processor: Processor) -> Arrays:
    """A kernel's constants, with the weights laid out as its code reads them."""
    laid_out = family_of(kernel).pack(arrays, kernel, scheme, processor)
    return arrays | {name: np.ascontiguousarray(x) for name, x in laid_out.items()}


def _workgroup_count(workgroups: int) -> str:
    """A module that runs on one thread starts one workgroup, and so pays nothing for the rest."""
    if workgroups == 1:
        return """
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index"""
    return f"""
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %all = arith.constant {workgroups} : index
    %device = hal.devices.get %zero : !hal.device
    %known, %threads = hal.device.query<%device : !hal.device>
        key("hal.dispatch" :: "concurrency") : i1, i64 = 0 : i64
    %one_thread = arith.constant 1 : i64
    %is_alone = arith.cmpi eq, %threads, %one_thread : i64
    %count = arith.select %is_alone, %one, %all : index
    stream.return %count, %one, %one : index, index, index"""


def _bound(
    inputs: list[str], sizes: list[int], counters: list[str], written: list[str]
) -> tuple[list[str], list[str]]:
    """The arguments of a kernel that is given each buffer and size, and the lines to read them."""
    arguments = [
        *(f"%{x}_binding: !stream.binding" for x in inputs),
        *(f"%size{x}_index: index" for x in sizes),
        *["%dispatch_number_given: i32"] * len(counters),
        *(f"%{x}_binding: !stream.binding" for x in (*counters, *written)),
    ]
    lines = [f"%size{x} = arith.index_cast %size{x}_index : index to i64" for x in sizes]
    for x in (*inputs, *counters, *written):
        lines += [*_address(x), *_pointer(x, f"%{x}_given")]
    return arguments, lines


def _by_table(
    inputs: list[str], sizes: list[int], counters: list[str], written: list[str]
) -> tuple[list[str], list[str]]:
    """The same for one that looks them up in a workspace, whose second line has the counters."""
    buffers, numbers = [*inputs, *written], [f"size{x}" for x in sizes]
    arguments = [
        *(f"%{x}_binding: !stream.binding" for x in buffers),
        *(f"%{x}_place: i32" for x in (*buffers, *numbers)),
        *["%dispatch_number_given: i32"] * len(counters),
        "%workspace_binding: !stream.binding",
    ]

    def looked_up(name: str, result: str) -> list[str]:
        return [
            f"%{name}_word = llvm.getelementptr %workspace[%{name}_place]"
            " : (!llvm.ptr, i32) -> !llvm.ptr, i64",
            f"{result} = llvm.load %{name}_word : !llvm.ptr -> i64",
        ]

    lines = [*_address("workspace"), *_pointer("workspace", "%workspace_given")]
    lines += [
        f"%{x} = llvm.getelementptr %workspace[{CACHE_LINE}] : (!llvm.ptr) -> !llvm.ptr, i8"
        for x in counters
    ]
    lines += [f"%no_place = arith.constant {NO_PLACE} : i32"]
    lines += [line for x in numbers for line in looked_up(x, f"%{x}")]
    for x in buffers:
        lines += [
            *_address(x),
            *looked_up(x, f"%{x}_offset"),
            f"%{x}_within = arith.addi %workspace_address, %{x}_offset : i64",
            f"%{x}_is_given = arith.cmpi eq, %{x}_place, %no_place : i32",
            f"%{x}_chosen = arith.select %{x}_is_given, %{x}_given, %{x}_within : i64",
            *_pointer(x, f"%{x}_chosen"),
        ]
    return arguments, lines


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


def _entry(reading: list[str], counts: bool, scratch_bytes: int) -> str:
    """Defines the names that `Code` uses: a pointer for each buffer, and i64 numbers."""
    lines = [
        "%start = arith.constant 0 : index",
        "%workgroup_index = stream.dispatch.workgroup.id[0] : index",
        "%running_index = stream.dispatch.workgroup.count[0] : index",
        *(f"%{x} = arith.index_cast %{x}_index : index to i64" for x in ("workgroup", "running")),
        *reading,
    ]
    if counts:
        lines.append("%dispatch_number = arith.extui %dispatch_number_given : i32 to i64")
    if scratch_bytes:
        lines += [
            f"%scratch_bytes = arith.constant {scratch_bytes} : i64",
            "%before = arith.muli %workgroup, %scratch_bytes : i64",
            f"%own_scratch = llvm.getelementptr %{SCRATCH}[%before]"
            " : (!llvm.ptr, i64) -> !llvm.ptr, i8",
        ]
    return "\n".join(lines)
