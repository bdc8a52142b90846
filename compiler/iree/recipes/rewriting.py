"""Turns rewrite rules into a transform script that the stock compiler runs as preprocessing.

A rule fires only on ops with the exact attributes and types that it was written for,
so a script that is older than its model changes no result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..builder import MlirBuilder, MlirValue
from ..mlir import IrValue, Operation, block_of, children, ir, maker, parse, walk


@dataclass(frozen=True)
class MatchedOp:
    """An op as a rule sees it. The rule writes its replacement through `build`."""

    op: Operation
    operands: tuple[MlirValue, ...]
    build: MlirBuilder


Rule = Callable[[MatchedOp], MlirValue | None]

_ANY = "!transform.any_op"
_VALUES = "!transform.any_value"


def script(model: Operation, rules: Sequence[Rule]) -> str | None:
    """None where no rule applies. The first rule that takes an op gets it."""
    found: dict[str, tuple[MatchedOp, MlirValue]] = {}
    for op in walk(model):
        if applied := _apply(op, rules):
            match, _ = applied
            found.setdefault(_identity(match), applied)
    if not found:
        return None
    parts = [_rule_text(i, match, result) for i, (match, result) in enumerate(found.values())]
    module = parse(_script_text(parts), model.context)
    patterns = walk(module, "transform.iree.match.cast_compatible_dag_from_root")
    for pattern, (match, _) in zip(list(patterns), found.values(), strict=True):
        _fill_pattern(pattern, match)
    return module.get_asm()


def comes_from_constants(value: IrValue, depth: int = 8) -> bool:
    op = maker(value)
    if op is None or depth == 0 or op.name.startswith("hal."):
        return False
    if op.name == "util.global.load":
        return "is_immutable" in op.attributes
    return all(comes_from_constants(operand, depth - 1) for operand in op.operands)


def _apply(op: Operation, rules: Sequence[Rule]) -> tuple[MatchedOp, MlirValue] | None:
    if not op.name.startswith(("linalg.", "math.")) or len(op.results) != 1:
        return None
    operands = tuple(filter(None, (_operand(i, value.type) for i, value in enumerate(op.operands))))
    if len(operands) != len(op.operands):
        return None
    for rule in rules:
        match = MatchedOp(op, operands, MlirBuilder())
        if result := rule(match):
            return match, result
    return None


def _operand(position: int, kind: Any) -> MlirValue | None:
    if not isinstance(kind, ir.ShapedType):
        return MlirValue(f"%a{position}", (), str(kind), scalar=True)
    if not kind.has_static_shape:
        return None
    return MlirValue(f"%a{position}", tuple(kind.shape), str(kind.element_type))


def _identity(match: MatchedOp) -> str:
    """Equal for ops that one pattern matches."""
    ops = [match.op, *walk(match.op)]
    attributes = [str(op.attributes[i].attr) for op in ops for i in range(len(op.attributes))]
    types = [str(value.type) for op in ops for value in op.operands]
    return repr(([op.name for op in ops], attributes, types))


def _rule_text(number: int, match: MatchedOp, result: MlirValue) -> str:
    arguments = ", ".join(f"{x.name}: {x.type}" for x in match.operands)
    pattern_arguments = ", ".join(f"%i{n}: {x.type}" for n, x in enumerate(match.op.operands))
    body = "\n".join(match.build.lines)
    return f"""
util.func private @tiletune_{number}({arguments}) -> {result.type} {{
  {body}
  util.return {result.name} : {result.type}
}}
transform.named_sequence @match_{number}(%op: {_ANY} {{transform.readonly}}) -> {_ANY} {{
  %ins, %outs = transform.iree.match.cast_compatible_dag_from_root %op {{
  ^bb0({pattern_arguments}):
    %placeholder = arith.constant 0 : i32
  }} : ({_ANY}) -> ({_VALUES}, {_VALUES})
  transform.yield %op : {_ANY}
}}
transform.named_sequence @replace_{number}(%op: {_ANY} {{transform.readonly}}) {{
  %module = transform.util.get_nearest_symbol_table %op : ({_ANY}) -> {_ANY}
  %with = transform.util.import_symbol @tiletune_{number} into %module if undefined
    : ({_ANY}) -> {_ANY}
  %ins = transform.get_operand %op[all] : ({_ANY}) -> {_VALUES}
  %outs = transform.get_result %op[all] : ({_ANY}) -> {_VALUES}
  transform.util.cast_and_call inline_call %with(%ins) -> %outs before %op
    : ({_ANY}, {_VALUES}, {_VALUES}, {_ANY}) -> ()
  transform.yield
}}"""


def _script_text(rules: list[str]) -> str:
    pairs = ", ".join(f"@match_{number} -> @replace_{number}" for number in range(len(rules)))
    return f"""
module attributes {{transform.with_named_sequence}} {{
  {"".join(rules)}
  transform.named_sequence @__transform_main(%module: {_ANY}) {{
    %functions = transform.structured.match ops{{["util.func"]}} in %module : ({_ANY}) -> {_ANY}
    %done = transform.foreach_match in %functions {pairs} : ({_ANY}) -> {_ANY}
    transform.apply_dce to %done : {_ANY}
    transform.yield
  }}
}}"""


def _fill_pattern(pattern: Operation, match: MatchedOp) -> None:
    """Puts a copy of the matched op where the placeholder stands."""
    placeholder = children(pattern)[0]
    copy = match.op.clone(ir.InsertionPoint(placeholder))
    for position, argument in enumerate(block_of(pattern).arguments):
        copy.operands[position] = argument
    placeholder.erase()
