"""The values that a model's dynamic sizes are tuned for and checked at."""

from math import prod
from typing import Annotated

from pydantic import Field

from .values import Record

MAX_CASES = 8
Typical = dict[
    Annotated[str, Field(min_length=1, max_length=255)],
    Annotated[
        tuple[Annotated[int, Field(ge=0, lt=2**31)], ...], Field(min_length=1, max_length=MAX_CASES)
    ],
]
"""By name. The first values of all names go together, then the second ones, and so on. A name
with fewer values than the others keeps its last one."""


class Case(Record):
    """A value for each dynamic size."""

    by_name: dict[str, int] = {}
    by_place: dict[str, int] = Field(default={}, description="Under names such as `arg0.1`.")
    elements: tuple[int, ...] = Field(default=(), description="How many each input then has.")

    @property
    def scale(self) -> int:
        """A rough measure of how much work the model does."""
        return prod(max(size, 1) for size in self.by_name.values())

    def __str__(self) -> str:
        return " ".join(f"{name}={size}" for name, size in self.by_name.items())


class DynamicSizes(Record):
    function: str | None = Field(default=None, description="Whose inputs have these sizes.")
    stateful: bool = False
    typical: Typical = {}
    assumed: tuple[str, ...] = Field(default=(), description="Those that the user gave no values.")
    names: dict[str, str] = Field(default={}, description="By place.")
    cases: tuple[Case, ...] = ()
    other_cases: tuple[Case, ...] = Field(
        default=(), description="Checked too: sizes at which remainders show."
    )

    @property
    def tuned(self) -> Case:
        """The middle case, or the later of two. Kernels adapt to the others at run time."""
        return self.cases[len(self.cases) // 2] if self.cases else Case()

    @property
    def threads_may_vary(self) -> bool:
        """Whether calls can get threads by their size. That takes two devices, and so no state."""
        return bool(self.cases) and not self.stateful

    def takes(self, one_thread_elements: tuple[int, ...]) -> bool:
        return self.threads_may_vary and len(one_thread_elements) == len(self.tuned.elements)

    def from_smallest(self, timed: Case) -> list[Case]:
        """The case with all sizes at 1, the typical ones and `timed`, in the order of scale."""
        ones = (case for case in self.other_cases if case.scale == 1)
        distinct = {case.elements: case for case in (timed, *ones, *self.cases)}
        return sorted(distinct.values(), key=lambda case: case.scale)


def typical_words(typical: Typical) -> list[str]:
    return [f"{name}={','.join(map(str, sizes))}" for name, sizes in typical.items()]
