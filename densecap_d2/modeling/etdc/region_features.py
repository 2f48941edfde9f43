from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ...layers import ImageSizes, pool_regions


class RegionFeatures(nn.Module):
    """One vector for each box: its pooled cells, and optionally where it lies in the image."""

    def __init__(
        self, *, shape: ShapeSpec, resolution: int, width: int, geometry: bool, margin: float = 0.0
    ) -> None:
        """
        Args:
            margin: pool this share of the box's size more on every side.
        """
        super().__init__()
        self.stride = shape.stride
        self.margin = margin
        self.resolution = resolution
        self.cells = nn.Linear(resolution**2 * shape.channels, width)
        self.geometry = nn.Linear(6, width, bias=False) if geometry else None
        self.norm = nn.LayerNorm(width)

    def forward(self, maps: Tensor, boxes: Sequence[Tensor], image_sizes: ImageSizes) -> Tensor:
        """
        Args:
            maps: (B, channels, height, width)
            boxes: for each image (R, 4).

        Returns:
            (all boxes, width)
        """
        wider = [some + self.margin * (some - some.roll(2, dims=1)) for some in boxes]
        pooled = pool_regions(maps, wider, size=self.resolution, stride=self.stride)
        features = self.cells(pooled.flatten(1))
        if self.geometry is not None:
            pairs = zip(boxes, image_sizes, strict=True)
            corners = torch.cat([some / some.new_tensor([w, h, w, h]) for some, (h, w) in pairs])
            log_size = (corners[:, 2:] - corners[:, :2]).clamp(min=1e-3).log()
            features = features + self.geometry(torch.cat([4 * corners - 2, log_size + 1], dim=1))
        return self.norm(features)
