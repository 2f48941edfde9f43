"""Finding a loose file among the images of an annotation file."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from ...errors import InputError
from ..formats import read_boxes
from ..formats.fields import image_id
from ..formats.table import Records, without_regions
from ..media.sources import Source

logger = logging.getLogger(__name__)


class ImageFinder:
    def __init__(self, records: Records) -> None:
        self._by_name = defaultdict(list)
        self._by_id = {}
        for row, record in enumerate(without_regions(records)):
            parts = PurePath(record["file_name"]).parts
            self._by_name[parts[-1]].append((parts, row))
            self._by_id[image_id(record["image_id"])] = row

    def row(self, source: Source) -> int | None:
        """The one image whose name is the longest ending of the file's path; or else by its id."""
        path = PurePath(os.path.abspath(source.path)).parts
        fits = [
            (len(parts), row)
            for parts, row in self._by_name[path[-1]]
            if path[-len(parts) :] == parts
        ]
        return max(fits)[1] if fits else self._by_id.get(source.image_id)


def given_boxes(sources: Sequence[Source], path: Path) -> dict[Source, list[list[float]]]:
    """Return the boxes that a file gives each input, in their order, as x, y, width, height."""
    table = read_boxes(path)
    finder = ImageFinder(table)
    rows = {source: row for source in sources if (row := finder.row(source)) is not None}
    if not rows:
        raise InputError(
            f"{path} has no box for any input. Its first image is {table.file_names[0]}."
        )
    if len(rows) < len(sources):
        logger.warning("%d inputs are not in %s, and are left out.", len(sources) - len(rows), path)
    if unused := len(table) - len(set(rows.values())):
        logger.warning("%d images of %s are not among the inputs.", unused, path)
    # The file's own ids, so that the results can be joined to it again.
    return {
        Source(source.path, table.image_ids[row]): [r["bbox"] for r in table[row]["annotations"]]
        for source, row in rows.items()
    }
