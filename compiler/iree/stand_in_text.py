"""Spells a signature as a dispatch function.

Signatures come from the network. All that reaches the text is numbers, and names that are
checked against a fixed list here or against a pattern in `Signature`.
"""

from math import prod

from ...models.elements import ElementType, is_float
from ...models.errors import BadInput
from ...models.signature import Argument, Op, Operand, Signature, Step
from ...models.wire import excess
from . import linalg
from .builder import MlirBuilder, MlirValue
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
    body = "\n".join(writer.build.lines).replace("$layout", layout_text(writer.buffers))
    return (
        f"func.func @{KERNEL}() {{\n%zero = arith.constant 0 : index\n{body}\nreturn\n}}",
        writer.buffers,
    )


class _Writer:
    def __init__(self) -> None:
        self.build = MlirBuilder()
        self.buffers: list[Buffer] = []
        self._results: list[MlirValue] = []
        self._constants = 0

    def add(self, position: int, op: Op, stored: bool) -> None:
        text = self._packing(op) if op.packing else self._structured(position, op)
        outputs = op.operands[len(op.inputs) :]
        results = self.build.emit_several([MlirValue("", x.shape, x.type) for x in outputs], text)
        self._results.append(results[0])
        for output, result in zip(outputs, results, strict=True) if stored else ():
            span, kind = self._span(output.shape, output.type, written=True, weights=False)
            self.build.lines.append(
                f"iree_codegen.store_to_buffer {result.name}, {span} : {result.type} into {kind}"
            )

    def _structured(self, position: int, op: Op) -> str:
        if op.kind == "fill":
            inputs = [self._constant(op.result.type, position)]  # Equal fills would be merged.
        else:
            inputs = [self._value(x) for x in op.inputs]
        outputs = [self._value(x) for x in op.operands[len(op.inputs) :]]
        loops = [f"d{i}" for i in range(len(op.loops))]
        maps = linalg.indexing_maps(loops, [x.map for x in op.operands])
        if op.kind != "generic":
            return linalg.named(f"linalg.{op.kind}", inputs, outputs, maps * ("matmul" in op.kind))
        arguments = [MlirValue.number(f"%s{i}", x.type) for i, x in enumerate(op.operands)]
        steps = [f"%s{i} = {self._step(op, x)}" for i, x in enumerate(op.body, len(arguments))]
        yielded = [self._argument(op, value, 1) for value in op.yields]
        body = linalg.block(arguments, "\n".join(steps), yielded)
        return linalg.generic(maps, [loop.kind for loop in op.loops], inputs, outputs, body)

    def _step(self, op: Op, step: Step) -> str:
        values = [self._argument(op, x, self._harmless(step, i)) for i, x in enumerate(step.args)]
        properties = ""
        if step.args and all(isinstance(x, str) for x in step.args):
            # The real dispatch computes on a scalar that it loaded, or the step would have folded.
            barrier = f"util.optimization_barrier {values[0].name} : {values[0].type}"
            values[0] = self.build.number(values[0].element, barrier)
        if step.op == "tensor.extract":
            values.insert(0, self._load(step.detail or (), step.type, weights=True))
        elif step.op == "tosa.apply_scale":
            properties = "<{rounding_mode = #tosa.rounding_mode<SINGLE_ROUND>}>"
        elif step.detail:
            name = "dim" if step.op == "linalg.index" else "predicate"
            properties = f"<{{{name} = {step.detail[0]} : i64}}>"
        names, types = ", ".join(x.name for x in values), ", ".join(x.type for x in values)
        return f'"{step.op}"({names}) {properties} : ({types}) -> {step.type}'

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

    def _argument(self, op: Op, argument: Argument, constant: float) -> MlirValue:
        if isinstance(argument, int):
            return MlirValue.number(f"%s{argument}", op.type_of(argument))
        return self._constant(argument, constant)

    def _constant(self, element: ElementType, number: float) -> MlirValue:
        literal = f"{number:f}" if is_float(element) else str(int(number))
        typed = "true" if element == "i1" else f"{literal} : {element}"
        return self.build.number(element, f"arith.constant {typed}")

    def _packing(self, op: Op) -> str:
        assert op.packing is not None
        source, target, packing = op.operands[0], op.result, op.packing
        padded = op.kind == "pack" and prod(target.shape) > prod(source.shape)
        padding = self._constant(source.type, 0) if padded else None
        tiles = dict(zip(packing.dimensions, packing.tiles, strict=False))
        tensors = self._value(source), self._value(target)
        return linalg.packing(f"linalg.{op.kind}", *tensors, tiles, packing.permutation, padding)

    def _value(self, operand: Operand) -> MlirValue:
        if isinstance(operand.origin, int):
            return MlirValue(self._results[operand.origin].name, operand.shape, operand.type)
        if operand.origin == "empty":
            return self.build.empty(operand.shape, operand.type)
        return self._load(operand.shape, operand.type, weights=operand.origin == "constant")

    def _load(self, shape: tuple[int, ...], element: ElementType, weights: bool) -> MlirValue:
        span, kind = self._span(shape, element, written=False, weights=weights)
        text = f"iree_codegen.load_from_buffer {span} : {kind} -> $type"
        return self.build.emit(shape, element, text)

    def _span(
        self, shape: tuple[int, ...], element: ElementType, written: bool, weights: bool
    ) -> tuple[str, str]:
        buffer = Buffer(prod(shape), element, written, weights)
        sizes = "x".join([*map(str, shape), element])
        kind = f"memref<{sizes}, #hal.descriptor_type<storage_buffer>>"
        text = (
            f"hal.interface.binding.subspan layout($layout) binding({len(self.buffers)})"
            f" alignment(64) offset(%zero) flags({buffer.flags}) : {kind}"
        )
        self.buffers.append(buffer)
        return self.build.emit(shape, element, text).name, kind
