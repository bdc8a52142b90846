"""What a target that IREE compiles for must tell the shared code."""

from collections.abc import Sequence
from typing import Any, Protocol

from ..models.kernels.processor import Processor
from ..models.platform import Platform
from ..models.scheme import Scheme
from ..models.signature import Signature
from ..models.space import Space
from ..system.machine import Machine
from .iree.annotations import Annotations
from .iree.recipes.steps import flag_name
from .traits import Traits


class Backend(Protocol):
    @property
    def platform(self) -> Platform: ...

    @property
    def space(self) -> Space[Any]: ...

    @property
    def device_flags(self) -> Sequence[str]:
        """The flags that make `iree-compile` build for the platform."""
        ...

    @property
    def user_flags(self) -> Sequence[str]: ...

    @property
    def configuration_pipeline(self) -> str:
        """The name of the passes that choose IREE's default tiles."""
        ...

    @property
    def processor(self) -> Processor | None:
        """What kernels are generated for. None if the target takes no generated kernels."""
        ...

    def recipes(self, traits: Traits) -> list[tuple[str, ...]]:
        """Those worth a look, the likeliest winner first and IREE's default last."""
        ...

    def annotate(self, signature: Signature, scheme: Any, default: Annotations) -> Annotations: ...

    def read_scheme(self, signature: Signature, annotations: Annotations) -> Scheme | None: ...

    def machine(self) -> Machine:
        """How to run its modules here. Raises BadInput, saying what is needed, if nothing can."""
        ...

    def reference(self) -> "Backend":
        """Whose untuned build gives the right results; usually itself."""
        ...

    def cannot_check(self, annotations: Annotations) -> str | None:
        """Why running this kernel on `machine()` would prove nothing."""
        ...


def flags_for(backend: Backend, *more: str) -> list[str]:
    """IREE refuses a flag that is given twice, as when the user passes a recipe's own."""
    given = set(map(flag_name, backend.user_flags))
    return [
        *backend.device_flags,
        *backend.user_flags,
        *(x for x in more if flag_name(x) not in given),
    ]
