"""Runs an exported captioner with ONNX Runtime."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from ....errors import DenseCapError
from ....storage.versions import ONNX_FORMAT, require_known_format
from ....structures.boxes import to_xywh
from ....text import FIRST_WORD, Vocabulary

# It would advise against the default of `given_boxes`, whatever a session's own level is.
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
        self._words: list[str] = json.loads(about["vocabulary"])
        self.vocabulary = Vocabulary(self._words[FIRST_WORD:])
        self._finds_regions = bool(self._session.get_overridable_initializers())

    def __call__(
        self,
        pixels: NDArray[np.uint8],
        corners: NDArray[np.float64] | None = None,
        *,
        original_size: tuple[int, int] | None = None,
    ) -> list[dict[str, Any]]:
        """Return the records of an RGB image's own regions, or of the boxes `corners` (R, 4).

        Args:
            original_size: the height and width in which all boxes are, if `pixels` were resized.
        """
        limits = np.array((original_size or pixels.shape[:2])[::-1] * 2, np.float32)
        scale = np.array(pixels.shape[1::-1] * 2, np.float32) / limits
        inputs: dict[str, np.ndarray] = {"image": pixels}
        if corners is not None:
            if not len(corners):
                return []
            inputs["given_boxes"] = corners.astype(np.float32) * scale
        try:
            boxes, scores, tokens = self._session.run(None, inputs)
        except Exception as error:
            raise OnnxError(f"ONNX Runtime cannot run the model: {error}") from None
        captions = [
            " ".join(filter(None, (self._words[t] for t in row))) for row in tokens.tolist()
        ]
        if not self._finds_regions:
            return [{"caption": captions[0]}]
        boxes = np.minimum(boxes / scale, limits) if corners is None else corners
        rows = zip(to_xywh(boxes).tolist(), scores.tolist(), captions, strict=True)
        return [{"bbox": box, "score": score, "caption": caption} for box, score, caption in rows]
