"""Non-maximum suppression."""

from typing import Literal

from .description import KernelDescription, KernelTensor, Tensors
from .program import Extent, RunTimeSize, typical


class SuppressionKernel(KernelDescription):
    """For each image and class, the positions of up to `most` boxes, and then -1.

    It takes them by falling score, while that is above `floor`, and passes over a box whose
    intersection over union with one taken before is above `overlap`.
    """

    family: Literal["suppression"] = "suppression"
    batch: Extent
    classes: Extent
    boxes: Extent
    most: Extent

    @property
    def name(self) -> str:
        return "box suppression"

    @property
    def sizes(self) -> tuple[int, int, int]:
        return typical(self.batch, self.classes), typical(self.boxes), 1

    @property
    def tensors(self) -> Tensors:
        return {
            "boxes": KernelTensor((self.batch, self.boxes, 4), "f32"),
            "scores": KernelTensor((self.batch, self.classes, self.boxes), "f32"),
            "overlap": KernelTensor((1,), "f32"),
            "floor": KernelTensor((1,), "f32"),
        }

    @property
    def results(self) -> tuple[KernelTensor, ...]:
        return (KernelTensor((self.batch, self.classes, self.most), "i64"),)

    @property
    def may_grow(self) -> bool:
        return any(isinstance(x, RunTimeSize) for x in (self.batch, self.classes))
