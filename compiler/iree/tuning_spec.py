"""Writes schemes as a transform script for the stock compiler.

IREE's own tuning specs run before encodings become `mmt4d` and before a convolution gets its batch
loop back, and cannot reach fused ops. So this script runs right after IREE's own configuration
passes, which keep what it sets when they run again. It changes a function only if its name and all
its loop nests are still as they were, so a stale script leaves IREE's defaults.
"""

from collections.abc import Sequence

from .annotations import CONFIG, TRANSLATION, Annotations
from .mlir import Operation, quoted
from .program import Function
from .signatures import compute_ops

_OP, _VALUE, _PARAM = "!transform.any_op", "!transform.any_value", "!transform.any_param"
_SHAPING = ("indexing_maps", "iterator_types", "inner_dims_pos", "outer_dims_perm")


def spec_text(tiled: Sequence[tuple[Function, Annotations]]) -> str:
    """Each function holds its scheme already, and comes with the default that it had."""
    rules = "".join(_rule(i, function, default) for i, (function, default) in enumerate(tiled))
    # A rule ends at its first check that fails, and the next one has its turn.
    calls = "".join(
        f"\n      transform.include @tile_{i} failures(propagate) (%each) : ({_OP}) -> ()"
        for i in range(len(tiled))
    )
    return f"""module attributes {{transform.with_named_sequence}} {{{rules}
  transform.named_sequence @__transform_main(%module: {_OP} {{transform.readonly}}) {{
    transform.sequence %module : {_OP} failures(suppress) {{
    ^bb0(%each: {_OP}):{calls}
    }}
    transform.yield
  }}
}}
"""


def _rule(number: int, function: Function, default: Annotations) -> str:
    ops, wanted = compute_ops(function.op), function.annotations
    identity = f"sym_name = {quoted(function.name)}, {TRANSLATION} = {default.translation}"
    handles = ", ".join([_OP] * len(ops))
    lines = [
        *_find("function", f'ops{{["func.func"]}} attributes{{{identity}}}', "%module", 1),
        *_find("all", "interface{LinalgOp}", "%function", sum(bool(op.regions) for op in ops)),
        *_find("nests", f"ops{{{_names(ops)}}}", "%function", len(ops)),
        f"%op:{len(ops)} = transform.split_handle %nests : ({_OP}) -> ({handles})",
    ]
    for i, op in enumerate(ops):
        lines += _same_op(f"%op#{i}", f"op{i}", op)
    lines += _set("%function", "function", TRANSLATION, wanted.translation)
    for i, config in enumerate(wanted.configs):
        lines += _set(f"%op#{i}", f"op{i}", CONFIG, config) if config else []
    body = "\n    ".join(lines)
    return f"""
  transform.named_sequence @tile_{number}(%module: {_OP} {{transform.readonly}}) {{
    {body}
    transform.yield
  }}"""


def _same_op(handle: str, tag: str, op: Operation) -> list[str]:
    attributes = {name: str(op.attributes[name]) for name in _SHAPING if name in op.attributes}
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    lines = _find(f"{tag}_alike", f"ops{{{_names([op])}}} attributes{{{listed}}}", handle, 1)
    for i, operand in enumerate(op.operands):
        value = f"%{tag}_operand{i}"
        lines += [
            f"{value} = transform.get_operand {handle}[{i}] : ({_OP}) -> {_VALUE}",
            f"transform.iree.match.cast_compatible_type {value} = {operand.type} : {_VALUE}",
        ]
    return lines


def _find(tag: str, filters: str, within: str, count: int) -> list[str]:
    """Fails unless there are just so many."""
    kind = "!transform.param<i64>"
    return [
        f"%{tag} = transform.structured.match {filters} in {within} : ({_OP}) -> {_OP}",
        f"%{tag}_count = transform.num_associations %{tag} : ({_OP}) -> {kind}",
        f"%{tag}_wanted = transform.param.constant {count} : i64 -> {kind}",
        f"transform.match.param.cmpi eq %{tag}_count, %{tag}_wanted : {kind}",
    ]


def _set(handle: str, tag: str, name: str, value: str) -> list[str]:
    return [
        f"%{tag}_{name} = transform.param.constant {value} -> {_PARAM}",
        f'transform.annotate {handle} "{name}" = %{tag}_{name} : {_OP}, {_PARAM}',
    ]


def _names(ops: list[Operation]) -> str:
    return f"[{', '.join(sorted({quoted(op.name) for op in ops}))}]"
