"""Defines the type that carries an image's detected objects."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class ObjectContext:
    """Holds the objects that a detector found in one image (ETDC, section III-B.2).

    Attributes:
        boxes: (O, 4) as x1, y1, x2, y2.
        scores: (O,), the detector's confidences.
        names: the classes.
        features: (O, F), a classifier's feature of each crop, if one is used.
        image_feature: (F,), its feature of the whole image.
    """

    boxes: Tensor
    scores: Tensor
    names: tuple[str, ...]
    features: Tensor | None = None
    image_feature: Tensor | None = None

    def __len__(self) -> int:
        return len(self.names)

    def to(self, device: torch.device) -> "ObjectContext":
        """Return a copy on `device`."""
        tensors = {key: value for key, value in vars(self).items() if isinstance(value, Tensor)}
        return ObjectContext(names=self.names, **{k: v.to(device) for k, v in tensors.items()})

    def scaled(self, x: float, y: float) -> "ObjectContext":
        """Return a copy whose boxes are scaled across by `x` and down by `y`."""
        return replace(self, boxes=self.boxes * self.boxes.new_tensor([x, y, x, y]))

    def best(self, count: int, min_score: float) -> "ObjectContext":
        """Return the most confident objects that have an area, by falling confidence."""
        usable = (self.scores >= min_score) & (self.boxes[:, 2:] > self.boxes[:, :2]).all(1)
        order = self.scores.argsort(descending=True, stable=True)
        kept = order[usable[order]][:count]
        return replace(
            self,
            boxes=self.boxes[kept],
            scores=self.scores[kept],
            names=tuple(self.names[index] for index in kept.tolist()),
            features=None if self.features is None else self.features[kept],
        )
