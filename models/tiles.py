"""tiles.json. It holds names and numbers only: compiler flags could name programs to run."""

from typing import Literal

from pydantic import Field

from .platform import PartialPlatform
from .runtime_options import RuntimeOptions
from .typical import Typical
from .values import Digest, Json, Record
from .work import Evidence, Source

VERSION = 2
"""What this release writes. It reads the earlier ones too."""


class Pick(Record):
    """The scheme to use for a dispatch, and why to believe in it."""

    scheme: Json | None = Field(default=None, description="None leaves the compiler's default.")
    source: Source = "default"
    evidence: Evidence = "none"
    speedup: float | None = Field(
        default=None, description="Over the default; as certain as `source`."
    )
    cycles: int | None = Field(
        default=None, description="Where there is no default; as certain too."
    )
    reason: str | None = None


class Entry(Pick):
    source: Source = "imported"
    signature: Digest | None = Field(
        default=None, description="Without it, the entry matches by name."
    )


class Tiles(Record):
    version: Literal[1, 2] = VERSION
    platform: PartialPlatform = PartialPlatform()
    recipe: tuple[str, ...] = ()
    runtime: RuntimeOptions | None = None
    typical: Typical | None = Field(
        default=None, description="As `--typical` gave them. A build takes them from here."
    )
    dispatches: dict[str, Entry]
