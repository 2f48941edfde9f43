import torch
from torch import Tensor
from torchvision.ops import roi_align

from ..backbone.timm_trunk import create_timm_model


class CropClassifier:
    """A timm classifier without its last layer. The paper's is ResNet-152."""

    def __init__(self, name: str, *, weights: str, device: torch.device) -> None:
        with torch.random.fork_rng(devices=[]):  # with no `weights`, the same random ones each time
            torch.default_generator.manual_seed(0)
            self._model = create_timm_model(name, weights or None, num_classes=0).to(device).eval()
        expects = self._model.pretrained_cfg
        self._size = tuple(expects["input_size"][1:])
        self._mean, self._std = (
            255 * torch.tensor(expects[key], device=device).view(3, 1, 1) for key in ("mean", "std")
        )

    def __call__(self, pixels: Tensor, boxes: Tensor) -> Tensor:
        """RGB pixels (3, height, width) and boxes (O, 4) to features (O, F)."""
        normalised = (pixels - self._mean) / self._std
        return self._model(roi_align(normalised[None], [boxes], self._size, aligned=True))
