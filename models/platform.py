"""What a timing is valid for."""

from functools import cached_property
from typing import Annotated

from pydantic import Field

from .values import Digest, Json, Record, digest

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.+-]{0,63}$")]
Threads = Annotated[int, Field(ge=1, le=1024)]


class PartialPlatform(Record):
    """As much of a platform as a user or a request states. The target fills in the rest."""

    target: Name | None = None
    device: Name | None = None
    threads: Threads | None = None
    compiler: Name | None = None
    flags: Digest | None = Field(default=None, description="A digest of any extra IREE flags.")
    hardware: Json | None = None
    generator: Digest | None = Field(
        default=None, exclude=True, description="Ignored, so that an answer's can be sent back."
    )


class Platform(Record):
    target: Name
    device: Name
    threads: Threads
    compiler: Name
    flags: Digest | None = None
    hardware: Json
    generator: Digest | None = Field(
        default=None, description="The version of the code that generates kernels."
    )

    @cached_property
    def key(self) -> str:
        """It leaves out the generator, on which the timings of IREE's dispatches do not depend."""
        return digest(self.partial.to_json())

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def partial(self) -> PartialPlatform:
        return PartialPlatform(**self.model_dump(mode="json", exclude={"generator"}))

    def __str__(self) -> str:
        threads = f"{self.threads} thread{'s' if self.threads > 1 else ''}"
        return f"{self.target} ({self.device}, {threads}, compiler {self.compiler})"
