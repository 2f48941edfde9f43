"""Captions the regions of many images and videos into one folder."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode
from numpy.typing import NDArray

from ...data import Records, read_image
from ...data.datasets.matching import rows_of_files
from ...data.media.sources import Source
from ...evaluation.marking import mark_record
from ...metrics import Meteor
from ...progress import progress
from ...storage.files import StrPath, as_file_name
from ...structures.boxes import to_corners
from ...visualization import draw_regions, without_repeats
from ...visualization.report import ReportImage, write_report
from .folder_job import FolderJob, Frame, Notices, name_of
from .journal import Entry
from .output_folder import OutputFolder

logger = logging.getLogger(__name__)

Boxes = list[list[float]]

_REGIONS_DRAWN = 10


def caption_files(
    cfg: CfgNode,
    sources: Sequence[Source],
    folder: Path,
    *,
    boxes: Mapping[Source, Boxes] | None = None,
    truth: Records | None = None,
    inputs: Sequence[StrPath | None] = (),
    pictures: bool = False,
    every: float = 1.0,
    **options: Any,
) -> int:
    """Bring a folder's `predictions.json`, `report.html` and pictures up to date with the sources.

    Args:
        boxes: the boxes to caption in each source. A source that has none is left out.
        truth: a data set, against which the report marks hits and misses.
        inputs: the files that `boxes` and `truth` came from, which must not be replaced.
        pictures: draw each image with its captions. A folder that has pictures always gets them.
        every: the seconds between the frames of a video that are captioned.
        options: those of `CaptionPredictor`.

    Returns:
        How many files could not be read.
    """
    output = OutputFolder(folder)
    pictures = pictures or output.has_pictures()
    output.require_room(sources, pictures=pictures, inputs=inputs)
    return _PredictionJob(cfg, sources, output, boxes, truth, pictures, every, options).run()


class _PredictionJob(FolderJob):
    def __init__(
        self,
        cfg: CfgNode,
        sources: Sequence[Source],
        output: OutputFolder,
        boxes: Mapping[Source, Boxes] | None,
        truth: Records | None,
        pictures: bool,
        every: float,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(cfg, boxes or dict.fromkeys(sources), output, every, options)
        self._sources, self._boxes, self._truth, self._pictures = sources, boxes, truth, pictures
        self._true_rows = rows_of_files(truth, [s.path for s in sources]) if truth else {}

    def infer(self, frames: Iterator[Frame]) -> Iterator[dict[str, Any]]:
        waiting: deque[Boxes] = deque()

        def images() -> Iterator[NDArray[np.uint8]]:
            for source, pixels in frames:
                waiting.extend([self._boxes[source]] if self._boxes else [])
                yield pixels

        def their_boxes() -> Iterator[Boxes]:
            while waiting:
                yield waiting.popleft()

        for results in self.predictor.each(images(), their_boxes() if self._boxes else None):
            yield {"results": results}

    def records(self) -> Iterator[dict[str, Any]]:
        for source, entry in self.entries():
            image = {"image_id": entry["image_id"], "file_name": source.path}
            image |= {} if entry["frame"] is None else {"time": entry["time"]}
            yield from (image | result for result in entry["results"])

    def write_rest(self, failures: Notices) -> Iterable[str]:
        truth, rows = self._truth, self._true_rows
        with Meteor() if rows else nullcontext() as meteor:

            def marked(source: Source, entry: Entry, image: ReportImage) -> ReportImage:
                if truth and meteor and (row := rows.get(source.path)) is not None:
                    results, true_regions = mark_record(entry["results"], truth[row], meteor)
                    return image._replace(results=results, truth=true_regions)
                return image

            images, notices = starmap(marked, self.report_images()), failures | self._notices()
            write_report(self.output.report, images, notices, given=bool(self._boxes))
        return list(self._draw_pictures()) if self._pictures else ()

    def _notices(self) -> Notices:
        done = dict.fromkeys(source for source, _ in self.entries()) if self._truth else {}
        unknown = [name_of(source) for source in done if source.path not in self._true_rows]
        if unknown:
            logger.warning("%d inputs are not in the truth, and show no misses.", len(unknown))
        captioned = {source.path for source in self._boxes or self._sources}
        left_out = [name_of(source) for source in self._sources if source.path not in captioned]
        return {"Not in the truth": unknown, "Left out, as they have no boxes": left_out}

    def _draw_pictures(self) -> Iterator[str]:
        """Draw each entry on its preview, and yield the pictures' relative paths."""
        entries = progress(self.entries(), unit="image", description="Pictures")
        for number, (_, entry) in enumerate(entries, 1):
            preview = read_image(self.output.path / self.output.previews(entry)[0])
            results = entry["results"]
            shown = list(results if self._boxes else without_repeats(results))[:_REGIONS_DRAWN]
            corners = to_corners([result["bbox"] for result in shown if "bbox" in result])
            corners = corners * max(preview.shape[:2]) / max(entry["width"], entry["height"])
            picture = draw_regions(preview, corners.tolist(), [r["caption"] for r in shown])
            name = f"{number}_{as_file_name(str(entry['image_id']))}.jpg"
            yield self.output.write_picture(name, picture)
