"""Describes many photographs into one folder, and into sidecars beside them."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode

from ...data.formats.descriptions import write_description_table
from ...data.media.sources import Source
from ...errors import InputError
from ...progress import progress
from ...storage.outputs import require_replaceable
from ...visualization import without_repeats
from ...visualization.report import write_report
from .folder_job import FolderJob, Frame, Notices, name_of
from .journal import Entry
from .output_folder import OutputFolder
from .sidecars import SidecarWriter

logger = logging.getLogger(__name__)

RECORDS, TABLE = "descriptions.json", "descriptions.csv"


def describe_files(
    cfg: CfgNode, sources: Sequence[Source], folder: Path, *, xmp: bool = False, **options: Any
) -> int:
    """Bring a folder's descriptions and `report.html` up to date with the sources.

    Args:
        xmp: also bring each photograph's sidecar up to date.
        options: those of `CaptionPredictor`.

    Returns:
        How many photographs could not be read, or did not get their sidecar.
    """
    output = OutputFolder(folder, "describe", RECORDS)
    output.require_room(sources, pictures=False)
    require_replaceable([folder / TABLE], output.command)
    return _DescriptionJob(cfg, sources, output, xmp, options).run()


class _DescriptionJob(FolderJob):
    def __init__(
        self,
        cfg: CfgNode,
        sources: Sequence[Source],
        output: OutputFolder,
        xmp: bool,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(cfg, dict.fromkeys(sources), output, None, options)
        self._xmp = xmp

    def infer(self, frames: Iterator[Frame]) -> Iterator[dict[str, Any]]:
        for found in self.predictor.describe_each(photo for _, photo in frames):
            yield {"results": found.pop("regions")} | found

    def records(self) -> Iterator[dict[str, Any]]:
        return (_record(source, entry) for source, entry in self.entries())

    def write_rest(self, failures: Notices) -> Iterable[str]:
        write_description_table(self.output.path / TABLE, self.records())
        if self._xmp:
            failures["Photographs whose sidecar was not written"] = list(self._write_sidecars())
        images = (
            image._replace(sentence=entry["caption"], keywords=entry["keywords"])
            for _, entry, image in self.report_images()
        )
        write_report(self.output.report, images, failures, command=self.output.command)
        return ()

    def _write_sidecars(self) -> Iterator[str]:
        """Write the sidecars with the confident regions, and yield a line for each failure."""
        writer, least = SidecarWriter(), self.predictor.cfg.TEST.KEYWORD_SCORE
        for source, entry in progress(self.entries(), unit="image", description="Sidecars"):
            regions = [x for x in without_repeats(entry["results"]) if x["score"] >= least]
            try:
                writer.write(Path(source.path), _record(source, entry) | {"regions": regions})
            except InputError as error:
                logger.warning("%s: %s", source.path, error)
                yield f"{name_of(source)}: {error}"


def _record(source: Source, entry: Entry) -> dict[str, Any]:
    record = {"image_id": entry["image_id"], "file_name": source.path}
    record |= {key: entry[key] for key in ("width", "height", "caption", "keywords")}
    return record | {"regions": entry["results"]}
