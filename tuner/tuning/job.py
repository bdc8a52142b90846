"""What a run needs from the job that it belongs to."""

from typing import Protocol

from ...models.job import Progress, Report
from ...models.values import Json


class RunningJob(Protocol):
    @property
    def budget_s(self) -> float:
        """Infinite where trials are counted instead."""
        ...

    @property
    def spent_s(self) -> float: ...

    @property
    def plan(self) -> Json | None:
        """What `save_plan` was last given, perhaps by an earlier process."""
        ...

    @property
    def draft(self) -> Report | None:
        """What `save_draft` was last given, perhaps by an earlier process."""
        ...

    def seconds_left(self) -> float: ...

    def save_plan(self, plan: Json) -> None: ...

    def save_draft(self, draft: Report) -> None:
        """Stores the best result so far, which a cancel leaves as the job's."""
        ...

    def report(self, progress: Progress) -> None: ...

    def warn(self, message: str) -> None:
        """Tells the user at once."""
        ...
