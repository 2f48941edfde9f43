"""Implements the feature-context merge module (section III-B.2, Eq. 5)."""

from collections.abc import Sequence

import torch
from detectron2.layers import ShapeSpec, cat
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ...layers import (
    ImageSizes,
    Maps,
    blocks_of,
    image_indices,
    inside_images,
    mean_inside,
    sine_positions,
)
from ...structures import ObjectContext
from ..caption_head import Regions
from .region_features import RegionFeatures


class FeatureContextMerge(nn.Module):
    """Makes F^0, each region's input to the encoder: the image, the region, then the objects."""

    def __init__(
        self,
        *,
        shapes: Sequence[ShapeSpec],
        resolution: int,
        width: int,
        geometry: bool,
        sine: bool,
        context: bool = False,
        classifier_width: int = 0,
    ) -> None:
        """Build the projections.

        Args:
            sine: add sine positions. Otherwise three learned types, and order does not matter.
            context: whether there are object tokens.
            classifier_width: the width of the image's and the objects' features, where they come
                from a classifier. With 0 they are pooled from our own map.
        """
        super().__init__()
        self.stride = shapes[-1].stride
        self.context = context
        self.from_classifier = context and classifier_width > 0
        image_width = classifier_width if self.from_classifier else shapes[-1].channels
        self.image = nn.Sequential(nn.Linear(image_width, width), nn.LayerNorm(width))
        self.region = RegionFeatures(
            shapes=shapes, resolution=resolution, width=width, geometry=geometry
        )
        self.types = None if sine else nn.Parameter(0.1 * torch.randn(3, width))
        if context:
            # W_c of Eq. 5 in two parts, since only the geometry differs from region to region.
            self.object_feature = nn.Linear(classifier_width or width, width)
            self.object_geometry = nn.Linear(4, width, bias=False)

    def forward(self, regions: Regions) -> tuple[Tensor, Tensor | None]:
        """Return the tokens (N, 2 + O, D), and which are present (N, 2 + O); None if all are."""
        boxes, sizes, objects = regions.boxes, regions.image_sizes, regions.objects
        swapped, image_of, device = regions.swapped, image_indices(boxes), boxes[0].device
        if self.from_classifier:
            images = torch.stack(_given([per_image.image_feature for per_image in objects or ()]))
        else:
            images = cat(
                [
                    mean_inside(maps, inside_images(maps, self.stride, sizes[rows]))
                    for maps, rows in blocks_of(regions.maps[-1])
                ]
            )
        tokens = [
            self.image(images)[image_of, None],
            self.region(regions.maps, boxes, sizes)[:, None],
        ]
        present = None
        if self.context:
            assert objects is not None, "This model was built to read objects."
            features = self._object_features(regions.maps, objects, sizes)[image_of]
            object_boxes = pad_sequence(
                [per_image.boxes for per_image in objects], batch_first=True
            )
            geometry = relative_geometry(torch.cat(list(boxes)), object_boxes[image_of])
            tokens.append(features + self.object_geometry(geometry))
            counts = torch.tensor([len(per_image) for per_image in objects], device=device)
            slots = torch.arange(features.shape[1], device=device)
            present = F.pad(slots < counts[image_of, None], (2, 0), value=True)
            if swapped is not None:
                picked = (slots == swapped[:, None])[:, :, None]
                stand_in = (features * picked).sum(1, keepdim=True)
                tokens[1] = torch.where(swapped[:, None, None] >= 0, stand_in, tokens[1])

        merged = torch.cat(tokens, dim=1)
        _, length, width = merged.shape
        if self.types is None:
            return merged + sine_positions(length, width, device), present
        return merged + self.types[torch.arange(length).clamp(max=2)], present

    def _object_features(
        self, maps: Sequence[Maps], objects: Sequence[ObjectContext], image_sizes: ImageSizes
    ) -> Tensor:
        """Return the objects' projected features, padded to (B, O, D)."""
        if self.from_classifier:
            features = torch.cat(_given([per_image.features for per_image in objects]))
        else:
            features = self.region(maps, [per_image.boxes for per_image in objects], image_sizes)
        projected = self.object_feature(features).split([len(per_image) for per_image in objects])
        return pad_sequence(list(projected), batch_first=True)


def relative_geometry(regions: Tensor, objects: Tensor) -> Tensor:
    """Return G (N, O, 4) for regions (N, 4) and their objects (N, O, 4).

    It holds the object's offset from the region in the region's widths and heights, and the log of
    their ratios in width and height. asinh keeps a far object of a tiny region in range.
    """
    regions = regions[:, None]
    size, object_size = ((b[..., 2:] - b[..., :2]).clamp(min=1) for b in (regions, objects))
    shift = (objects[..., :2] + objects[..., 2:] - regions[..., :2] - regions[..., 2:]) / 2
    return torch.cat([(shift / size).asinh(), (object_size / size).log()], dim=2)


def _given(features: Sequence[Tensor | None]) -> list[Tensor]:
    given = [feature for feature in features if feature is not None]
    assert len(given) == len(features), "This model reads a classifier's features."
    return given
