"""Reads models, searches for their tiles, and applies them. A run starts in `tuning/run.py`.

Modules that have moved since the first release still import under their old names.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_REWRITES = ("convolutions", "erf", "integers", "rewriting", "sums", "weights", "winograd")
MOVED = {
    "advisor": "advice.advisor",
    "applying": "tiles.applying",
    "archive": "upkeep.archive",
    "checking": "tuning.checking",
    "children": "system.children",
    "compiling": "tiles.compiling",
    "files": "system.files",
    "host": "system.host",
    "ir.backend": "building.backend",
    "ir.builds": "building.builds",
    "ir.kernel_text": "ir.stand_in_text",
    "ir.stand_in": "building.stand_in",
    "jobs.final_check": "tuning.final_check",
    "jobs.recipe_race": "tuning.recipe_race",
    "jobs.remote_searching": "tuning.remote_searching",
    "jobs.searching": "tuning.searching",
    "jobs.tunings": "tuning.run",
    "jobs.whole_model": "tuning.whole_model",
    "measuring.contest": "measuring.comparison",
    "measuring.referee": "measuring.comparing",
    "measuring.stopwatch": "measuring.timing_process",
    "modules": "system.module_cache",
    "proposing": "tiles.proposing",
    "recipes": "variants",
    "recipes.builder": "ir.builder",
    "recipes.catalog": "variants.recipes",
    "recipes.choice": "variants.recipe_choice",
    **{f"recipes.{name}": f"variants.{name}" for name in _REWRITES},
    "revalidation": "upkeep.revalidation",
    "runner": "search.runner",
    "settings": "system.settings",
    "targets.apple_m1.chips": "targets.cpu.apple_chips",
    "turns": "system.machine_lock",
}


class _MovedModules:
    """An import hook under which an old name gives the very module that the new name gives."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        moved = name.startswith(f"{__name__}.") and name.removeprefix(f"{__name__}.") in MOVED
        return ModuleSpec(name, self) if moved else None  # pyright: ignore[reportArgumentType]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new_name = MOVED[module.__name__.removeprefix(f"{__name__}.")]
        sys.modules[module.__name__] = importlib.import_module(f"{__name__}.{new_name}")


sys.meta_path.insert(0, _MovedModules())  # pyright: ignore[reportArgumentType]
