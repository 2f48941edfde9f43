"""The feature-context merge module (section III-B.2)."""

from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec
from torch import Tensor, nn

from ...layers import sine_positions
from ..backbone.on_trunk import ImageSizes, inside_images, mean_inside
from .region_features import RegionFeatures


class FeatureContextMerge(nn.Module):
    """Makes F^0, each region's input to the encoder: the image's token, then its own."""

    def __init__(
        self, *, shape: ShapeSpec, resolution: int, width: int, geometry: bool, sine: bool
    ) -> None:
        super().__init__()
        self.stride = shape.stride
        self.image = nn.Sequential(nn.Linear(shape.channels, width), nn.LayerNorm(width))
        self.region = RegionFeatures(
            shape=shape, resolution=resolution, width=width, geometry=geometry
        )
        self.types = None if sine else nn.Parameter(0.1 * torch.randn(3, width))

    def forward(
        self, maps: Tensor, boxes: Sequence[Tensor], image_sizes: ImageSizes
    ) -> tuple[Tensor, Tensor | None]:
        """
        Returns:
            tokens (N, 2, D) for the N boxes of all images, and which are present: all (None).
        """
        counts = torch.tensor([len(some) for some in boxes])
        image_of = torch.repeat_interleave(counts).to(maps.device)
        images = self.image(mean_inside(maps, inside_images(maps, self.stride, image_sizes)))
        tokens = torch.stack([images[image_of], self.region(maps, boxes, image_sizes)], dim=1)
        _, length, width = tokens.shape
        if self.types is None:
            return tokens + sine_positions(length, width, maps.device), None
        return tokens + self.types[torch.arange(length).clamp(max=2)], None
