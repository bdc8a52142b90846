"""The kernels of all families."""

from typing import Annotated

from pydantic import Field

from .append import AppendKernel
from .attention import Attention
from .chain import Chain
from .channelwise import Channelwise
from .columns import Columns
from .compaction import CompactionKernel
from .concatenation import Concatenation
from .cumulative import CumulativeKernel
from .matmul import Matmul
from .padding import Padding
from .recurrence import RecurrenceKernel
from .rows import Rows
from .scatter import ScatterKernel
from .suppression import SuppressionKernel
from .top import TopKernel
from .transposition import Transposition

Kernel = Annotated[
    Matmul
    | Channelwise
    | Chain
    | Attention
    | Rows
    | Columns
    | Transposition
    | Concatenation
    | Padding
    | AppendKernel
    | CompactionKernel
    | CumulativeKernel
    | RecurrenceKernel
    | ScatterKernel
    | SuppressionKernel
    | TopKernel,
    Field(discriminator="family"),
]
