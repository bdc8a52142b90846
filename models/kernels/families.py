"""The kernels of all families."""

from typing import Annotated

from pydantic import Field

from .attention import Attention
from .channelwise import Channelwise
from .columns import Columns
from .concatenation import Concatenation
from .matmul import Matmul
from .padding import Padding
from .rows import Rows
from .transposition import Transposition

Kernel = Annotated[
    Matmul | Channelwise | Attention | Rows | Columns | Transposition | Concatenation | Padding,
    Field(discriminator="family"),
]
