"""The pure half of a target: which schemes exist, and what they should cost."""

from collections.abc import Sequence
from typing import Any, Literal, Protocol, TypeVar

from .regression import Regression
from .scheme import Scheme
from .signature import Signature

S = TypeVar("S", bound=Scheme)

Terms = dict[str, float]
"""Predicted cycles by cause. They add up to the whole."""


class Space(Protocol[S]):
    """Built from a hardware description and a thread count, never from the host."""

    @property
    def needs_scheme(self) -> bool:
        """Whether the compiler fails without one, so that there is no default to fall back on."""
        ...

    @property
    def cycles_a_second(self) -> float:
        """A nominal clock, to set predicted cycles beside measured seconds."""
        ...

    @property
    def shipped_correction(self) -> Regression | None:
        """What `svrcyc` knows before the store holds anything."""
        ...

    @property
    def validated_mode(self) -> Literal["scyc", "svrcyc"]:
        """What `auto` means until the store holds enough to validate on."""
        ...

    def parse(self, data: Any) -> S:
        """A scheme from its JSON, legal or not. Raises pydantic's ValidationError."""
        ...

    def refusal(self, signature: Signature) -> str | None:
        """Why this dispatch cannot be tuned. The other methods need it to be None."""
        ...

    def schemes(self, signature: Signature, simulated: bool = False) -> Sequence[S]:
        """What a search may try: all legal, and no two alike. A simulator is trusted with less."""
        ...

    def shortlist(self, signature: Signature) -> Sequence[S]:
        """What may be proposed without a measurement: few enough to rank at once."""
        ...

    def violation(self, signature: Signature, scheme: S) -> str | None:
        """Why any scheme, one written by hand too, must not reach the compiler."""
        ...

    def baseline(self, signature: Signature) -> S:
        """The compiler's default as well as it is known without compiling, or a plain scheme."""
        ...

    def least_predicted_gain(self, signature: Signature) -> float:
        """The predicted speed-up below which the cost models are not to be trusted."""
        ...

    def usage(self, signature: Signature, scheme: S) -> dict[str, int]:
        """How much it takes of whatever the hardware limits, by name and unit."""
        ...

    def caveat(self, signature: Signature, scheme: S) -> str | None:
        """Why a figure that was not measured is less sure than usual."""
        ...

    def least_cycles(self, signature: Signature) -> Terms:
        """What each of the hardware's limits allows at best. The largest binds."""
        ...

    def counts(self, signature: Signature, scheme: S) -> tuple[float, ...]:
        """For `sflt`: simple counts, the most telling first. Less is better."""
        ...

    def cycles(self, signature: Signature, scheme: S) -> Terms:
        """For `scyc`."""
        ...

    def features(self, signature: Signature, scheme: S) -> list[float]:
        """For `svrcyc`: as many for every signature, and in units that hold across machines."""
        ...
