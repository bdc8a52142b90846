"""The kernel that computes a routine."""

from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from ....models.kernels.families import Kernel
from ....models.kernels.program import Extent
from ...graph.elements import Array, is_unsigned, signless
from ...graph.layers import Routine
from ...graph.routines.compaction import Compaction
from ...graph.routines.cumulative import Cumulative
from ...graph.routines.recurrence import Recurrence
from ...graph.routines.scatter import Scatter
from ...graph.routines.suppression import Suppression
from ...graph.routines.top import Top
from ...graph.sizes import Size
from ...graph.values import Value

_KERNEL = TypeAdapter[Kernel](Kernel)


def routine_kernel(
    layer: Routine, extent: Callable[[Size], Extent], array: Callable[[Value], Array | None]
) -> tuple[Kernel, dict[str, Value], dict[str, Array]] | None:
    """The kernel, its operands by name, and the constants that its family packs.

    The kernel's results are the layer's. None means that no family takes its types or sizes.
    """
    names, sizes, fields = _described(layer)
    operands, arrays = dict(zip(names, layer.operands, strict=False)), dict[str, Array]()
    if isinstance(layer, Recurrence):
        if (weights := array(operands["weights"])) is not None:
            arrays["weights"] = weights
            del operands["weights"]
        fields["constant_weights"] = weights is not None
    try:
        kernel = _KERNEL.validate_python(fields | {name: extent(x) for name, x in sizes.items()})
    except ValidationError:
        return None
    return kernel, operands, arrays


def _described(layer: Routine) -> tuple[tuple[str, ...], dict[str, Size], dict[str, Any]]:
    """The names of its operands, and its kernel's extents and other fields."""
    source, shape = layer.operands[0], layer.result.shape
    typed = {"type": signless(source.type), "unsigned": is_unsigned(source.type)}
    match layer:
        case Scatter():
            return (
                ("data", "slots", "updates"),
                {"rows": shape[0], "columns": shape[1], "updates": layer.operands[1].count},
                {"family": "scatter", "reduction": layer.reduction, **typed},
            )
        case Cumulative():
            ways = {"exclusive": layer.exclusive, "reverse": layer.reverse}
            return (
                ("source",),
                {"outer": shape[0], "length": shape[1], "inner": shape[2]},
                {"family": "cumulative", "type": typed["type"], "reduction": layer.reduction}
                | ways,
            )
        case Compaction():
            return ("flags",), {"length": source.count, "count": shape[0]}, {"family": "compaction"}
        case Top():
            return (
                ("source",),
                {"rows": shape[0], "length": source.shape[1], "count": shape[1]},
                {"family": "top", "largest": layer.largest, **typed},
            )
        case Suppression():
            return (
                ("boxes", "scores", "overlap", "floor"),
                {
                    "batch": shape[0],
                    "classes": shape[1],
                    "boxes": source.shape[1],
                    "most": shape[2],
                },
                {"family": "suppression"},
            )
        case Recurrence():
            given = sorted(set(layer.roles) - {"projected", "weights"})
            return (
                layer.roles,
                {"steps": shape[0], "batch": shape[2]},
                {"family": "recurrence", "cell": layer.cell, "size": shape[3], "given": given},
            )
        case _:
            return (), {}, {}
