"""Runs a model on many files into one folder, in as many sittings and processes as it takes."""

import logging
import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import ijson
from detectron2.config import CfgNode
from detectron2.utils import comm

from ...data.formats.predictions import write_predictions
from ...data.media.ahead import read_ahead
from ...data.media.images import MAX_PIXELS, ImageError, Photo
from ...data.media.sources import Source
from ...data.media.videos import is_video, read_frames
from ...errors import OutputError
from ...layers import tune_for_cpu
from ...progress import progress
from ...storage.files import digest
from ...visualization.report import ReportImage
from ..distributed import gather_when_done
from .journal import Entry, Journal
from .output_folder import OutputFolder
from .predictor import CaptionPredictor

logger = logging.getLogger(__name__)

Frame = tuple[Source, Photo]
Notices = dict[str, Sequence[str]]


class FolderJob(ABC):
    """Takes sources through a journal into a folder. A subclass runs the model and writes results.

    Only what is new or changed goes through the model. Nothing is deleted before all else is
    written, so an interruption or an error leaves at least what there was.
    """

    def __init__(
        self,
        cfg: CfgNode,
        given: Mapping[Source, Any],
        output: OutputFolder,
        every: float | None,
        options: Mapping[str, Any],
    ) -> None:
        """Load the model.

        Args:
            given: the sources, each with whatever else the model is told about it, or None.
            every: the seconds between the frames of a video that are done, or None for no videos.
            options: those of `CaptionPredictor`. All but the batch's size change the results.
        """
        self.predictor = CaptionPredictor(cfg, **options)
        if hasattr(self.predictor, "model"):  # An ONNX runtime has none.
            tune_for_cpu(self.predictor.model)
        self.output, self._every = output, every
        self._side = MAX_PIXELS if any(given.values()) else self.predictor._side
        self._keys = {source: Journal.key(source.path, more) for source, more in given.items()}
        settings = sorted(item for item in options.items() if item[0] != "batch_size")
        name = digest([output.command, self.predictor._digest, settings, every])
        self._journal = Journal(output.journals / name)

    def run(self) -> int:
        """Bring the folder up to date, and return how many files have failed."""
        is_main = comm.is_main_process()
        with self.output.locked() if is_main else nullcontext():
            self._journal.reload()
            try:
                shares = gather_when_done(self._run_share())
            except (KeyboardInterrupt, OutputError):
                if is_main:
                    self._write_unfinished_records()
                raise
            unreadable = sorted(line for share in shares for line in share)
            failures: Notices = {"Files that could not be read": unreadable}
            if is_main:
                self._journal.reload()
                self.write_records()
                self._delete_outdated(self.write_rest(failures))
        return sum(map(len, failures.values()))

    @abstractmethod
    def infer(self, frames: Iterator[Frame]) -> Iterator[dict[str, Any]]:
        """Yield what the journal is to keep of each frame. Its regions are the "results"."""

    @abstractmethod
    def records(self) -> Iterator[dict[str, Any]]:
        """Yield the items of the JSON file of results, each with its "file_name"."""

    def write_records(self) -> None:
        """Write the JSON file of results."""
        write_predictions(self.output.predictions, self.records(), self.output.command)

    @abstractmethod
    def write_rest(self, failures: Notices) -> Iterable[str]:
        """Write the report and any other files, and return the relative paths of the pictures.

        Args:
            failures: a line for each file that has failed, under headings. It may add more.
        """

    def entries(self) -> Iterator[tuple[Source, Entry]]:
        """Yield the journal's entries in the order of the sources, each with its "image_id"."""
        for source, key in self._keys.items():
            for entry in self._journal.entries(key):
                frame = entry["frame"]
                image_id = source.image_id if frame is None else f"{source.image_id}@{frame}"
                yield source, entry | {"image_id": image_id}

    def report_images(self) -> Iterator[tuple[Source, Entry, ReportImage]]:
        """Yield each entry with what every report shows of it."""
        for source, entry in progress(self.entries(), unit="image", description="Report"):
            previews, size = self.output.previews(entry), (entry["width"], entry["height"])
            image = ReportImage(name_of(source), previews, *size, entry["results"], entry["time"])
            yield source, entry, image

    def _run_share(self) -> list[str]:
        """Do this process's share of what is left, and return a line for each unreadable file."""
        unreadable: list[str] = []
        waiting: deque[Entry] = deque()

        def read(item: tuple[Source, list[Entry]]) -> Iterable[tuple[Entry, Photo]]:
            frames = self._frames_to_do(*item)
            return frames if is_video(item[0].path) else list(frames)

        def frames() -> Iterator[Frame]:
            share = list(self._keys)[comm.get_rank() :: comm.get_world_size()]
            sources = progress(share, unit="file", show=comm.is_main_process())
            items = ((x, list(self._journal.entries(self._keys[x]))) for x in sources)
            for (source, _), result in read_ahead(read, items):
                try:
                    for entry, photo in result():
                        waiting.append(entry)
                        yield source, photo
                except ImageError as error:
                    logger.warning("Skipped %s", error)
                    unreadable.append(str(error).replace(source.path, name_of(source), 1))

        for found in self.infer(frames()):
            self._journal.add(waiting.popleft() | found)
        return unreadable

    def _frames_to_do(self, source: Source, entries: list[Entry]) -> Iterator[tuple[Entry, Photo]]:
        """Write the previews that a source lacks, and yield its frames that have no results."""
        if self._every is None and is_video(source.path):
            raise ImageError(f"{source.path}: it is a video, which only `densecap predict` takes.")
        key = self._keys[source]
        done = {e["frame"]: self.output.has_previews(e) for e in entries}
        complete = {number for number, has_previews in done.items() if has_previews}
        frames = read_frames(source.path, every=self._every or 0, skip=complete, side=self._side)
        for photo, number, time in frames:
            height, width = photo.size
            entry = {"key": key, "frame": number, "time": time, "width": width, "height": height}
            if not self.output.has_previews(entry):
                self.output.write_previews(entry, photo.pixels)
            if number not in done:
                yield entry, photo

    def _write_unfinished_records(self) -> None:
        """Write what is done, unless that would lose a result or disagree with a report."""
        if self.output.report.exists():
            return
        self._journal.reload()
        if self.output.predictions.exists():
            with self.output.predictions.open("rb") as stream:
                try:
                    before = Counter(ijson.items(stream, "item.file_name"))
                except (ijson.JSONError, TypeError):  # It is another program's file.
                    return
            if not before <= Counter(record["file_name"] for record in self.records()):
                return
        self.write_records()

    def _delete_outdated(self, pictures: Iterable[str]) -> None:
        previews = (name for _, entry in self.entries() for name in self.output.previews(entry))
        current = {*pictures, *previews}
        try:
            self.output.keep_only(current)
            self._journal.keep_only(self._keys.values())
        except PermissionError as error:
            raise OutputError(f"{error.filename} is outdated, and cannot be deleted.") from None


def name_of(source: Source) -> str:
    """Return as much of a source's path as other people may see."""
    return source.name or os.path.basename(source.path)
