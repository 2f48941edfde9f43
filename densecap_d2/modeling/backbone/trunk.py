"""Holds the trunk under our backbones, which may be frozen and then have its features cached."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, ResNet
from torch import Tensor

from ...errors import InputError
from ...layers import ImageSizes
from ...layers.kernels import skip_unread_cells, use_frozen_linear
from ...storage.checksums import cached_tensors
from ...storage.weights_file import digest_tensors
from .pretrained import PretrainedPart


class FrozenTrunk(Backbone):
    """Keeps a trunk from learning, and keeps a batch's padding out of each image's maps."""

    def __init__(self, trunk: Backbone) -> None:
        super().__init__()
        self.trunk = trunk.requires_grad_(False).eval()
        use_frozen_linear(trunk)
        self._cache: Path | None = None

    def output_shape(self) -> dict[str, ShapeSpec]:
        return dict(self.trunk.output_shape())

    @property
    def size_divisibility(self) -> int:
        return int(self.trunk.size_divisibility)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.eval()
        return self

    def cache_in(self, root: Path) -> Path:
        """Keep features in float16 in a folder under `root` from now on, and return it.

        An entry is named after the weights and the pixels, so it cannot go stale.
        """
        if isinstance(self.trunk, PretrainedPart):
            self.trunk.ensure_filled()
        description = f"{self.trunk} {list(self.output_shape())}"
        self._cache = root / digest_tensors(description, self.trunk.state_dict().values())
        return self._cache

    @torch.no_grad()
    def forward(
        self, images: Tensor, image_sizes: Sequence[tuple[int, int]] | None = None
    ) -> dict[str, Tensor]:
        """Return the trunk's maps, padded with 0.

        Args:
            images: (B, 3, height, width), padded.
            image_sizes: each image's height and width before padding.
        """
        if image_sizes is None or torch.jit.is_tracing():  # An exported model takes one image.
            return dict(self.trunk(images))
        multiple = max(self.size_divisibility, 1)
        sizes = [[math.ceil(side / multiple) * multiple for side in size] for size in image_sizes]
        if self._cache is None and all(size == list(images.shape[2:]) for size in sizes):
            layout = torch.channels_last
            return {
                name: x.contiguous(memory_format=layout) for name, x in self.trunk(images).items()
            }
        per_image = [
            self._features(image[None, :, :height, :width])
            for image, (height, width) in zip(images, sizes, strict=True)
        ]
        return {name: _pad_and_join([maps[name] for maps in per_image]) for name in per_image[0]}

    def _features(self, image: Tensor) -> dict[str, Tensor]:
        if self._cache is None:
            return dict(self.trunk(image))
        path = self._cache / f"{digest_tensors(str(tuple(image.shape)), [image])}.safetensors"
        stored = cached_tensors(path, lambda: self._to_store(image))
        return {name: level.to(image).permute(0, 3, 1, 2) for name, level in stored.items()}

    def _to_store(self, image: Tensor) -> dict[str, Tensor]:
        with torch.autocast(image.device.type, enabled=False):  # Every precision shares the entry.
            maps = self.trunk(image)
        return {name: x.permute(0, 2, 3, 1).half().contiguous() for name, x in maps.items()}


def _pad_and_join(maps: list[Tensor]) -> Tensor:
    height, width = (max(level.shape[axis] for level in maps) for axis in (2, 3))
    joined = maps[0].new_zeros(len(maps), height, width, maps[0].shape[1]).permute(0, 3, 1, 2)
    for place, level in zip(joined, maps, strict=True):
        place[:, : level.shape[2], : level.shape[3]] = level[0]
    return joined


def build_trunk(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Return the network of `MODEL.TRUNK`."""
    options = cfg.MODEL.TRUNK
    if options.CACHE and not options.FROZEN:
        raise InputError("MODEL.TRUNK.CACHE needs MODEL.TRUNK.FROZEN: learned features change.")
    trunk = BACKBONE_REGISTRY.get(options.NAME)(cfg, input_shape)
    if type(trunk) is ResNet:
        skip_unread_cells(trunk)
    trunk = trunk.to(memory_format=torch.channels_last)
    return FrozenTrunk(trunk) if options.FROZEN else trunk


class FeatureShapes(dict[str, ShapeSpec]):
    """Holds a backbone's shapes, and tells a head that asks for another map which keys to set."""

    def __missing__(self, name: str) -> ShapeSpec:
        raise InputError(
            f'The backbone has no map "{name}". Set MODEL.RPN.IN_FEATURES and '
            f"MODEL.ROI_HEADS.IN_FEATURES to one of {list(self)}."
        )


class BackboneOnTrunk(Backbone):
    """Is the base of backbones that add layers to a trunk.

    Their `forward` may also be given the images' sizes, to keep padding out.
    """

    def __init__(self, trunk: Backbone) -> None:
        super().__init__()
        self.trunk = trunk

    @property
    def size_divisibility(self) -> int:
        return int(self.trunk.size_divisibility)

    def output_shape(self) -> dict[str, ShapeSpec]:
        return FeatureShapes(super().output_shape())

    def run_trunk(self, images: Tensor, image_sizes: ImageSizes | None) -> dict[str, Tensor]:
        """Return the trunk's maps."""
        images = images.contiguous(memory_format=torch.channels_last)
        if isinstance(self.trunk, FrozenTrunk):
            return dict(self.trunk(images, image_sizes))
        return dict(self.trunk(images))
