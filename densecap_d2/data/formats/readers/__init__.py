"""Which format is a file in? Each module here recognises one format and reads it."""

from typing import Protocol

from ....errors import InputError
from ..builder import TableBuilder
from ..fields import shown
from ..label_file import LabelFile
from . import (
    azure,
    coco,
    createml,
    csv_table,
    cvat,
    densecap,
    densecap_pytorch,
    entities,
    flickr_captions,
    florence2,
    florence2_output,
    grit,
    hugging_face,
    json_records,
    kaggle_flickr30k,
    label_studio,
    label_studio_min,
    labelme,
    makesense,
    odvg,
    open_images,
    paligemma,
    pascal_voc,
    phrase_localization,
    via,
    yolo,
    yolo_keras,
)


class Reader(Protocol):
    """States what the module of a format provides."""

    NAME: str

    def recognises(self, file: LabelFile) -> bool:
        """Return whether the file's start shows this format."""

    def read(self, file: LabelFile, builder: TableBuilder) -> None:
        """Add each region or count it as skipped, or raise an `InputError` that names the place."""


ONE_FILE_AN_IMAGE: tuple[Reader, ...] = (
    entities,
    pascal_voc,
    labelme,
    florence2_output,
    azure,
    createml,
)
# These leave it to the file's author whether four numbers are corners or have a size.
PLAIN: tuple[Reader, ...] = (coco, hugging_face, json_records, csv_table)
# The first that recognises a file reads it. COCO leads, as it alone streams a large JSON object.
READERS: tuple[Reader, ...] = (
    coco,
    *ONE_FILE_AN_IMAGE,
    cvat,
    via,
    label_studio,
    label_studio_min,
    paligemma,
    florence2,
    odvg,
    phrase_localization,
    densecap,
    densecap_pytorch,
    grit,
    hugging_face,
    json_records,
    kaggle_flickr30k,
    open_images,
    csv_table,
    makesense,
    yolo,
    yolo_keras,
    flickr_captions,
)


def reader_of(file: LabelFile) -> Reader:
    """Return the reader of a file's format, or say what was found in its place."""
    for reader in READERS:
        if reader.recognises(file):
            return reader
    if file.syntax == "text":
        line = next((n for n, text in enumerate(file.first_lines, 1) if text.strip()), 1)
        raise InputError(
            f"{file.path}, line {line}: found {shown(file.first_line)}, which is neither JSON nor "
            'a header. A table needs the columns "file_name" and "caption" (or "class"), and for '
            'regions "x", "y", "width" and "height".'
        )
    content = (
        f"XML with the root <{file.xml.tag}>"
        if file.syntax == "xml"
        else f"an object with the keys {shown(list(file.first))}"
    )
    raise InputError(
        f"{file.path} holds {content}, which is no format of docs/data.md and lists no image. "
        'Export it as COCO, or as a list of {"file_name", "bbox", "caption"}.'
    )
