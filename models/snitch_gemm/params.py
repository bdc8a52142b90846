"""The params.json from which snitch_cluster builds the kernel."""

from ..values import Json
from .tiling import GemmTiling


def params(tiling: GemmTiling) -> Json:
    """The kernel takes tile counts, and finds a tile's size by dividing a padded size by them."""
    sizes: Json = {}
    for loop, letter in enumerate("mnk"):
        sizes[f"{letter}_tiles"] = tiling.trips[loop]
        sizes[letter] = tiling.trips[loop] * tiling.tile[loop]
        sizes[f"{letter}_unpadded"] = tiling.shape[loop]
    return {
        **sizes,
        "setup_ssr": 1,
        "parallelize_m": 1,
        "parallelize_k": 0,
        "load_a": 1,
        "load_b": 1,
        "load_c": 1,
        "double_buffer": 1,
        "partition_banks": 0,
        "transa": False,
        "transb": False,
        "alpha": 1,
        "beta": 0,
        "gemm_fp": "gemm_fp64_opt_myrtle",
    }
