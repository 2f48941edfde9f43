"""A trunk that does not learn, and so need see each training image only once."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import safetensors.torch
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from safetensors import SafetensorError
from torch import Tensor

from ...storage.files import write_atomically


class FrozenTrunk(Backbone):
    """Runs each image at its own size, so that its features do not depend on its batch."""

    def __init__(self, trunk: Backbone) -> None:
        super().__init__()
        self.trunk = trunk.requires_grad_(False).eval()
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
        """From now on keep features on disk, in float16. Call it once the weights are loaded.

        An entry is named after the weights and the pixels, so it cannot go stale.

        Returns:
            this trunk's folder under `root`.
        """
        description = f"{self.trunk} {list(self.output_shape())}"
        self._cache = root / digest_tensors(description, self.trunk.state_dict().values())
        return self._cache

    @torch.no_grad()
    def forward(
        self, images: Tensor, image_sizes: Sequence[tuple[int, int]] | None = None
    ) -> dict[str, Tensor]:
        """
        Args:
            images: (B, 3, height, width), padded.
            image_sizes: each image's height and width before padding.
        """
        if image_sizes is None:
            return dict(self.trunk(images))
        multiple = max(self.size_divisibility, 1)
        each = []
        for image, size in zip(images, image_sizes, strict=True):
            height, width = (math.ceil(side / multiple) * multiple for side in size)
            each.append(self._features(image[None, :, :height, :width]))
        return {name: _pad_and_join([maps[name] for maps in each]) for name in each[0]}

    def _features(self, image: Tensor) -> dict[str, Tensor]:
        if self._cache is None:
            return dict(self.trunk(image))
        path = self._cache / f"{digest_tensors(str(tuple(image.shape)), [image])}.safetensors"
        try:
            stored = safetensors.torch.load_file(path)
        except (FileNotFoundError, SafetensorError):
            # Runs of every precision share the entry.
            with torch.autocast(image.device.type, enabled=False):
                stored = {
                    name: found.permute(0, 2, 3, 1).half().contiguous()
                    for name, found in self.trunk(image).items()
                }
            with write_atomically(path, sync=False) as stream:
                stream.write(safetensors.torch.save(stored))
        return {name: found.to(image).permute(0, 3, 1, 2) for name, found in stored.items()}


def digest_tensors(text: str, tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:32]


def _pad_and_join(maps: list[Tensor]) -> Tensor:
    height, width = (max(found.shape[axis] for found in maps) for axis in (2, 3))
    joined = maps[0].new_zeros(len(maps), height, width, maps[0].shape[1]).permute(0, 3, 1, 2)
    for place, found in zip(joined, maps, strict=True):
        place[:, : found.shape[2], : found.shape[3]] = found[0]
    return joined
