"""The CPU's tiling space."""

from dataclasses import dataclass
from functools import lru_cache

from ..signature import Signature
from .blocking import distribution_schemes, plain_schemes, variations
from .hardware import CpuHardware
from .scheme import CpuScheme, has_free_vectors, violation
from .vectors import vector_tiles


@dataclass(frozen=True)
class CpuSpace:
    hardware: CpuHardware
    threads: int

    scheme_type = CpuScheme
    needs_scheme = False

    def refusal(self, signature: Signature) -> str | None:
        if signature.kind == "fill":
            return "it only fills memory"
        if signature.iterations < 1024:
            return "it is too small for tiles to matter"
        return None

    def schemes(self, signature: Signature) -> list[CpuScheme]:
        if not has_free_vectors(signature):
            return [s for s in distribution_schemes(signature) if not violation(signature, s)]
        found = [
            scheme
            for vector in vector_tiles(signature, self.hardware)
            for plain in plain_schemes(signature, vector, self.threads)
            for scheme in (plain, *variations(signature, plain, self.hardware))
        ]
        return [scheme for scheme in found if not violation(signature, scheme)]

    def violation(self, signature: Signature, scheme: CpuScheme) -> str | None:
        return violation(signature, scheme)
