"""What all targets that IREE compiles for have in common."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, cast

from pydantic import ValidationError

from ...compiler.backend import Backend
from ...compiler.iree import compiler
from ...compiler.iree.recipes.steps import flag_name, normalized
from ...models.errors import BadInput
from ...models.named import signature_from_name
from ...models.signature import Signature
from ...models.tiles import VERSION, Tiles
from ...models.values import Json, first_problem
from ...models.work import DispatchWork, Outcome, Work
from ...system import host
from ...system.module_cache import ModuleCache
from ..measuring.dispatches import measure_schemes
from ..measuring.whole_models import measure_builds
from .target import Figure

# The options of ours that set what these flags would.
_OUR_FLAGS = {
    "iree-llvmcpu-target-cpu": "--device",
    "iree-llvmcpu-target-triple": "--device",
    "iree-hal-target-device": "--target",
    "iree-hal-target-backends": "--target",
    "iree-hal-local-target-device-backends": "--target",
    "compile-to": "--emit-configured",
    "compile-from": "a model as it is",
    "o": "-o",
}


class IreeTarget:
    source: Literal["measured", "simulated"] = "measured"
    unit: Literal["seconds", "cycles"] = "seconds"
    generates_kernels = False

    def __init__(self, backend: Backend) -> None:
        self.backend, self.platform, self.space = backend, backend.platform, backend.space
        self.batch_size = max(6, min(host.cores(), 16))
        for flag in backend.user_flags:
            if option := _OUR_FLAGS.get(flag_name(flag)):
                raise BadInput(f"tiletune sets {flag.partition('=')[0]} itself; use {option}")

    def signature_of(self, name: str) -> Signature | None:
        return signature_from_name(name)

    def require_timing(self) -> None:
        if self.platform.compiler != compiler.VERSION:
            message = f"IREE {compiler.VERSION} is installed, not {self.platform.compiler}"
            raise BadInput(message, "platform.compiler")
        if self.backend.machine().emulated:
            raise BadInput("an emulator can check results, but its times mean nothing", "target")

    def measure(self, work: Work, modules: ModuleCache) -> Iterator[Outcome]:
        if isinstance(work, DispatchWork):
            outcomes = measure_schemes(self.backend, work, modules)
        else:
            outcomes = measure_builds(self.backend, work, modules)
        emulated = self.backend.machine().emulated
        for outcome in outcomes:
            yield outcome.model_copy(update={"timing": None}) if emulated else outcome

    def dump_tiles(self, tiles: Tiles) -> Json:
        return tiles.to_json()

    def load_tiles(self, data: Any) -> Tiles:
        tiles = parse_tiles(data)
        for name, entry in tiles.dispatches.items():
            try:
                if entry.scheme is not None:
                    self.space.parse(entry.scheme)
            except ValidationError as error:
                raise BadInput(f"{name}: scheme.{first_problem(error)}") from None
        return tiles

    def import_command(self, model: Sequence[str]) -> list[str]:
        return ["tiletune", "compile", *model, "--import-tiles", "tiles.json", "-o", "model.vmfb"]

    def figures(self, signature: Signature, scheme: Any) -> list[Figure]:
        return []


def parse_tiles(data: Any) -> Tiles:
    if not isinstance(data, dict):
        raise BadInput("a tiles file is a JSON object")
    version = cast(Json, data).get("version", VERSION)
    if isinstance(version, int) and version > VERSION:
        raise BadInput(f"format version {version} is newer than {VERSION}; upgrade tiletune")
    try:
        tiles = Tiles.model_validate(data)
    except ValidationError as error:
        raise BadInput(first_problem(error)) from None
    return tiles.model_copy(update={"recipe": normalized(tiles.recipe)})


def needs_machine(wanted: str, present: str) -> BadInput:
    return BadInput(
        f"timing needs {wanted}, and this machine has {present}. Tune there, use --server with a "
        "worker that has one, or run `tiletune propose`, which times nothing",
        "device",
    )
