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
from . import entry_text
from .builder import MlirBuilder, MlirValue
from .c_functions import NO_PIPELINE
from .counters import Counters
from .entry_text import SCRATCH
from .mlir import quoted
from .program import KERNEL_ATTRIBUTE, SCHEME_ATTRIBUTE
from .team_text import has_team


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
    growing_scratch: tuple[tuple[int, int], ...]
    """What they grow by: the number of a run-time size, and the bytes for each of it."""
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
    attributes = (
        f"{KERNEL_ATTRIBUTE} = {quoted(kernel.model_dump_json())}",
        f"{SCHEME_ATTRIBUTE} = {quoted(scheme.model_dump_json())}",
    )
    return executable_of(code, kernel_name(kernel), len(kernel.results), attributes, by_table)


def executable_of(
    code: Code, name: str, results: int, attributes: Sequence[str] = (), by_table: bool = False
) -> Executable:
    processor, sizes = code.processor, sorted(code.sizes)
    outputs = [f"result{number}" for number in range(results)]
    written = [*outputs, *[SCRATCH] * bool(code.scratch_bytes)]
    entry = (entry_text.by_table if by_table else entry_text.bound)(code, written)
    body, beside = entry_text.body_lines(code), ""
    if by_table and code.workgroups > 1 and has_team(processor):
        body, beside = entry_text.offered_to_team(code, written, f"{name}_body")
    lines = "\n".join([*entry.lines, *body])
    listed = ", ".join([*attributes, NO_PIPELINE])
    text = f"""
stream.executable private @{name} {{
  stream.executable.export public @{name} workgroups() -> (index, index, index) {{
{_workgroup_count(code.workgroups)}
  }}
  builtin.module {{
    func.func @{name}({", ".join(entry.arguments)}) attributes {{{listed}}} {{
{lines}
      return
    }}
{beside}
  }}
}}"""
    scratch_bytes = code.scratch_bytes * code.workgroups
    counter_bytes = processor.threads * CACHE_LINE * bool(code.counter_words)
    return Executable(
        name,
        text,
        tuple(code.inputs),
        tuple(sizes),
        tuple(outputs),
        scratch_bytes,
        tuple((number, each * code.workgroups) for number, each in code.growing_scratch),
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
    scratch = [_scratch(build, built, sizes)] if built.scratch_bytes else []
    numbers = (MlirValue.number(size, "index") for size in sizes)
    operands = [*inputs, *numbers, *counting, *(results if in_place else ())]
    names, types = ", ".join(x.name for x in operands), ", ".join(x.sized_type for x in operands)
    outputs = [
        *(x.name for x in updated),
        *(x.sized_type.replace(x.type, x.name) if in_place else x.sized_type for x in results),
        *(x.sized_type for x in scratch),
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


def _scratch(build: MlirBuilder, built: Executable, sizes: Sequence[str]) -> MlirValue:
    if not built.growing_scratch:
        return MlirValue("", (built.scratch_bytes,), "i8")
    total = build.index(f"arith.constant {built.scratch_bytes} : index")
    for number, each in built.growing_scratch:
        size, factor = (
            sizes[built.sizes.index(number)],
            build.index(f"arith.constant {each} : index"),
        )
        more = build.index(f"arith.muli {size}, {factor} : index")
        total = build.index(f"arith.addi {total}, {more} : index")
    return MlirValue("", (-1,), "i8", dims=(total,))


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
