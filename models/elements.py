"""Element types, spelled as MLIR spells them."""

from typing import Literal, get_args

ElementType = Literal["i1", "i4", "i8", "i16", "i32", "i64", "index", "f16", "bf16", "f32", "f64"]
ELEMENT_TYPES: tuple[ElementType, ...] = get_args(ElementType)


def width(element: ElementType) -> int:
    """Bytes in memory. Two `i4` share one, so for them it is an upper bound."""
    return 8 if element == "index" else max(1, int(element.lstrip("bfi")) // 8)


def is_float(element: ElementType) -> bool:
    return not element.startswith("i")
