"""The fixed list of recipe steps. A tiles file names them, and never holds their flags."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....models.errors import BadInput
from ..compiler import kernel_script_flag
from .convolutions import convolution, per_channel
from .rewriting import Rule

Recipe = tuple[str, ...]

_PIPELINE = "--iree-preprocessing-pass-pipeline"
_SCRIPT = "--iree-preprocessing-transform-spec-filename"

KERNELS, CHAINS = "kernels", "chains"
_NAMING = "named-convolutions"
_NAMING_SCRIPT = Path(__file__).with_name("named_convolutions.mlir")


@dataclass(frozen=True)
class RecipeStep:
    passes: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    flags: tuple[str, ...] = ()


# Kernels replace their layers first. Then the passes run in this order, and then the rules.
STEPS = {
    KERNELS: RecipeStep(),
    CHAINS: RecipeStep(),
    "channels-last": RecipeStep(
        passes=("iree-preprocessing-convert-conv-to-channels-last",),
        rules=(per_channel, convolution),
    ),
    "padding": RecipeStep(passes=("util.func(iree-preprocessing-pad-linalg-ops{pad-size=16})",)),
    _NAMING: RecipeStep(),
    "im2col": RecipeStep(flags=("--iree-global-opt-use-im2col-for-convs",)),
    "data-tiling": RecipeStep(flags=("--iree-opt-data-tiling",)),
}
SUPERSEDED = ("winograd", "packed-weights", "rational-erf", "lane-sums", "narrow-integers")
"""Stored tiles name these. Generated kernels do all that they did."""


def normalized(names: Sequence[str]) -> Recipe:
    wanted = {name.strip().lower() for name in names}
    if wanted.intersection(SUPERSEDED) and wanted <= {*STEPS, *SUPERSEDED}:
        return (KERNELS,)
    if unknown := sorted(wanted - set(STEPS)):
        raise BadInput(f"unknown recipe {unknown[0]!r}; choose from {', '.join(STEPS)}", "recipe")
    wanted.update([KERNELS] * (CHAINS in wanted))
    return tuple(name for name in STEPS if name in wanted)


def graph_steps(recipe: Recipe) -> Recipe:
    """Those that change tiletune's own graph. The others are IREE's."""
    return tuple(name for name in recipe if name in (KERNELS, CHAINS))


def rules_of(recipe: Recipe) -> list[Rule]:
    return [rule for name in recipe for rule in STEPS[name].rules]


def pass_flags(recipe: Recipe) -> list[str]:
    passes = [name for step in recipe for name in STEPS[step].passes]
    return [f"{_PIPELINE}=builtin.module({','.join(passes)})"] if passes else []


def kernel_script(recipe: Recipe) -> Path | None:
    """What runs on each dispatch, before IREE configures it."""
    return _NAMING_SCRIPT if _NAMING in recipe else None


def flags_of(recipe: Recipe, script: Path | None, kernel_copy: Path | None = None) -> list[str]:
    own = [*dict.fromkeys(flag for name in recipe for flag in STEPS[name].flags)]
    if for_kernels := kernel_copy or kernel_script(recipe):
        own.append(kernel_script_flag(for_kernels))
    return [*pass_flags(recipe), *([f"{_SCRIPT}={script}"] if script else []), *own]


def conflict(recipe: Recipe, user_flags: Sequence[str]) -> str | None:
    """A flag of the user's that the recipe would have to override."""
    ours = flags_of(recipe, Path("script") if rules_of(recipe) else None)
    names = {flag_name(flag) for flag in ours}
    return next((f for f in user_flags if flag_name(f) in names and f not in ours), None)


def flag_name(flag: str) -> str:
    return flag.partition("=")[0].lstrip("-")
