"""Captions the regions of many images and videos into one folder."""

import logging
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import starmap, tee
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm

from ...data import Records, read_image
from ...data.datasets.matching import GivenBoxes, rows_of_files
from ...data.media.images import Photo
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
from .predictor import Results

logger = logging.getLogger(__name__)

_REGIONS_DRAWN = 10
_NAMES_SHOWN = 5


def caption_files(
    cfg: CfgNode,
    sources: Sequence[Source],
    folder: Path,
    *,
    boxes: Mapping[Source, GivenBoxes] | None = None,
    truth: Records | None = None,
    inputs: Sequence[StrPath | None] = (),
    pictures: bool = False,
    every: float = 1.0,
    **options: Any,
) -> int:
    """Bring a folder's `predictions.json`, `report.html` and pictures up to date with the sources.

    Args:
        boxes: the boxes to caption in each source, with their names. One that has none is left out.
        truth: a data set, against which the report marks hits and misses.
        inputs: the files that `boxes` and `truth` came from, which must not be replaced.
        pictures: draw each image with its captions. A folder that has pictures always gets them.
        every: the seconds between the frames of a video that are captioned.
        options: those of `CaptionPredictor`.

    Returns:
        How many files could not be read.
    """
    if boxes and not cfg.MODEL.NAMES and any(any(each.names) for each in boxes.values()):
        logger.warning("This model takes no names, so the boxes' classes are not used.")
        boxes = {s: each._replace(names=[None] * len(each.names)) for s, each in boxes.items()}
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
        boxes: Mapping[Source, GivenBoxes] | None,
        truth: Records | None,
        pictures: bool,
        every: float,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(cfg, boxes or dict.fromkeys(sources), output, every, options)
        self._sources, self._boxes, self._truth, self._pictures = sources, boxes, truth, pictures
        self._true_rows = rows_of_files(truth, [s.path for s in sources]) if truth else {}
        self._unwritable = self._unwritable_names()

    def infer(self, frames: Iterator[Frame]) -> Iterator[dict[str, Any]]:
        if self._boxes:
            found = self._caption_boxes(frames, self._boxes)
        else:
            found = self.predictor.each(photo for _, photo in frames)
        return ({"results": results} for results in found)

    def _caption_boxes(
        self, frames: Iterator[Frame], given: Mapping[Source, GivenBoxes]
    ) -> Iterator[Results]:
        """Caption each box as its name. One that the model cannot write is itself the caption."""
        waiting: deque[GivenBoxes] = deque()

        def images() -> Iterator[Photo]:
            for source, photo in frames:
                waiting.append(given[source])
                yield photo

        def their_boxes() -> Iterator[GivenBoxes]:
            while waiting:
                yield waiting.popleft()

        boxes, names, asked = tee(their_boxes(), 3)
        writable = ([None if n in self._unwritable else n for n in each.names] for each in names)
        for results in self.predictor.each(images(), (each.boxes for each in boxes), writable):
            yield [
                result | {"caption": name, "name": name} if name in self._unwritable else result
                for result, name in zip(results, next(asked).names, strict=True)
            ]

    def _unwritable_names(self) -> dict[str, int]:
        """Return how many boxes have each name that the model cannot write, and warn of them."""
        counts = Counter(filter(None, (n for x in (self._boxes or {}).values() for n in x.names)))
        unwritable = {
            n: count for n, count in counts.most_common() if not self.predictor.can_name(n)
        }
        if unwritable and comm.is_main_process():
            logger.warning(
                "The model cannot write %d of the names, such as %s. Their %d boxes have the name "
                "alone as their caption. --names none leaves all names to the model.",
                len(unwritable),
                ", ".join(map(repr, list(unwritable)[:_NAMES_SHOWN])),
                sum(unwritable.values()),
            )
        return unwritable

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
        return {
            "Not in the truth": unknown,
            "Left out, as they have no boxes": left_out,
            "Names that the model cannot write, which stand alone as captions": [*self._unwritable],
        }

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
