"""How IREE's runtime runs a module on a CPU."""

from typing import Annotated, Literal, Self

from pydantic import Field

from .platform import Threads
from .values import Record

_MOST_INPUTS = 10_000


class RuntimeOptions(Record):
    threads: Threads = Field(description="At most the platform's. With 1, the caller works alone.")
    allocator: Literal["heap", "caching"] = Field(
        default="caching", description="Whether freed buffers are kept for the next call."
    )
    worker_spin_us: int = Field(
        default=10, ge=0, le=10_000, description="How long an idle worker polls before it sleeps."
    )
    caller_yields: bool = Field(
        default=True, description="Whether the calling thread gives way to workers during a call."
    )
    one_thread_elements: tuple[Annotated[int, Field(ge=0)], ...] = Field(
        default=(),
        max_length=_MOST_INPUTS,
        exclude_if=lambda elements: not elements,
        description="A call gets one thread if no input has more elements than its number here.",
    )

    def on_at_most(self, threads: int) -> Self:
        threads = min(self.threads, threads)
        elements = self.one_thread_elements if threads > 1 else ()
        return self.model_copy(update={"threads": threads, "one_thread_elements": elements})
