"""Reads Pascal VOC's XML, as LabelImg, CVAT and Roboflow also write it."""

from xml.etree.ElementTree import Element

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "Pascal VOC"

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def recognises(file: LabelFile) -> bool:
    """Return whether the root is <annotation>."""
    return file.xml.tag == "annotation"


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the file's one image with its objects, difficult ones included, but not their parts."""

    def add_image(root: Element) -> None:
        name = (root.findtext("filename") or "").strip() or file.path.stem
        name += "" if fields.looks_like_image(name) else ".jpg"
        row = builder.add_sole_image(file.folder, name, stated_size(root))
        parse_parts(root.findall("object"), "object", lambda each: _add(builder, row, each))

    parse_each([(str(file.path), file.xml)], add_image)


def stated_size(root: Element) -> tuple[int, int]:
    """Return the height and width under <size>."""
    return fields.image_size(root.findtext("size/height"), root.findtext("size/width"))


def bndbox(element: Element) -> Box:
    """Return the box of a <bndbox>, whose pixels count from 1 and include both ends."""
    x1, y1, x2, y2 = fields.box([element.findtext(name) for name in _CORNERS], _CORNERS)
    return shapes.from_corners([x1 - 1, y1 - 1, x2, y2])


def _add(builder: TableBuilder, row: int, element: Element) -> None:
    attributes = {
        each.findtext("name", ""): each.findtext("value", "").strip()
        for each in element.iterfind("attributes/attribute")
    }
    attributes |= {
        tag: text.strip() for tag in ("caption", "description") if (text := element.findtext(tag))
    }
    if (corners := element.find("bndbox")) is not None:
        box = shapes.rotated(bndbox(corners), attributes.get("rotation"))
    elif points := element.findall("polygon/pt"):
        box = shapes.bounds([(point.findtext("x"), point.findtext("y")) for point in points])
    else:
        raise FieldError("it has no <bndbox>.")
    builder.add_region(row, box, attributes, element.findtext("name", "").strip())
