"""Runs an exported captioner with ONNX Runtime."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from ....errors import DenseCapError
from ....storage.versions import ONNX_FORMAT, require_known_format
from ....structures.boxes import to_xywh
from ....text import FIRST_WORD, PAD, Vocabulary
from ....text.templates import NO_WORD, name_ids

Records = list[dict[str, Any]]

_FIELDS = ("bbox", "score", "caption", "name")

# It would advise against the inputs' defaults, whatever a session's own level is.
onnxruntime.set_default_logger_severity(3)


class OnnxError(DenseCapError):
    """ONNX Runtime cannot open or run a model."""


def open_session(model: Path | bytes) -> onnxruntime.InferenceSession:
    """Open a file, or its content, to run on the CPU with as many threads as PyTorch has."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # Its errors are raised, and need not be printed too.
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common base.
        raise OnnxError(f"ONNX Runtime cannot open the model: {error}") from None


class OnnxCaptioner:
    """Captions images with an exported model."""

    def __init__(self, model: Path | bytes) -> None:
        """Open a file, or its content."""
        self._session = open_session(model)
        about = self._session.get_modelmeta().custom_metadata_map
        name = model if isinstance(model, Path) else "The ONNX model"
        require_known_format(name, int(about["densecap_d2_format"]), ONNX_FORMAT)
        self.vocabulary = Vocabulary(json.loads(about["vocabulary"])[FIRST_WORD:])
        self._finds_regions = bool(self._session.get_overridable_initializers())

    def __call__(
        self, pixels: NDArray[np.uint8], corners: NDArray[np.float64] | None = None
    ) -> Records:
        """Return the records of an RGB image's own regions, or of the boxes `corners` (R, 4)."""
        return self.run(pixels, corners)[0]

    def run(
        self,
        pixels: NDArray[np.uint8],
        corners: NDArray[np.float64] | None = None,
        names: Sequence[str | None] = (),
        *,
        sentence: bool = False,
        original_size: tuple[int, int] | None = None,
    ) -> tuple[Records, str | None]:
        """Return the records, and if it is asked for, the image's sentence.

        Args:
            names: for each of `corners`, what to caption it as. An empty one is left to the model.
            original_size: the height and width in which all boxes are, if `pixels` were resized.
        """
        limits = np.array((original_size or pixels.shape[:2])[::-1] * 2, np.float32)
        scale = np.array(pixels.shape[1::-1] * 2, np.float32) / limits
        inputs: dict[str, np.ndarray] = {"image": pixels}
        if corners is not None:
            inputs["given_boxes"] = corners.astype(np.float32) * scale
        if any(names):
            inputs["given_names"] = np.array([*map(self._name_tokens, names)], np.int64)
        if describes := sentence and self._finds_regions:
            inputs["describe"] = np.array(True)
        try:
            boxes, scores, *tokens = self._session.run(None, inputs)
        except Exception as error:
            raise OnnxError(f"ONNX Runtime cannot run the model: {error}") from None
        texts = [[*map(self.vocabulary.decode, part.tolist())] for part in tokens]
        if not self._finds_regions:
            return [{"caption": texts[0][0]}], texts[0][0]
        # This leaves out the sentence's row, and what the file finds if it is given no box.
        own = np.minimum(boxes / scale, limits)[: len(boxes) - describes]
        boxes = to_xywh(own if corners is None else corners).tolist()
        rows = zip(boxes, scores.tolist(), *texts, strict=False)
        records = [dict(zip(_FIELDS, row, strict=False)) for row in rows]
        return records, texts[0][-1] if describes else None

    def _name_tokens(self, name: str | None) -> list[int]:
        if not name:
            return [PAD, PAD]
        noun, other = name_ids(self.vocabulary, name)
        return [noun, PAD] if other == NO_WORD else [other, noun]
