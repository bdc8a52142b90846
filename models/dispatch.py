"""One kernel of a model."""

from pydantic import Field

from .signature import Signature
from .values import Digest, Json, Record


class Dispatch(Record):
    name: str | None = Field(default=None, max_length=512)
    calls: int = Field(default=1, ge=1, le=10**9)
    signature: Signature | None = None
    reason: str | None = Field(default=None, description="Why it keeps the compiler's default.")
    default_scheme: Json | None = Field(default=None, description="What the compiler would choose.")
    layers: tuple[str, ...] = Field(
        default=(), exclude_if=lambda names: not names, description="The model's own names."
    )
    module: Digest | None = Field(default=None, description="Its probe, while a job runs.")

    @property
    def tunable(self) -> Signature | None:
        return None if self.reason else self.signature

    @property
    def needs_stand_in(self) -> bool:
        """Whether its real code is missing. A kernel's is generated from the signature."""
        return self.module is None and not (self.signature and self.signature.kernel)


def by_signature(dispatches: list[Dispatch]) -> dict[Signature, list[Dispatch]]:
    """Equal signatures share one search and one result."""
    groups: dict[Signature, list[Dispatch]] = {}
    for dispatch in dispatches:
        if dispatch.tunable:
            groups.setdefault(dispatch.tunable, []).append(dispatch)
    return groups
