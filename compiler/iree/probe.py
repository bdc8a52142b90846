"""Probes: modules that run one dispatch alone, on buffers that the caller passes."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, cast

from ...models.elements import ElementType, width
from ...models.signature import Signature
from .mlir import Operation, block_of, children, ir, made_by, parse, quoted, save, walk
from .program import Function, Program
from .signatures import SUBSPAN, holds_weights

CHECK_FUNCTION = "once"
TIME_FUNCTION = "repeatedly"
# Short kernels are launched many times a call, so that the call's own cost does not hide them.
_ITERATIONS_A_CALL = 8_000_000
_MOST_REPEATS = 16
_READ_ONLY = 1


@dataclass(frozen=True)
class Buffer:
    elements: int
    type: ElementType
    written: bool
    weights: bool

    @property
    def bytes(self) -> int:
        return self.elements * width(self.type)

    @property
    def flags(self) -> str:
        return "Indirect" if self.written else "ReadOnly" if self.weights else '"ReadOnly|Indirect"'


def repeats(signature: Signature) -> int:
    # An iteration without a multiply-add waits for memory, and takes about ten times as long.
    work = signature.iterations * (1 if signature.is_contraction else 10)
    return max(1, min(_MOST_REPEATS, _ITERATIONS_A_CALL // work))


def buffers_of(function: Operation) -> list[Buffer]:
    return [_buffer(span) for span in walk(function, SUBSPAN)]


def extract(program: Program, function: Function, path: Path) -> None:
    """Writes the probe of a real dispatch, with the very kernel and defaults of the model."""
    assert function.signature is not None
    save(around(program.module, function, repeats(function.signature)), path)


def around(donor: Operation, function: Function, times: int) -> Operation:
    text = probe_text(donor, function.name, buffers_of(function.op), times, "")
    probe = parse(text, function.op.context)
    target = block_of(next(walk(probe, "builtin.module")))
    for op in children(function.op.parent):
        target.append(op.clone(False))
    layout = next(walk(probe, "hal.executable.export")).attributes["layout"]
    with probe.context, ir.Location.unknown():
        kernel = next(walk(probe, "func.func"))
        _fix_push_constants(kernel, function.call_sites[0])
        _separate_bindings(kernel, layout)
    return probe


def layout_text(buffers: list[Buffer]) -> str:
    bindings = ", ".join(f"#hal.pipeline.binding<storage_buffer, {b.flags}>" for b in buffers)
    return f"#hal.pipeline.layout<bindings = [{bindings}], flags = Indirect>"


def probe_text(donor: Operation, name: str, buffers: list[Buffer], times: int, kernel: str) -> str:
    """A probe around the text of a kernel, for the device that `donor` was compiled for."""
    device = next(op for op in walk(donor, "util.global") if _type_of(op) == "!hal.device")
    variant = next(walk(donor, "hal.executable.variant"))
    export = f"@probe::@variant::@{quoted(name)}"
    return f"""
module attributes {{stream.affinity.default = #hal.device.affinity<@device>}} {{
  util.global private @device = {device.attributes["initial_value"]}
  hal.executable private @probe {{
    hal.executable.variant public @variant target({variant.attributes["target"]}) {{
      hal.executable.export public @{quoted(name)} ordinal(0) layout({layout_text(buffers)})
          count(%device: !hal.device) -> (index, index, index) {{
        %x, %y, %z = iree_tensor_ext.dispatch.workgroup_count_from_slice()
        hal.return %x, %y, %z : index, index, index
      }}
      builtin.module {{ {kernel} }}
    }}
  }}
  {_host_function(CHECK_FUNCTION, export, buffers, 1)}
  {_host_function(TIME_FUNCTION, export, buffers, times)}
}}"""


def _type_of(variable: Operation) -> str:
    return str(variable.attributes["type"])


def _host_function(name: str, export: str, buffers: list[Buffer], times: int) -> str:
    """Takes every buffer as bytes, and returns those that the kernel wrote."""
    resource = [f"!stream.resource<external>{{%size{i}}}" for i in range(len(buffers))]
    tensor = [f"tensor<{buffer.bytes}xi8>" for buffer in buffers]
    written = [i for i, buffer in enumerate(buffers) if buffer.written]
    every = range(len(buffers))
    on = "on(#hal.device.affinity<@device>)"
    lines = ["%zero = arith.constant 0 : index"]
    for i in every:
        lines += [
            f"%size{i} = arith.constant {buffers[i].bytes} : index",
            f"%in{i} = stream.tensor.import {on} %arg{i} : !hal.buffer_view"
            f" -> {tensor[i]} in {resource[i]}",
        ]
    captures = ", ".join(f"%in{i} as %at{i}: {resource[i]}" for i in every)
    ranges = ", ".join(
        f"{'rw' if i in written else 'ro'} %at{i}[%zero for %size{i}] : {resource[i]}"
        for i in every
    )
    lines.append(f"%done = stream.cmd.execute {on} with({captures}) {{")
    lines += [f"stream.cmd.dispatch {export} {{ {ranges} }}"] * times
    lines.append("} => !stream.timepoint")
    for i in written:
        lines += [
            f"%ready{i} = stream.timepoint.await %done => %in{i} : {resource[i]}",
            f"%out{i} = stream.tensor.export {on} %ready{i} : {tensor[i]} in {resource[i]}"
            " -> !hal.buffer_view",
        ]
    results = ", ".join("!hal.buffer_view" for _ in written)
    lines.append(f"util.return {', '.join(f'%out{i}' for i in written)} : {results}")
    arguments = ", ".join(f"%arg{i}: !hal.buffer_view" for i in every)
    body = "\n".join(lines)
    return f"util.func public @{name}({arguments}) -> ({results}) {{\n{body}\n}}"


def _buffer(span: Operation) -> Buffer:
    kind = span.result.type
    if isinstance(kind, ir.MemRefType):
        strides, offset = kind.get_strides_and_offset()
        steps = zip(kind.shape, strides, strict=True)
        elements = max(offset, 0) + 1 + sum((size - 1) * stride for size, stride in steps)
    else:
        # `!iree_tensor_ext.dispatch.tensor<access:tensor<…>>` has no bindings.
        kind = ir.Type.parse(str(kind).partition(":")[2].removesuffix(">"), span.context)
        elements = prod(kind.shape)
    flags = (
        span.attributes["descriptor_flags"].value if "descriptor_flags" in span.attributes else 0
    )
    element = cast(ElementType, str(kind.element_type))
    return Buffer(elements, element, written=not flags & _READ_ONLY, weights=holds_weights(span))


def _constant(before: Operation, kind: Any, number: int) -> Any:
    attributes = {"value": ir.IntegerAttr.get(kind, number)}
    at = ir.InsertionPoint(before)
    return ir.Operation.create("arith.constant", [kind], attributes=attributes, ip=at).result


def _fix_push_constants(kernel: Operation, call: Operation) -> None:
    """Gives the kernel the scalars of its first call in the model."""
    first = int(call.attributes["operandSegmentSizes"][0])
    for load in list(walk(kernel, "hal.interface.constant.load")):
        passed = made_by(call.operands[first + load.attributes["ordinal"].value], "arith.constant")
        number = passed.attributes["value"].value if passed else 0
        load.result.replace_all_uses_with(_constant(load, load.result.type, number))
        load.erase()


def _separate_bindings(kernel: Operation, layout: Any) -> None:
    """A model packs many tensors into one binding; a probe gives each its own."""
    for binding, span in enumerate(list(walk(kernel, SUBSPAN))):
        span.attributes["layout"] = layout
        span.attributes["binding"] = ir.IntegerAttr.get(ir.IndexType.get(), binding)
        if len(span.operands):
            span.operands[0] = _constant(span, ir.IndexType.get(), 0)
