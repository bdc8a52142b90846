"""The signatures of dispatch names that spell out their operation."""

import re

from pydantic import ValidationError

from .elements import ElementType, is_float
from .errors import BadInput
from .signature import Loop, Op, Operand, Signature, Step
from .values import first_problem

_NAME = re.compile(
    r"(?:^|_)(?P<batch>batch_)?matmul(?P<transposed>_transpose_b)?"
    r"_(?P<sizes>\d{1,10}(?:x\d{1,10}){2,3})_(?P<type>f16|f32|f64|i32|i8xi8xi32)$",
    re.IGNORECASE,
)


def signature_from_name(name: str) -> Signature | None:
    """Reads `…_matmul_128x384x512_f32` and its `batch_` and `_transpose_b` forms, else None."""
    found = _NAME.search(name.strip())
    if found is None:
        return None
    sizes = [int(size) for size in found["sizes"].lower().split("x")]
    if len(sizes) != 3 + bool(found["batch"]):
        return None
    types: dict[str, tuple[ElementType, ElementType]] = {
        "f16": ("f16", "f16"),
        "f32": ("f32", "f32"),
        "f64": ("f64", "f64"),
        "i32": ("i32", "i32"),
        "i8xi8xi32": ("i8", "i32"),
    }
    try:
        return matmul_signature(sizes, *types[found["type"].lower()], bool(found["transposed"]))
    except ValidationError as error:
        raise BadInput(f"{name}: {first_problem(error)}", "dispatch") from None


def matmul_signature(
    sizes: list[int], element: ElementType, result: ElementType, transposed: bool
) -> Signature:
    *batch, m, n, k = range(len(sizes))

    def operand(loops: list[int], kind: ElementType) -> Operand:
        shape = tuple(sizes[loop] for loop in loops)
        return Operand(shape=shape, type=kind, map=tuple(f"d{loop}" for loop in loops))

    output = operand([*batch, m, n], result)
    widen = [Step(op="arith.extsi", type=result, args=(i,)) for i in (0, 1) if element != result]
    suffix, product = "f" if is_float(result) else "i", 3 + len(widen)
    fill = Op(
        kind="fill",
        loops=tuple(Loop(size=size) for size in sizes[:-1]),
        operands=(
            Operand(shape=(), type=result, map=(), origin="constant"),
            output.model_copy(update={"origin": "empty", "output": True}),
        ),
        yields=(0,),
    )
    return Signature(
        kind="batch_matmul" if batch else "matmul",
        loops=(*fill.loops, Loop(size=sizes[k], kind="reduction")),
        operands=(
            operand([*batch, m, k], element),
            operand([*batch, n, k] if transposed else [*batch, k, n], element),
            output.model_copy(update={"origin": 0, "output": True}),
        ),
        body=(
            *widen,
            Step(op=f"arith.mul{suffix}", type=result, args=(3, 4) if widen else (0, 1)),
            Step(op=f"arith.add{suffix}", type=result, args=(2, product)),
        ),
        yields=(product + 1,),
        before=(fill,),
    )
