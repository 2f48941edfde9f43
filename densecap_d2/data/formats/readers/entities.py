"""Reads Flickr30k Entities (Plummer et al. 2015): Annotations/*.xml beside Sentences/*.txt.

Each distinct phrase of a coreference chain is a region. Its box is the union of the chain's boxes.
"""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from ....storage.files import require
from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, parse_each, parse_parts
from ..label_file import LabelFile
from ..text_file import numbered_lines
from . import pascal_voc

NAME = "Flickr30k Entities"

_MENTION = re.compile(r"\[/EN#(\d+)\S* ([^\[\]]*)\]")
_LAYOUT = "Flickr30k Entities has Annotations/NAME.xml beside Sentences/NAME.txt."


def recognises(file: LabelFile) -> bool:
    """Return whether the file is like Pascal VOC's, in a folder beside "Sentences"."""
    return pascal_voc.recognises(file) and _sentences_of(file).parent.is_dir()


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add one image with the phrases of its sentences that have a box."""
    try:
        row = builder.add_image(None, f"{file.path.stem}.jpg", pascal_voc.stated_size(file.xml))
        boxes = _chain_boxes(file.xml)
    except FieldError as error:
        raise error.at(str(file.path)) from None
    sentences, added = require(_sentences_of(file), _LAYOUT), set()

    def add_sentence(line: str) -> None:
        mentions = _MENTION.findall(line)
        if len(mentions) != line.count("[/EN#"):
            raise FieldError('a phrase is not of the form "[/EN#12/people a man]".')
        for chain, phrase in mentions:
            if chain in boxes and (chain, phrase.lower()) not in added:
                added.add((chain, phrase.lower()))
                builder.add_phrase(row, boxes[chain], fields.caption(phrase))

    parse_each(numbered_lines(sentences), add_sentence)
    builder.skip("box_without_text", len(boxes.keys() - {chain for chain, _ in added}))


def _sentences_of(file: LabelFile) -> Path:
    return file.path.absolute().parent.parent / "Sentences" / f"{file.path.stem}.txt"


def _chain_boxes(root: Element) -> dict[str, Box]:
    by_chain = defaultdict(list)

    def add_object(element: Element) -> None:
        for box in map(pascal_voc.bndbox, element.iterfind("bndbox")):
            for name in element.iterfind("name"):
                by_chain[(name.text or "").strip()].append(box)

    parse_parts(root.findall("object"), "object", add_object)
    return {chain: shapes.union(boxes) for chain, boxes in by_chain.items()}
