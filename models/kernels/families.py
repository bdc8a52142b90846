"""The kernels of all families."""

from typing import Annotated

from pydantic import Field

from .attention import Attention
from .channelwise import Channelwise
from .matmul import Matmul
from .rows import Rows

Kernel = Annotated[Matmul | Channelwise | Attention | Rows, Field(discriminator="family")]
