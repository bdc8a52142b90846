"""Shares the slots of a workspace among tensors that are never needed at the same time."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from ..graph.sizes import Size


@dataclass(frozen=True)
class Tenant:
    """It holds a slot from the first step to the last, both included."""

    key: Hashable
    first: int
    last: int
    bytes: Size
    typical_bytes: int


@dataclass
class Slot:
    """It is as large as the largest of its tenants, whichever that is in a call."""

    tenants: list[Tenant] = field(default_factory=list[Tenant])

    def is_free_for(self, new: Tenant) -> bool:
        return all(x.last < new.first or new.last < x.first for x in self.tenants)


def slots_for(tenants: Sequence[Tenant]) -> list[Slot]:
    """The largest choose first, so the others fill slots that are there anyway.

    All take the first that is free, which keeps a model's traffic on the same few cache lines.
    """
    slots: list[Slot] = []
    for tenant in sorted(tenants, key=lambda x: -x.typical_bytes):
        slot = next((x for x in slots if x.is_free_for(tenant)), None)
        if slot is None:
            slots.append(slot := Slot())
        slot.tenants.append(tenant)
    return slots
