"""What a model computes, as far as that decides its recipes and its tolerance."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    suits_kernels: bool
    convolves: bool
    types: frozenset[str]
    """Of its arithmetic."""
    quantizes: bool
    """Whether it rounds activations to bytes, or lets kernels do so."""
