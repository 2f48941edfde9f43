"""Finding a loose file among the images of an annotation file."""

import os
from collections import defaultdict
from pathlib import PurePath

from ..formats.fields import image_id
from ..formats.table import Records, without_regions
from ..media.sources import Source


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
