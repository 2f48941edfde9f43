"""Captions many files into one folder, in as many sittings and processes as it takes."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from itertools import starmap
from pathlib import Path
from typing import Any

import ijson
import numpy as np
from detectron2.config import CfgNode
from detectron2.utils import comm
from numpy.typing import NDArray

from ...data import Records, read_image
from ...data.datasets.matching import rows_of_files
from ...data.formats.predictions import write_predictions
from ...data.media.images import ImageError
from ...data.media.sources import Source
from ...data.media.videos import read_frames
from ...errors import OutputError
from ...evaluation.marking import mark_record
from ...metrics import Meteor
from ...progress import progress
from ...storage.files import StrPath, as_file_name, digest
from ...structures.boxes import to_corners
from ...visualization import draw_regions, without_repeats
from ...visualization.report import ReportImage, write_report
from ..distributed import gather_when_done
from .journal import Entry, Journal
from .output_folder import OutputFolder
from .predictor import CaptionPredictor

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
    threshold: float = 0.0,
    top_k: int | None = None,
    precision: str = "float32",
    batch_size: int = 4,
    runtime: str = "torch",
) -> int:
    """Bring a folder's `predictions.json`, `report.html` and pictures up to date with the sources.

    Only what is new or changed is captioned. Nothing is deleted before all else is written, so an
    interruption or an error leaves at least what there was. The last five arguments are those of
    `CaptionPredictor`.

    Args:
        boxes: the boxes to caption in each source. A source that has none is left out.
        truth: a data set, against which the report marks hits and misses.
        inputs: the files that `boxes` and `truth` came from, which must not be replaced.
        pictures: draw each image with its captions. A folder that has pictures always gets them.
        every: the seconds between the frames of a video that are captioned.

    Returns:
        How many files could not be read.
    """
    output, is_main = OutputFolder(folder), comm.is_main_process()
    pictures = pictures or output.has_pictures()
    output.require_room(sources, pictures=pictures, inputs=inputs)
    options: dict[str, Any] = {"threshold": threshold, "top_k": top_k, "precision": precision}
    predictor = CaptionPredictor(cfg, batch_size=batch_size, runtime=runtime, **options)
    with output.locked() if is_main else nullcontext():
        journal = Journal(output.journals / digest([predictor._digest, options, every]))
        job = _Job(sources, boxes, truth, output, journal)
        try:
            shares = gather_when_done(job.caption(predictor, every))
        except (KeyboardInterrupt, OutputError):
            if is_main:
                job.write_unfinished_predictions()
            raise
        failures = sorted(failure for share in shares for failure in share)
        if is_main:
            job.finish(failures, pictures=pictures)
    return len(failures)


class _Job:
    """Holds one run's sources, and takes them through the journal into the folder."""

    def __init__(
        self,
        sources: Sequence[Source],
        boxes: Mapping[Source, Boxes] | None,
        truth: Records | None,
        output: OutputFolder,
        journal: Journal,
    ) -> None:
        self._boxes, self._truth, self._output, self._journal = boxes, truth, output, journal
        self._true_rows = rows_of_files(truth, [s.path for s in sources]) if truth else {}
        self._names = {s.path: s.name or os.path.basename(s.path) for s in sources}
        self._keys = {s: Journal.key(s.path, boxes and boxes[s]) for s in boxes or sources}

    def caption(self, predictor: CaptionPredictor, every: float) -> list[str]:
        """Do this process's share of what is left, and return a line for each unreadable file."""
        failures: list[str] = []
        waiting: deque[Entry] = deque()
        waiting_boxes: deque[Boxes] = deque()

        def images() -> Iterator[NDArray[np.uint8]]:
            share = list(self._keys)[comm.get_rank() :: comm.get_world_size()]
            for source in progress(share, unit="file", show=comm.is_main_process()):
                try:
                    for entry, pixels in self._frames_to_caption(source, every):
                        waiting.append(entry)
                        waiting_boxes.extend([self._boxes[source]] if self._boxes else [])
                        yield pixels
                except ImageError as error:
                    logger.warning("Skipped %s", error)
                    failures.append(str(error).replace(source.path, self._names[source.path], 1))

        def their_boxes() -> Iterator[Boxes]:
            while waiting_boxes:
                yield waiting_boxes.popleft()

        for results in predictor.each(images(), their_boxes() if self._boxes else None):
            self._journal.add(waiting.popleft() | {"results": results})
        return failures

    def finish(self, failures: Sequence[str], *, pictures: bool) -> None:
        """Write the results of all processes, and then delete what is outdated."""
        self._journal.reload()
        write_predictions(self._output.predictions, self._records())
        self._write_report(failures)
        current = {name for _, entry in self._entries() for name in self._output.previews(entry)}
        current.update(self._draw_pictures() if pictures else ())
        try:
            self._output.keep_only(current)
            self._journal.keep_only(self._keys.values())
        except PermissionError as error:
            raise OutputError(f"{error.filename} is outdated, and cannot be deleted.") from None

    def write_unfinished_predictions(self) -> None:
        """Write what is done, unless that would lose a result or disagree with a report."""
        if self._output.report.exists():
            return
        self._journal.reload()
        if self._output.predictions.exists():
            with self._output.predictions.open("rb") as stream:
                try:
                    before = Counter(ijson.items(stream, "item.file_name"))
                except (ijson.JSONError, TypeError):  # It is another program's file.
                    return
            if not before <= Counter(record["file_name"] for record in self._records()):
                return
        write_predictions(self._output.predictions, self._records())

    def _frames_to_caption(
        self, source: Source, every: float
    ) -> Iterator[tuple[Entry, NDArray[np.uint8]]]:
        """Write the previews that a source lacks, and yield its frames that have no results."""
        key = self._keys[source]
        done = {e["frame"]: self._output.has_previews(e) for e in self._journal.entries(key)}
        complete = {number for number, has_previews in done.items() if has_previews}
        for pixels, number, time in read_frames(source.path, every=every, skip=complete):
            height, width, _ = pixels.shape
            entry = {"key": key, "frame": number, "time": time, "width": width, "height": height}
            if not self._output.has_previews(entry):
                self._output.write_previews(entry, pixels)
            if number not in done:
                yield entry, pixels

    def _entries(self) -> Iterator[tuple[Source, Entry]]:
        """Yield the journal's entries in the order of the sources, each with its "image_id"."""
        for source, key in self._keys.items():
            for entry in self._journal.entries(key):
                frame = entry["frame"]
                image_id = source.image_id if frame is None else f"{source.image_id}@{frame}"
                yield source, entry | {"image_id": image_id}

    def _records(self) -> Iterator[dict[str, Any]]:
        for source, entry in self._entries():
            image = {"image_id": entry["image_id"], "file_name": source.path}
            image |= {} if entry["frame"] is None else {"time": entry["time"]}
            yield from (image | result for result in entry["results"])

    def _write_report(self, failures: Sequence[str]) -> None:
        captioned = {source.path for source in self._keys}
        truth, rows = self._truth, self._true_rows
        unknown = [
            self._names[source.path]
            for source, key in self._keys.items()
            if truth is not None and source.path not in rows and any(self._journal.entries(key))
        ]
        if unknown:
            logger.warning("%d inputs are not in the truth, and show no misses.", len(unknown))
        notices = {
            "Files that could not be read": failures,
            "Not in the truth": unknown,
            "Left out, as they have no boxes": [
                name for path, name in self._names.items() if path not in captioned
            ],
        }

        with Meteor() if rows else nullcontext() as meteor:

            def image(source: Source, entry: Entry) -> ReportImage:
                results, true_regions = entry["results"], None
                if truth and meteor and (row := rows.get(source.path)) is not None:
                    results, true_regions = mark_record(results, truth[row], meteor)
                name, previews = self._names[source.path], self._output.previews(entry)
                size = entry["width"], entry["height"]
                return ReportImage(name, previews, *size, results, entry["time"], true_regions)

            entries = progress(self._entries(), unit="image", description="Report")
            images = starmap(image, entries)
            write_report(self._output.report, images, notices, given=bool(self._boxes))

    def _draw_pictures(self) -> Iterator[str]:
        """Draw each entry on its preview, and yield the pictures' relative paths."""
        entries = progress(self._entries(), unit="image", description="Pictures")
        for number, (_, entry) in enumerate(entries, 1):
            preview = read_image(self._output.path / self._output.previews(entry)[0])
            results = entry["results"]
            shown = list(results if self._boxes else without_repeats(results))[:_REGIONS_DRAWN]
            corners = to_corners([result["bbox"] for result in shown if "bbox" in result])
            corners = corners * max(preview.shape[:2]) / max(entry["width"], entry["height"])
            picture = draw_regions(preview, corners.tolist(), [r["caption"] for r in shown])
            name = f"{number}_{as_file_name(str(entry['image_id']))}.jpg"
            yield self._output.write_picture(name, picture)
