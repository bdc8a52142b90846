"""The released home of `Machine`."""

from ..system.machine import Machine

__all__ = ["Machine"]
