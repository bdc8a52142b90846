"""Recognises the operands of a product: floats, or bytes with a zero point and a scale."""

from dataclasses import dataclass, replace

from ....models.kernels.description import InputType
from .axes import Axis, Unsupported
from .terms import Term, Terms


@dataclass(frozen=True)
class Factor:
    """(stored - zero) * scale, and `fill` in place of `stored` outside an image."""

    stored: Term
    kind: InputType | None
    """None for bytes whose sign only their widening will tell."""
    zero: Term
    scale: Term
    fill: Term | None = None


def factor_of(term: Term, terms: Terms, reduced: set[Axis]) -> Factor:
    """The zero point and the scale must not change along the `reduced` axes."""
    if term.op == "read" and term.type in ("f32", "i8"):
        kind = "f32" if term.type == "f32" else None
        return Factor(term, kind, terms.number(0, "i32"), terms.number(1, "f32"))
    if not term.args:
        raise Unsupported
    first, *others = term.args
    if term.op == "arith.mulf" and not first.free_axes() & reduced:
        first, others = others[0], [first]
    inner = factor_of(first, terms, reduced)
    if term.op == "pad":
        return replace(inner, fill=_stored_fill(inner, others[0], terms))
    if inner.kind == "f32" or any(other.free_axes() & reduced for other in others):
        raise Unsupported
    if term.op in ("arith.extsi", "arith.sitofp"):
        return replace(inner, kind=inner.kind or "i8")
    if (
        term.op in ("arith.extui", "arith.uitofp")
        and inner.kind != "i8"
        and inner.zero.is_number(0)
    ):
        return replace(inner, kind="u8")
    if term.op == "arith.mulf" and term.type == "f32":
        return replace(inner, scale=terms.binary("mul", inner.scale, others[0]))
    if term.op in ("arith.subi", "arith.subf") and inner.kind and inner.scale.is_number(1):
        return replace(inner, zero=terms.binary("add", inner.zero, _whole(others[0], terms)))
    raise Unsupported


def _stored_fill(inner: Factor, fill: Term, terms: Terms) -> Term:
    if inner.fill is not None:
        raise Unsupported
    if fill.type == inner.stored.type:
        return fill
    if fill.is_number(0):
        return terms.make("arith.trunci", "i8", inner.zero)
    if fill.is_number(float("-inf")):
        return terms.number(0 if inner.kind == "u8" else -128, "i8")
    raise Unsupported


def _whole(zero: Term, terms: Terms) -> Term:
    """A zero point as an i32."""
    if zero.type == "i32":
        return zero
    if zero.type == "i64":
        return terms.make("arith.trunci", "i32", zero)
    if zero.op == "arith.sitofp" and zero.args[0].type == "i32":
        return zero.args[0]
    if zero.op in ("arith.sitofp", "arith.uitofp") and zero.args[0].type == "i8":
        return terms.make(f"arith.ext{zero.op[6]}i", "i32", zero.args[0])
    if zero.op == "number" and float(zero.detail).is_integer():
        return terms.number(int(zero.detail), "i32")
    raise Unsupported
