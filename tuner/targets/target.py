"""The interface between the tuner and a family of hardware."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from ...compiler.backend import Backend
from ...models.platform import PartialPlatform, Platform
from ...models.scheme import Scheme
from ...models.signature import Signature
from ...models.space import Space
from ...models.tiles import Tiles
from ...models.values import Json, Record
from ...models.work import Outcome, Work
from ...system.module_cache import ModuleCache


class LocalOptions(Record):
    """Choices of whoever runs this process. They never cross the network."""

    flags: tuple[str, ...] = ()
    quidditch: Path | None = None
    """The checkout of a toolchain to measure with, for a target that has one."""
    emulate: bool = False
    fixed: dict[str, Json] = {}
    """By name, the schemes of the dispatches that a worker must build beside the one it times."""


@dataclass(frozen=True)
class Figure:
    """Something that a target can show about one scheme: named bars on named lanes."""

    title: str
    unit: str
    bars: list[tuple[str, str, float, float]]
    """Lane, label, start and length."""
    source: str | None = None


class Target(Protocol):
    """One family of hardware: its schemes, its tiles file, and how to time a scheme on it.

    The registry calls `complete` to get a platform, and builds the target from that. It is never
    built from the host, so that a laptop can compile for a server. A search then calls
    `require_timing` once, and `measure` for each batch.
    """

    generates_kernels: bool

    def __init__(self, platform: Platform, options: LocalOptions) -> None: ...

    @staticmethod
    def complete(asked: PartialPlatform) -> Platform:
        """Fills in what was left out, from this machine where nothing else tells."""
        ...

    @property
    def platform(self) -> Platform: ...

    @property
    def space(self) -> Space[Any]: ...

    @property
    def source(self) -> Literal["measured", "simulated"]: ...

    @property
    def unit(self) -> Literal["seconds", "cycles"]:
        """What `measure` counts. Cycles repeat exactly, so finalists need no second timing."""
        ...

    @property
    def batch_size(self) -> int: ...

    @property
    def backend(self) -> Backend:
        """What reads and compiles models. Raises BadInput if IREE does not serve the target."""
        ...

    def signature_of(self, name: str) -> Signature | None:
        """The signature that a dispatch name spells out in full, if it does."""
        ...

    def require_timing(self) -> None:
        """Raises BadInput, saying what is needed, unless `measure` gives times here."""
        ...

    def measure(self, work: Work, modules: ModuleCache) -> Iterator[Outcome]:
        """One outcome for each candidate, as it ends. A failure is an outcome too."""
        ...

    def dump_tiles(self, tiles: Tiles) -> Json: ...

    def load_tiles(self, data: Any) -> Tiles:
        """Reads what `dump_tiles` writes. Raises BadInput, naming the entry that is wrong."""
        ...

    def scheme_for(self, signature: Signature, tiles: tuple[int, ...], choices: Json) -> Json:
        """The scheme that `--tiles` and further fields of the tiles file stand for."""
        ...

    def import_command(self, model: Sequence[str]) -> list[str]:
        """The command, or the flags, that make a build use tiles.json."""
        ...

    def figures(self, signature: Signature, scheme: Any) -> list[Figure]: ...


@runtime_checkable
class HasHazards(Protocol):
    """A target whose compiler accepts some schemes that it may then compile wrongly."""

    def hazard(self, signature: Signature, scheme: Any) -> str | None: ...


def hazard_of(target: Target, signature: Signature, scheme: Scheme) -> str | None:
    """Why a legal scheme may give wrong results, or None. Only a user may choose such a scheme."""
    return target.hazard(signature, scheme) if isinstance(target, HasHazards) else None
