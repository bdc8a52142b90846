"""Writes a scalar, the formula for one element, as MLIR's arithmetic."""

import struct
from collections.abc import Callable

from ..graph.elements import is_floating, limits, signless
from ..graph.values import Scalar
from .builder import MlirBuilder


def write_scalar(
    text: MlirBuilder, scalar: Scalar, leaf: Callable[[Scalar, Callable[[Scalar], str]], str]
) -> str:
    """`leaf` writes a read, a loop's position or a size, and is given a way to write its parts."""
    names: dict[Scalar, str] = {}

    def name_of(part: Scalar) -> str:
        if part not in names:
            if part.op == "number":
                names[part] = text.index(f"arith.constant {_literal(part)}")
            elif "." not in part.op:
                names[part] = leaf(part, name_of)
            else:
                args = ", ".join(map(name_of, part.args))
                types = ", ".join(signless(arg.type) for arg in part.args)
                test = "" if part.detail is None else f" <{{predicate = {part.detail} : i64}}>"
                names[part] = text.index(
                    f'"{part.op}"({args}){test} : ({types}) -> {signless(part.type)}'
                )
        return names[part]

    return name_of(scalar)


def _literal(number: Scalar) -> str:
    kind, value = signless(number.type), number.detail
    if kind == "i1":
        return "true" if value else "false"
    if not is_floating(kind):
        low, high = limits(kind)
        return f"{value + 2 * int(low) if value > high else value} : {kind}"
    packed = struct.pack({"f16": ">e", "f64": ">d"}.get(kind, ">f"), value)
    return f"0x{(packed[:2] if kind == 'bf16' else packed).hex()} : {kind}"
