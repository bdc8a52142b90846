"""Functions in an executable that have an address, and calls through one. For x86-64 alone."""

from collections.abc import Mapping, Sequence

NO_PIPELINE = (
    "translation_info = #iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>"
)
"""The attribute that keeps IREE from tiling a function."""

_PASSED_IN = ("rax", "rdi", "rsi", "rdx", "rcx")
"""The address, and then the arguments, as the System V convention has them."""
_OVERWRITTEN = ("r8", "r9", "r10", "r11", *(f"xmm{x}" for x in range(32)), "flags", "memory")
# LLVM does not know of the call, so it steps over the red zone and aligns the stack itself.
_CALL = (
    "mov %rsp, %r11; sub $$128, %rsp; and $$-16, %rsp; push %r11; push %r11; call *%rax; pop %rsp"
)


def c_function(name: str, arguments: Mapping[str, str], lines: Sequence[str]) -> str:
    """Only a function of LLVM's has an address, and IREE lowers only the ops in one of MLIR's."""
    declared = ", ".join(f"{x}: {kind}" for x, kind in arguments.items())
    names, types, body = ", ".join(arguments), ", ".join(arguments.values()), "\n".join(lines)
    return f"""
func.func private @{name}_code({declared}) attributes {{no_inline, {NO_PIPELINE}}} {{
{body}
  return
}}
llvm.func internal @{name}({declared}) attributes {{sym_visibility = "private"}} {{
  func.call @{name}_code({names}) : ({types}) -> ()
  llvm.return
}}"""


def address_of(function: str) -> str:
    return f"llvm.mlir.addressof @{function} : !llvm.ptr"


def call_through(*operands: tuple[str, str]) -> str:
    """From the names and types of an address and its arguments. The op's result means nothing.

    It is assembly, because IREE refuses an executable with an indirect call.
    """
    passed = [f"{{{x}}}" for x in _PASSED_IN]
    constraints = [*(f"={x}" for x in passed), *passed[: len(operands)]]
    constraints += [f"~{{{x}}}" for x in _OVERWRITTEN]
    names, types = (", ".join(x) for x in zip(*operands, strict=True))
    return (
        f'llvm.inline_asm has_side_effects "{_CALL}", "{",".join(constraints)}" {names}'
        f" : ({types}) -> !llvm.struct<({', '.join(['i64'] * len(passed))})>"
    )
