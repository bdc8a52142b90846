"""Spells a signature as a dispatch function.

Signatures come from the network. All that reaches the text is numbers, and names that are
checked against a fixed list here or against a pattern in `Signature`.
"""

from math import prod

from ...models.elements import ElementType, is_float
from ...models.errors import BadInput
from ...models.signature import Argument, Op, Operand, Signature, Step
from ...models.wire import excess
from .probe import Buffer, layout_text

KERNEL = "stand_in"

_SCALAR_OPS = {
    "arith": "addf addi andi bitcast ceildivsi cmpf cmpi divf divsi divui extf extsi extui"
    " floordivsi fptosi fptoui index_cast index_castui maximumf maxnumf maxsi maxui minimumf"
    " minnumf minsi minui mulf muli negf ori remf remsi remui select shli shrsi shrui sitofp subf"
    " subi truncf trunci uitofp xori",
    "math": "absf absi atan atan2 ceil copysign cos ctlz erf exp exp2 expm1 floor fma fpowi log"
    " log1p log2 powf round roundeven rsqrt sin sqrt tan tanh",
    "linalg": "index",
    "tensor": "extract",
    "tosa": "apply_scale",
}
SCALAR_OPS = {f"{dialect}.{op}" for dialect, ops in _SCALAR_OPS.items() for op in ops.split()}


def stand_in_refusal(signature: Signature) -> str | None:
    if signature.kernel:
        return excess(signature)
    unknown = sorted(set(signature.op_counts) - SCALAR_OPS)
    return (
        f"a stand-in cannot hold {unknown[0]}; upload the model" if unknown else excess(signature)
    )


def kernel_text(signature: Signature) -> tuple[str, list[Buffer]]:
    if refusal := stand_in_refusal(signature):
        raise BadInput(refusal, "signature")
    writer = _Writer()
    used = {x.origin for op in signature.ops for x in op.operands}
    for position, op in enumerate(signature.ops):
        writer.add(position, op, stored=position not in used)
    body = "\n".join(writer.lines).replace("$layout", layout_text(writer.buffers))
    return (
        f"func.func @{KERNEL}() {{\n%zero = arith.constant 0 : index\n{body}\nreturn\n}}",
        writer.buffers,
    )


def _shaped(shape: tuple[int, ...], element: ElementType) -> str:
    return "x".join([*map(str, shape), element])


def _tensor(operand: Operand) -> str:
    return f"tensor<{_shaped(operand.shape, operand.type)}>"


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.buffers: list[Buffer] = []
        self._constants = 0

    def add(self, position: int, op: Op, stored: bool) -> None:
        outputs = op.operands[len(op.inputs) :]
        if op.kind == "fill":
            # Equal fills would be merged into one.
            start = self._constant(op.result.type, position)
            text = f"linalg.fill ins({start} : {op.result.type}) {self._outs(outputs)}"
        elif op.packing:
            text = self._packing(op)
        elif op.kind == "generic":
            text = self._generic(op)
        else:
            maps = f"indexing_maps = {_maps(op)}" if "matmul" in op.kind else ""
            text = f"linalg.{op.kind} {maps} {self._ins(op.inputs)} {self._outs(outputs)}"
        arrow = "" if op.packing else f" -> ({', '.join(map(_tensor, outputs))})"
        self.lines.append(f"%op{position}:{len(outputs)} = {text}{arrow}")
        for number, output in enumerate(outputs if stored else ()):
            span, kind = self._span(output.shape, output.type, written=True, weights=False)
            self.lines.append(
                f"iree_codegen.store_to_buffer %op{position}#{number}, {span}"
                f" : {_tensor(output)} into {kind}"
            )

    def _generic(self, op: Op) -> str:
        ins, outs = self._ins(op.inputs), self._outs(op.operands[len(op.inputs) :])
        kinds = ", ".join(f'"{loop.kind}"' for loop in op.loops)
        arguments = ", ".join(f"%s{i}: {x.type}" for i, x in enumerate(op.operands))
        steps = [
            f"%s{len(op.operands) + i} = {self._step(op, step)}" for i, step in enumerate(op.body)
        ]
        yielded = ", ".join(self._argument(value, 1) for value in op.yields)
        types = ", ".join(op.type_of(value) for value in op.yields)
        body = "\n".join([f"^bb0({arguments}):", *steps, f"linalg.yield {yielded} : {types}"])
        header = f"indexing_maps = {_maps(op)}, iterator_types = [{kinds}]"
        return f"linalg.generic {{{header}}} {ins} {outs} {{\n{body}\n}}"

    def _step(self, op: Op, step: Step) -> str:
        values = [self._argument(x, self._harmless(step, i)) for i, x in enumerate(step.args)]
        types = [op.type_of(x) for x in step.args]
        properties = ""
        if step.args and all(isinstance(x, str) for x in step.args):
            # The real dispatch computes on a scalar that it loaded, or the step would have folded.
            values[0] = self._define(f"util.optimization_barrier {values[0]} : {types[0]}")
        if step.op == "tensor.extract":
            shape = step.detail or ()
            table = self._load(shape, step.type, weights=True)
            values, types = [table, *values], [f"tensor<{_shaped(shape, step.type)}>", *types]
        elif step.op == "tosa.apply_scale":
            properties = "<{rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>}>"
        elif step.detail:
            name = "dim" if step.op == "linalg.index" else "predicate"
            properties = f"<{{{name} = {step.detail[0]} : i64}}>"
        return (
            f'"{step.op}"({", ".join(values)}) {properties} : ({", ".join(types)}) -> {step.type}'
        )

    def _harmless(self, step: Step, position: int) -> float:
        """A constant that neither folds the step away nor makes all results alike."""
        self._constants += 1
        if step.op == "tensor.extract" or step.op in ("arith.cmpi", "arith.cmpf"):
            return 0
        if step.op in ("math.fpowi", "math.powf"):
            return 2
        if step.op == "tosa.apply_scale":
            return 2**30 + 1 if position == 1 else 40
        if step.op.startswith(("arith.max", "arith.min")):
            return -100 if "max" in step.op else 100
        if step.op.startswith("arith.sh"):
            return 3
        return 1.25 + self._constants / 64 if is_float(step.type) else 3 + 2 * (self._constants % 8)

    def _argument(self, argument: Argument, constant: float) -> str:
        return f"%s{argument}" if isinstance(argument, int) else self._constant(argument, constant)

    def _constant(self, element: ElementType, number: float) -> str:
        if element == "i1":
            return self._define("arith.constant true")
        literal = f"{number:f}" if is_float(element) else str(int(number))
        return self._define(f"arith.constant {literal} : {element}")

    def _packing(self, op: Op) -> str:
        assert op.packing is not None
        source, target, packing = op.operands[0], op.result, op.packing
        padded = op.kind == "pack" and prod(target.shape) > prod(source.shape)
        padding = (
            f"padding_value({self._constant(source.type, 0)} : {source.type})" if padded else ""
        )
        order = f"outer_dims_perm = {list(packing.permutation)}" if packing.permutation else ""
        return (
            f"linalg.{op.kind} {self._value(source)} {padding} {order}"
            f" inner_dims_pos = {list(packing.dimensions)} inner_tiles = {list(packing.tiles)}"
            f" into {self._value(target)} : {_tensor(source)} -> {_tensor(target)}"
        )

    def _ins(self, operands: tuple[Operand, ...]) -> str:
        return f"ins({self._list(operands)})" if operands else ""

    def _outs(self, operands: tuple[Operand, ...]) -> str:
        return f"outs({self._list(operands)})"

    def _list(self, operands: tuple[Operand, ...]) -> str:
        return f"{', '.join(map(self._value, operands))} : {', '.join(map(_tensor, operands))}"

    def _value(self, operand: Operand) -> str:
        if isinstance(operand.origin, int):
            return f"%op{operand.origin}#0"
        if operand.origin == "empty":
            return self._define(f"tensor.empty() : {_tensor(operand)}")
        return self._load(operand.shape, operand.type, weights=operand.origin == "constant")

    def _load(self, shape: tuple[int, ...], element: ElementType, weights: bool) -> str:
        span, kind = self._span(shape, element, written=False, weights=weights)
        tensor = f"tensor<{_shaped(shape, element)}>"
        return self._define(f"iree_codegen.load_from_buffer {span} : {kind} -> {tensor}")

    def _span(
        self, shape: tuple[int, ...], element: ElementType, written: bool, weights: bool
    ) -> tuple[str, str]:
        buffer = Buffer(prod(shape), element, written, weights)
        kind = f"memref<{_shaped(shape, element)}, #hal.descriptor_type<storage_buffer>>"
        span = self._define(
            f"hal.interface.binding.subspan layout($layout) binding({len(self.buffers)})"
            f" alignment(64) offset(%zero) flags({buffer.flags}) : {kind}"
        )
        self.buffers.append(buffer)
        return span, kind

    def _define(self, text: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        return name


def _maps(op: Op) -> str:
    loops = ", ".join(f"d{i}" for i in range(len(op.loops)))
    return f"[{', '.join(f'affine_map<({loops}) -> ({_results(x)})>' for x in op.operands)}]"


def _results(operand: Operand) -> str:
    return ", ".join(operand.map)
