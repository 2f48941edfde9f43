"""Runs a model on images, for an index."""

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from numpy.typing import ArrayLike, NDArray

from ...data import CaptionMapper
from ...errors import InputError
from ...modeling import DenseCaptioner, IndexedRegions, PhraseMemory
from ...storage.files import StrPath
from ...storage.hub import find_hub_file
from ...structures.boxes import to_corners
from ..checkpoints import load_model, model_config, model_digest
from ..devices import default_batch_size
from ..inference.inputs import AnyImage, as_photo, useful_side
from ..inference.predictor import CaptionPredictor
from .model_summary import ModelSummary
from .query_encoder import TOWER_FILES, unusable_tower
from .records import Entry, Floats
from .vector_search import VectorSpace


class RegionEncoder:
    """Gives an image's regions, or a box in it, as the stores take them."""

    def __init__(
        self, model: StrPath | CfgNode | CaptionPredictor, device: str | None, trunk: StrPath | None
    ) -> None:
        """Load the model, or share a predictor's."""
        if not isinstance(model, CaptionPredictor):
            cfg = model_config(model, device=device, trunk=trunk)
            captioner = load_model(cfg)
        elif hasattr(model, "model") and not (device or trunk):
            cfg, captioner = model.cfg, model.model
        else:
            raise InputError(
                'An index takes a predictor with the runtime "torch", and then no device or trunk.'
            )
        if not isinstance(captioner, DenseCaptioner):
            raise InputError("This model captions whole images, and search needs regions.")
        self.model = captioner
        self.digest = model_digest(cfg, dict(captioner.named_parameters()))
        self.batch_size = default_batch_size(cfg.MODEL.DEVICE)
        self._cfg = cfg
        self._mapper = CaptionMapper(cfg, is_train=False)
        self._memory = next(iter(captioner.parts(PhraseMemory)), None)

    @torch.inference_mode()
    def summary(self) -> ModelSummary | None:
        """Return what a search by vector needs, or None if the model has no phrase memory."""
        if (memory := self._memory) is None:
            return None
        source = self._cfg.MODEL.PHRASE_MEMORY.TEXT_TOWER
        try:
            files = [find_hub_file(source, name) for name in TOWER_FILES]
            for file in files:
                file.stat()  # A folder that lacks one is refused before any image is indexed.
        except Exception as error:  # The hub's client has no base class for its errors.
            raise unusable_tower(source, error) from error
        parts = memory.basis, memory.mean_phrase, memory.project_regions(memory.mean_region)
        weights = np.array(self._cfg.TEST.SEARCH_WEIGHTS, np.float32)
        basis, mean_phrase, centre = (part.detach().cpu().numpy() for part in parts)
        space = VectorSpace(basis, mean_phrase, centre, weights)
        return ModelSummary(self.digest, space, files[-1].parent.absolute())

    def read(self, path: str) -> dict[str, Any]:
        """Return the model's input for a file. Any thread may call it."""
        return self._mapper.map_photo(as_photo(path, useful_side(self._cfg)))

    @torch.inference_mode()
    def regions(self, inputs: list[dict[str, Any]]) -> list[Entry]:
        """Return the regions that the model finds in each image of a batch."""
        return [*map(self._entry, self.model.index(inputs))] if inputs else []

    @torch.inference_mode()
    def example(self, image: AnyImage, box: ArrayLike | None) -> Floats:
        """Return the features of a box in an image, or of the whole image."""
        photo = as_photo(image, useful_side(self._cfg))
        height, width = photo.size
        corners = _corners_in_image([0, 0, width, height] if box is None else box, width, height)
        given = Instances((height, width), pred_boxes=Boxes(torch.from_numpy(corners)))
        given.scores = torch.ones(1)
        (regions,) = self.model.index([self._mapper.map_photo(photo)], [given])
        return self._entry(regions).features[0].astype(np.float32)

    def _entry(self, regions: IndexedRegions) -> Entry:
        boxes, scores, features, captions = regions
        entry = Entry(boxes.numpy(), scores.numpy(), features.numpy(), captions)
        if (memory := self._memory) is None:
            return entry
        keys = memory.project_regions(features.to(memory.basis))
        baselines = memory.baselines(keys)
        return entry._replace(features=keys.cpu().numpy(), baselines=baselines.cpu().numpy())


def _corners_in_image(box: ArrayLike, width: int, height: int) -> NDArray[np.float64]:
    try:
        given = np.asarray(box, np.float64).reshape(4)
    except (TypeError, ValueError):
        given = np.full(4, np.nan)
    if not np.isfinite(given).all():
        raise InputError("A box is four numbers: x, y, width and height, in the image's pixels.")
    corners = to_corners(given).clip(0, [width, height] * 2)
    if (corners[0, 2:] - corners[0, :2] < 1).any():
        raise InputError(
            f"The box {given.tolist()} covers no pixel of the image, which is {width} x {height}. "
            "A box is x, y, width and height, in pixels."
        )
    return corners
