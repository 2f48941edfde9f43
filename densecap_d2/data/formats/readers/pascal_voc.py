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
    """Add the file's one image with its objects, difficult ones included. Parts are skipped."""

    def add_image(root: Element) -> None:
        name = (root.findtext("filename") or "").strip() or file.path.stem
        name += "" if fields.looks_like_image(name) else ".jpg"
        row = builder.add_sole_image(file.folder, name, stated_size(root))
        objects = [each for each in root.iter("object") if each.findtext("deleted") != "1"]
        first = _first_pixel(root)
        parse_parts(objects, "object", lambda each: _add(builder, row, each, first))
        deleted = [each for each in root.iter("object") if each not in objects]
        parts = root.findall(".//part/bndbox")
        builder.skip("deleted_region", len(deleted))
        builder.skip("part_of_object", len(parts))
        if len(root.findall(".//xmin")) > len(root.findall(".//object/bndbox")) + len(parts):
            raise FieldError("it has a box that is not the <bndbox> of an <object> or a <part>.")

    parse_each([(str(file.path), file.xml)], add_image)


def stated_size(root: Element) -> tuple[int, int]:
    """Return the height and width under <size>."""
    return fields.image_size(root.findtext("size/height"), root.findtext("size/width"))


def bndbox(element: Element, first: int = 1) -> Box:
    """Return the box of a <bndbox>, whose pixels count from `first`."""
    x1, y1, x2, y2 = fields.box([element.findtext(name) for name in _CORNERS], _CORNERS)
    return shapes.from_corners([x1 - first, y1 - first, x2, y2])


def _first_pixel(root: Element) -> int:
    """VOC counts from 1. Label Studio, which names an <annotator>, and some others count from 0."""
    starts = [each for tag in _CORNERS[:2] for each in root.iterfind(f".//object/bndbox/{tag}")]
    has_zero = any(fields.number(each.text, each.tag) < 1 for each in starts)
    return 0 if has_zero or root.find("source/annotator") is not None else 1


def _add(builder: TableBuilder, row: int, element: Element, first: int) -> None:
    attributes = {
        each.findtext("name", ""): each.findtext("value", "").strip()
        for each in element.iterfind("attributes/attribute")
    }
    attributes |= {
        tag: text.strip() for tag in ("caption", "description") if (text := element.findtext(tag))
    }
    corners = [bndbox(each, first) for each in element.iterfind("bndbox")]
    boxes = [shapes.rotated(box, attributes.get("rotation")) for box in corners]
    if not boxes and (points := element.findall("polygon/pt")):
        boxes = [shapes.bounds([(point.findtext("x"), point.findtext("y")) for point in points])]
    if not boxes:
        raise FieldError("it has no <bndbox>.")
    for box in boxes:
        builder.add_region(row, box, attributes, element.findtext("name", "").strip())
