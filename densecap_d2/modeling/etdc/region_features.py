"""Pools a vector for each box, from one map or from a feature pyramid."""

from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec, cat
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes
from torch import Tensor, nn

from ...layers import ImageSizes, Maps, blocks_of, image_limits, pool_regions


class RegionFeatures(nn.Module):
    """Gives each box one vector, from its pooled cells and optionally its place in the image."""

    def __init__(
        self,
        *,
        shapes: Sequence[ShapeSpec],
        resolution: int,
        width: int,
        geometry: bool,
        margin: float = 0.0,
    ) -> None:
        """Build the projection.

        Args:
            shapes: the maps, the finest first. Of several, a box's size picks one, as in FPN.
            margin: pool this share of the box's size more on every side.
        """
        super().__init__()
        self.stride = shapes[0].stride
        self.margin = margin
        self.resolution = resolution
        scales = [1 / shape.stride for shape in shapes]
        self.pyramid = ROIPooler(resolution, scales, 0, "ROIAlignV2") if len(shapes) > 1 else None
        self.cells = nn.Linear(resolution**2 * shapes[0].channels, width)
        self.geometry = nn.Linear(6, width, bias=False) if geometry else None
        self.norm = nn.LayerNorm(width)

    def forward(
        self, maps: Sequence[Maps], boxes: Sequence[Tensor], image_sizes: ImageSizes
    ) -> Tensor:
        """Return (N, D) for the boxes of all images, which are given as (R, 4) for each."""
        corners, counts = cat(list(boxes)), [per_image.shape[0] for per_image in boxes]
        wider = corners + self.margin * (corners - corners.roll(2, dims=1))
        if self.pyramid is None:
            features = pool_regions(
                maps[0],
                wider.split(counts),
                size=self.resolution,
                stride=self.stride,
                then=self._project,
            )
        else:
            # A box with a side below 0 has no size by which to pick a level.
            upright = [*map(Boxes, wider.maximum(wider[:, :2].repeat(1, 2)).split(counts))]
            parts = [
                self.pyramid([block.float() for block, _ in levels], upright[levels[0][1]])
                for levels in zip(*map(blocks_of, maps), strict=True)
            ]
            features = self._project(cat(parts).permute(0, 2, 3, 1))
        if self.geometry is not None:
            corners = corners / image_limits(boxes, image_sizes)
            log_size = (corners[:, 2:] - corners[:, :2]).clamp(min=1e-3).log()
            features = features + self.geometry(torch.cat([4 * corners - 2, log_size + 1], dim=1))
        return self.norm(features)

    def _project(self, cells: Tensor) -> Tensor:
        return self.cells(cells.flatten(1))
