"""Reads "CVAT for images 1.1"."""

from xml.etree.ElementTree import Element

from ....errors import InputError
from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "CVAT XML"

_CORNERS = ("xtl", "ytl", "xbr", "ybr")
_TOP = ("version", "meta", "image")
_MASK = ("left", "top", "width", "height")


def recognises(file: LabelFile) -> bool:
    """Return whether the root is <annotations>."""
    return file.xml.tag == "annotations"


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each image with its shapes. A tag describes no region, and is left out."""
    if file.xml.find("track") is not None:
        raise InputError(f'{file.path} holds a video\'s tracks. Export "CVAT for images" instead.')
    # A list to choose from, or a number, is no text, whatever its values look like.
    not_texts = {
        (label.findtext("name"), attribute.findtext("name"))
        for label in file.xml.iterfind("meta//label")
        for attribute in label.iterfind("attributes/attribute")
        if attribute.findtext("input_type", "text") != "text" and not builder.options.text
    }

    def add_shape(row: int, shape: Element) -> None:
        attributes = {
            each.get("name", ""): (each.text or "").strip()
            for each in shape.iterfind("attribute")
            if (shape.get("label"), each.get("name")) not in not_texts
        }
        if shape.tag != "tag":
            builder.add_region(row, _box(shape), attributes, shape.get("label"))

    def add_image(image: Element) -> None:
        if builder.takes_split(image.get("subset")):
            size = fields.image_size(image.get("height"), image.get("width"))
            folder = image.get("subset", "") if has_namesakes else ""
            row = builder.add_sole_image(folder, image.get("name"), size)
            builder.set_split(row, image.get("subset"))
            parse_parts(list(image), "shape", lambda shape: add_shape(row, shape))

    if unknown := [each.tag for each in file.xml if each.tag not in _TOP and len(each)]:
        raise InputError(f"{file.path}: CVAT has no <{unknown[0]}>, which may hold regions.")
    # A project keeps each subset's images in a folder, so two subsets may use one name.
    names = [image.get("name") for image in file.xml.iterfind("image")]
    has_namesakes = len(set(names)) < len(names)
    images = enumerate(file.xml.iterfind("image"), 1)
    parse_each(((f"{file.path}, image {count}", image) for count, image in images), add_image)


def _box(shape: Element) -> Box:
    if shape.tag == "box":
        box = shapes.from_corners([shape.get(name) for name in _CORNERS], _CORNERS)
        return shapes.rotated(box, shape.get("rotation"))
    if shape.tag == "ellipse":
        values = [shape.get(name) for name in ("cx", "cy", "rx", "ry")]
        return shapes.ellipse(values, shape.get("rotation"))
    if shape.tag == "mask":
        return fields.box([shape.get(name) for name in _MASK], _MASK)
    if shape.tag == "cuboid":
        names = [name for name in shape.attrib if name.startswith("x")]
        return shapes.bounds([(shape.get(name), shape.get(f"y{name[1:]}")) for name in names])
    # A skeleton keeps its points in its children.
    texts = [part.get("points") for part in shape.iter() if part.get("outside") != "1"]
    if not (points := [pair.split(",") for text in texts if text for pair in text.split(";")]):
        raise FieldError(f"<{shape.tag}> has neither corners nor points.")
    return shapes.bounds(points)
