"""Captioning many files into one folder, in as many sittings and processes as it takes."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.utils import comm
from numpy.typing import NDArray
from tqdm import tqdm

from ...data import read_image
from ...data.formats.predictions import write_predictions
from ...data.media.images import ImageError
from ...data.media.sources import OUTPUT_MARK, Frame, Source, read_frames
from ...storage.files import as_file_name, digest, write_atomically
from ...structures.boxes import to_corners
from ...visualization import draw_regions, without_repeats
from ...visualization.canvas import resize_long_side
from .journal import Entry, Journal
from .predictor import CaptionPredictor

logger = logging.getLogger(__name__)

_PREVIEW_SIDE = 640
_REGIONS_DRAWN = 10


class BatchPrediction:
    """
    Attributes:
        failures: this process's count of files that could not be read.
    """

    def __init__(
        self,
        predictor: CaptionPredictor,
        sources: Sequence[Source],
        folder: Path,
        *,
        settings: Any,
        every: float,
        boxes: Mapping[Source, list[list[float]]] | None = None,
    ) -> None:
        """
        Args:
            settings: whatever besides the model decides the results. With others, all is done anew.
            every: seconds between the frames of a video that are captioned.
        """
        self.failures = 0
        self._predictor = predictor
        self._folder = folder
        self._every = every
        self._boxes = boxes
        self._keys = {s: Journal.key(s, boxes and boxes[s]) for s in sources}
        name = digest([predictor._digest, settings, every])
        self._journal = Journal(folder / ".progress" / name)
        for pictures in ("previews", "pictures"):
            with write_atomically(folder / pictures / OUTPUT_MARK):
                pass

    def caption(self) -> None:
        """This process's share of what is still to do."""
        waiting: deque[Entry] = deque()
        boxes: deque[list[list[float]]] = deque()

        def images() -> Iterator[NDArray[np.uint8]]:
            for source, frame in self._frames():
                waiting.append(self._begin(source, frame))
                boxes.append(self._boxes[source] if self._boxes else [])
                yield frame.pixels

        def their_boxes() -> Iterator[list[list[float]]]:
            while boxes:
                yield boxes.popleft()

        for results in self._predictor.each(images(), their_boxes() if self._boxes else None):
            self._journal.add(waiting.popleft() | {"results": results})

    def entries(self) -> Iterator[tuple[Source, Entry]]:
        """What all processes have done, in the order of the sources."""
        self._journal.reload()
        for source, key in self._keys.items():
            for entry in self._journal.entries(key):
                image_id = (
                    source.image_id
                    if entry["frame"] is None
                    else f"{source.image_id}@{entry['frame']}"
                )
                yield source, entry | {"image_id": image_id, "file_name": source.path}

    def write_predictions(self) -> None:
        def records() -> Iterator[dict[str, Any]]:
            for _, entry in self.entries():
                names = ["image_id", "file_name", *(["time"] if entry["frame"] is not None else [])]
                yield from ({name: entry[name] for name in names} | r for r in entry["results"])

        write_predictions(self._folder / "predictions.json", records())

    def draw_pictures(self) -> None:
        for number, (_, entry) in enumerate(self.entries(), 1):
            preview, results = read_image(self._folder / entry["preview"]), entry["results"]
            shown = list(results if self._boxes else without_repeats(results))[:_REGIONS_DRAWN]
            corners = to_corners([r["bbox"] for r in shown if "bbox" in r])
            corners = corners * max(preview.shape[:2]) / max(entry["width"], entry["height"])
            picture = draw_regions(preview, corners.tolist(), [r["caption"] for r in shown])
            name = f"{number}_{as_file_name(str(entry['image_id']))}.jpg"
            with write_atomically(self._folder / "pictures" / name, sync=False) as stream:
                picture.save(stream, "JPEG", quality=92, subsampling=0)

    def _frames(self) -> Iterator[tuple[Source, Frame]]:
        share = list(self._keys)[comm.get_rank() :: comm.get_world_size()]
        for source in tqdm(share, unit="file", disable=not comm.is_main_process()):
            done = self._journal.frames_done(self._keys[source])
            try:
                for frame in read_frames(source.path, every=self._every, skip=done):
                    yield source, frame
            except ImageError as error:
                logger.warning("Skipped %s", error)
                self.failures += 1

    def _begin(self, source: Source, frame: Frame) -> Entry:
        """Browsers show no TIFF and no video frame, and a report should travel with its folder."""
        preview = f"previews/{digest([os.path.abspath(source.path), frame.number])}.jpg"
        height, width, _ = frame.pixels.shape
        photo, _ = resize_long_side(frame.pixels, min(_PREVIEW_SIDE, max(height, width)))
        with write_atomically(self._folder / preview, sync=False) as stream:
            photo.save(stream, "JPEG", quality=85)
        place = {"key": self._keys[source], "frame": frame.number, "time": frame.time}
        return place | {"width": width, "height": height, "preview": preview}
