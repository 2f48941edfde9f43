"""Flickr30k Entities (Plummer et al. 2015) as published: Annotations/*.xml and Sentences/*.txt.

Each distinct phrase of a coreference chain is a region. Its box is the union of the chain's boxes.
"""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from ...errors import InputError
from ...storage.files import require
from . import fields
from .builder import TableBuilder
from .fields import Box, FieldError
from .text_file import open_text, read_text

_MENTION = re.compile(r"\[/EN#(\d+)\S* ([^\[\]]*)\]")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_LAYOUT = "Flickr30k Entities has Annotations/NAME.xml beside Sentences/NAME.txt."


def read_entities(path: Path, builder: TableBuilder) -> None:
    """
    Args:
        path: the folder of both folders, one of them, or one XML file.
    """
    if path.is_dir():
        root = path.absolute().parent if path.name in ("Annotations", "Sentences") else path
        files = sorted((root / "Annotations").glob("[!.]*.xml"))
        if not files:
            raise InputError(f"{path} is a folder, and holds no Annotations/*.xml. {_LAYOUT}")
    else:
        root, files = path.absolute().parent.parent, [path]
    for file in files:
        try:
            tree = ElementTree.fromstring(read_text(file).lstrip())
            size = fields.image_size(tree.findtext("size/height"), tree.findtext("size/width"))
            row, boxes = builder.add_image(None, f"{file.stem}.jpg", size), _chain_boxes(tree)
        except ElementTree.ParseError as error:
            raise InputError(f"{file}: this is not valid XML ({error}).") from None
        except FieldError as error:
            raise error.at(str(file)) from None
        sentences, seen = require(root / "Sentences" / f"{file.stem}.txt", _LAYOUT), set()
        with open_text(sentences) as stream:
            for number, line in enumerate(stream, 1):
                try:
                    mentions = _MENTION.findall(line)
                    if len(mentions) != line.count("[/EN#"):
                        raise FieldError('a phrase is not of the form "[/EN#12/people a man]".')
                    for chain, phrase in mentions:
                        if chain in boxes and (chain, phrase.lower()) not in seen:
                            seen.add((chain, phrase.lower()))
                            builder.add_phrase(row, boxes[chain], fields.caption(phrase))
                except FieldError as error:
                    raise error.at(f"{sentences}, line {number}") from None


def _chain_boxes(tree: ElementTree.Element) -> dict[str, Box]:
    corners = defaultdict(list)
    for count, thing in enumerate(tree.iterfind("object"), 1):
        for box in thing.iterfind("bndbox"):
            try:
                found = fields.box([box.findtext(name) for name in _CORNERS], _CORNERS)
            except FieldError as error:
                raise FieldError(f"object {count}: {error}") from None
            for name in thing.iterfind("name"):
                corners[(name.text or "").strip()].append(found)
    boxes = {}
    for chain, some in corners.items():
        lefts, tops, rights, bottoms = zip(*some, strict=True)
        x, y = min(lefts) - 1, min(tops) - 1  # its pixels count from 1, and both ends are included
        boxes[chain] = (x, y, max(rights) - x, max(bottoms) - y)
    return boxes
