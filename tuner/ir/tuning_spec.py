"""Writes schemes as a transform script for the stock compiler.

IREE's own tuning specs run before encodings become `mmt4d` and before a convolution gets its batch
loop back, and cannot reach fused ops. So this script runs right after IREE's own configuration
passes, which keep what it sets when they run again. It changes a function only if its name and all
its loop nests are still as they were, so a stale script leaves IREE's defaults.
"""

from collections.abc import Sequence
from pathlib import Path

from ...models.errors import BadInput
from .annotations import CONFIG, TRANSLATION, Annotations
from .backend import Backend
from .mlir import Operation, quoted
from .program import Function
from .signatures import compute_ops

_OP, _PARAM = "!transform.any_op", "!transform.any_param"
_SHAPING = ("indexing_maps", "iterator_types", "inner_dims_pos", "outer_dims_perm")


def spec_flag(backend: Backend, spec: Path) -> str:
    if any(character in str(spec) for character in "{}\"'"):
        raise BadInput(f"{spec}: IREE cannot be given a path with braces or quotes")
    interpreter = f"iree-preprocessing-transform-interpreter{{transform-spec-path={{{spec}}}}}"
    passes = f"builtin.module({backend.configuration_pipeline},{interpreter})"
    nested = f"builtin.module(hal.executable(hal.executable.variant({passes})))"
    return f"--iree-hal-preprocess-executables-with={nested}"


def spec_text(tiled: Sequence[tuple[Function, Annotations]]) -> str:
    """Each function holds its scheme already, and comes with the default that it had."""
    rules = "".join(_rule(i, function, default) for i, (function, default) in enumerate(tiled))
    pairs = ",\n      ".join(f"@match_{i} -> @apply_{i}" for i in range(len(tiled)))
    visit = f"%done = transform.foreach_match in %module\n      {pairs} : ({_OP}) -> {_OP}"
    return f"""module attributes {{transform.with_named_sequence}} {{{rules}
  transform.named_sequence @__transform_main(%module: {_OP}) {{
    {visit if tiled else ""}
    transform.yield
  }}
}}
"""


def _rule(number: int, function: Function, default: Annotations) -> str:
    ops, wanted = compute_ops(function.op), function.annotations
    nests = (
        f"%nests = transform.structured.match ops{{{_names(ops)}}} in %function : ({_OP}) -> {_OP}"
    )
    split = f"%op:{len(ops)} = transform.split_handle %nests : ({_OP}) -> ({', '.join([_OP] * len(ops))})"
    checks = [
        f'transform.match.operation_name %function ["func.func"] : {_OP}',
        *_has(
            "%function", "f", {"sym_name": quoted(function.name), TRANSLATION: default.translation}
        ),
        f"%all = transform.structured.match interface{{LinalgOp}} in %function : ({_OP}) -> {_OP}",
        *_counts("%all", "all", sum(bool(op.regions) for op in ops)),
        nests,
        *_counts("%nests", "nests", len(ops)),
        split,
    ]
    for i, op in enumerate(ops):
        checks += _same_op(f"%op#{i}", f"op{i}", op, default.configs[i])
    changes = [nests, split, *_set("%function", "f", TRANSLATION, wanted.translation)]
    for i, config in enumerate(wanted.configs):
        changes += _set(f"%op#{i}", f"op{i}", CONFIG, config) if config else []
    indent = "\n    "
    return f"""
  transform.named_sequence @match_{number}(%function: {_OP} {{transform.readonly}}) -> {_OP} {{
    {indent.join(checks)}
    transform.yield %function : {_OP}
  }}
  transform.named_sequence @apply_{number}(%function: {_OP} {{transform.readonly}}) {{
    {indent.join(changes)}
    transform.yield
  }}"""


def _same_op(handle: str, tag: str, op: Operation, default: str | None) -> list[str]:
    attributes = {name: str(op.attributes[name]) for name in _SHAPING if name in op.attributes}
    lines = [
        f'transform.match.operation_name {handle} ["{op.name}"] : {_OP}',
        *_has(handle, tag, attributes | ({CONFIG: default} if default else {})),
    ]
    for i, operand in enumerate(op.operands):
        value = f"%{tag}_operand{i}"
        lines += [
            f"{value} = transform.get_operand {handle}[{i}] : ({_OP}) -> !transform.any_value",
            f"transform.iree.match.cast_compatible_type {value} = {operand.type} : !transform.any_value",
        ]
    return lines


def _has(handle: str, tag: str, attributes: dict[str, str]) -> list[str]:
    listed = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    found = f"%{tag}_alike = transform.structured.match attributes{{{listed}}} in {handle} : ({_OP}) -> {_OP}"
    return [found, *_counts(f"%{tag}_alike", f"{tag}_alike", 1)] if attributes else []


def _counts(handle: str, tag: str, count: int) -> list[str]:
    kind = "!transform.param<i64>"
    return [
        f"%{tag}_count = transform.num_associations {handle} : ({_OP}) -> {kind}",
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
