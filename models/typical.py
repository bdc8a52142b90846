"""The values that a model's dynamic sizes are tuned for and checked at."""

from typing import Annotated

from pydantic import Field

from .values import Value

MAX_CASES = 8
Case = dict[str, int]
"""A value for each dynamic size, by its name."""
Typical = dict[
    Annotated[str, Field(min_length=1, max_length=255)],
    Annotated[
        tuple[Annotated[int, Field(ge=1, le=2**31)], ...], Field(min_length=1, max_length=MAX_CASES)
    ],
]
"""By name. The first values of all names go together, then the second ones, and so on."""

USUAL_BATCHES, USUAL_LENGTHS = (1,), (8, 128)
_ODD_SIZES = (3, 7, 5)


class DynamicSizes(Value):
    typical: Typical = {}
    names: dict[str, str] = Field(default={}, description="By position, as `arg0.1`.")

    @property
    def cases(self) -> list[Case]:
        """A name with fewer values than the others keeps its last one."""
        count = max(map(len, self.typical.values()), default=0)
        return [
            {name: sizes[min(i, len(sizes) - 1)] for name, sizes in self.typical.items()}
            for i in range(count)
        ]

    @property
    def tuned(self) -> Case:
        """The middle case, or the later of two. Kernels adapt to the others at run time."""
        return self.cases[len(self.cases) // 2] if self.typical else {}

    @property
    def untuned_cases(self) -> list[Case]:
        """Sizes at which remainders and empty loops show."""
        odd = {name: _ODD_SIZES[i % len(_ODD_SIZES)] for i, name in enumerate(self.typical)}
        cases = (dict.fromkeys(self.typical, 1), odd)
        return [case for case in cases if case and case not in self.cases]

    def by_position(self, case: Case) -> dict[str, int]:
        return {position: case[name] for position, name in self.names.items()}


def case_text(case: Case) -> str:
    return " ".join(f"{name}={size}" for name, size in case.items())
