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


@dataclass(frozen=True)
class Executable:
    """A dispatch passes the inputs, then the sizes, and gets the outputs."""

    name: str
    text: str
    inputs: tuple[str, ...]
    sizes: tuple[int, ...]
    outputs: tuple[str, ...]
    scratch_bytes: int
    """If there are any, they are one more output, which nothing reads."""
    counter_bytes: int
    """If there are any, the dispatch's number and the buffer of `Counters` follow the sizes."""


def kernel_name(kernel: Kernel) -> str:
    signature = kernel_signature(kernel)
    return f"kernel {signature.summary} {signature.key[:8]}".replace(" ", "_")


@memoized(256)
def executable(kernel: Kernel, scheme: KernelScheme, processor: Processor) -> Executable:
    code = Code(scheme.workgroups, processor.threads)
    family_of(kernel).generate(code, kernel, scheme, processor)
    name, sizes = kernel_name(kernel), sorted(code.sizes)
    outputs = [f"result{number}" for number in range(len(kernel.results))]
    written = [*outputs, *[SCRATCH] * bool(code.scratch_bytes)]
    counters = [COUNTERS] * bool(code.counter_words)
    arguments = [
        *(f"%{x}_binding: !stream.binding" for x in code.inputs),
        *(f"%size{x}_index: index" for x in sizes),
        *["%dispatch_number_given: i32"] * len(counters),
        *(f"%{x}_binding: !stream.binding" for x in (*counters, *written)),
    ]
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
{_entry([*code.inputs, *counters, *written], sizes, code.scratch_bytes)}
{code.text}
      return
    }}
  }}
}}"""
    scratch_bytes = code.scratch_bytes * scheme.workgroups
    counter_bytes = processor.threads * CACHE_LINE * len(counters)
    return Executable(
        name, text, tuple(code.inputs), tuple(sizes), tuple(outputs), scratch_bytes, counter_bytes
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


def _entry(buffers: list[str], sizes: list[int], scratch_bytes: int) -> str:
    """Defines the names that `Code` uses: a pointer for each buffer, and i64 numbers."""
    lines = [
        "%start = arith.constant 0 : index",
        "%workgroup_index = stream.dispatch.workgroup.id[0] : index",
        "%running_index = stream.dispatch.workgroup.count[0] : index",
    ]
    for x in buffers:
        lines += [
            f"%{x}_span = stream.binding.subspan %{x}_binding[%start]"
            " : !stream.binding -> memref<1xi8>",
            f"%{x}_index = memref.extract_aligned_pointer_as_index %{x}_span"
            " : memref<1xi8> -> index",
            f"%{x}_given = arith.index_cast %{x}_index : index to i64",
            # LLVM must not know where it comes from, or it takes IREE's alignment for granted.
            f'%{x}_address = llvm.inline_asm "", "=r,0" %{x}_given : (i64) -> i64',
            f"%{x} = llvm.inttoptr %{x}_address : i64 to !llvm.ptr",
        ]
    for x in ("workgroup", "running", *(f"size{size}" for size in sizes)):
        lines.append(f"%{x} = arith.index_cast %{x}_index : index to i64")
    if COUNTERS in buffers:
        lines.append("%dispatch_number = arith.extui %dispatch_number_given : i32 to i64")
    if scratch_bytes:
        lines += [
            f"%scratch_bytes = arith.constant {scratch_bytes} : i64",
            "%before = arith.muli %workgroup, %scratch_bytes : i64",
            f"%own_scratch = llvm.getelementptr %{SCRATCH}[%before]"
            " : (!llvm.ptr, i64) -> !llvm.ptr, i8",
        ]
    return "\n".join(lines)
