"""Extends detectron2's `Visualizer` to label regions with their captions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from detectron2.structures import Instances
from detectron2.utils.visualizer import VisImage, Visualizer
from matplotlib.text import Text

from .lettering import with_font, wrap

_POINTS_AN_INCH = 72
_WIDEST_LABEL = 0.95  # This is a share of the image's width.


class CaptionVisualizer(Visualizer):
    """Draws predictions and data set records as `Visualizer` does, with captions for labels.

    It needs no metadata. Masks and keypoints are drawn as usual, and instances that have no
    captions keep their class names. A label is wrapped and moved to stay inside the image, and
    off earlier labels where there is room.
    """

    _labels: Sequence[str] | None = None

    def draw_instance_predictions(self, predictions: Instances, **options: Any) -> VisImage:
        """Draw each instance, on the CPU, with its entry of `pred_captions` and its score."""
        labels = list(predictions.pred_captions) if predictions.has("pred_captions") else None
        if labels and predictions.has("scores"):
            scores = predictions.scores.tolist()
            labels = [f"{text} {score:.0%}" for text, score in zip(labels, scores, strict=True)]
        with self._labelled(labels):
            return super().draw_instance_predictions(predictions, **options)

    def draw_dataset_dict(self, dic: Mapping[str, Any]) -> VisImage:
        """Draw a record's regions with their captions, and its whole-image captions at the top."""
        for caption in dic.get("captions", ()):
            self.draw_text(caption, (0, 0), color="white", horizontal_alignment="left")
        regions = [{"category_id": 0, **region} for region in dic.get("annotations") or ()]
        captioned = any("caption" in region for region in regions)
        with self._labelled([r.get("caption", "") for r in regions] if captioned else None):
            return super().draw_dataset_dict({**dic, "annotations": regions})

    def overlay_instances(self, *, labels: Sequence[str] | None = None, **parts: Any) -> VisImage:
        """Draw instances as `Visualizer` does, with the captions at hand in place of `labels`."""
        labels, self._labels = self._labels or labels, None  # A record's segments keep their own.
        return super().overlay_instances(labels=labels, **parts)

    def draw_text(self, text: str, position: Sequence[float], **style: Any) -> VisImage:
        """Draw text as it is, in any script: a pair of dollar signs does not start a formula."""
        super().draw_text(text, position, **style)
        *earlier_labels, label = self.output.ax.texts
        size, figure = label.get_fontsize(), self.output.fig
        width = _WIDEST_LABEL * figure.get_figwidth() * _POINTS_AN_INCH
        text, font = with_font("\n".join(wrap(text, size, width)), size)
        label.set(text=text, fontproperties=font, parse_math=False, usetex=False)
        self._move_to_free_place(label, earlier_labels)
        return self.output

    @contextmanager
    def _labelled(self, labels: Sequence[str] | None) -> Iterator[None]:
        """Hand labels to `overlay_instances`, as `Visualizer` has no argument for them."""
        self._labels = labels
        try:
            yield
        finally:
            self._labels = None

    def _move_to_free_place(self, label: Text, earlier_labels: Sequence[Text]) -> None:
        # Extents are in the output's pixels, with y upwards.
        extent, image = label.get_window_extent(), self.output.fig.bbox
        right = max(min(image.x1 - extent.x1, 0), -extent.x0)
        up = min(max(-extent.y0, 0), image.y1 - extent.y1)
        taken = [other.get_window_extent().padded(1) for other in earlier_labels]
        shifts = [dy for box in taken for dy in (box.y0 - extent.y1 - 1, box.y1 - extent.y0 + 1)]
        for dy in sorted([up, *shifts], key=lambda dy: abs(dy - up)):
            moved = extent.translated(right, dy)
            if moved.y0 >= 0 and moved.y1 <= image.y1 and not moved.count_overlaps(taken):
                up = dy
                break
        x, y = label.get_position()
        label.set_position((x + right / self.output.scale, y - up / self.output.scale))
