"""Reads an answer of Azure's Image Analysis 4.0, saved under its image's name."""

from typing import Any

from .. import fields
from ..builder import TableBuilder
from ..columns import require_no_other_box
from ..fields import field, parse_each, parse_parts
from ..label_file import LabelFile

NAME = "Azure's Image Analysis"

# The first of these that an answer has gives its regions.
_DESCRIBED = ("denseCaptionsResult", "objectsResult")
_FEATURES = (*_DESCRIBED, "peopleResult", "smartCropsResult", "readResult")


def recognises(file: LabelFile) -> bool:
    """Return whether the file has the result of a feature that describes regions or the image."""
    return not file.first.keys().isdisjoint((*_DESCRIBED, "captionResult"))


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the dense captions, or else the objects, or else the caption of the whole image."""

    def add(row: int, box: fields.Box | None, item: Any) -> None:
        text = fields.caption(field(item, "text", "name"))
        score = fields.optional_number(item.get("confidence"), "confidence")
        builder.add_phrase(row, box, text, score, is_class="text" not in item)

    def add_region(row: int, region: Any) -> None:
        box = fields.box([field(field(region, "boundingBox"), key) for key in "xywh"])
        tags = fields.listed(region.get("tags", []), '"tags"')  # An object's best tag is its first.
        add(row, box, tags[0] if tags else region)

    def add_answer(answer: Any) -> None:
        require_no_other_box(fields.mapping(answer, "the answer"), *_FEATURES)
        about = fields.mapping(answer.get("metadata") or {}, '"metadata"')
        size = fields.image_size(about.get("height"), about.get("width"))
        row = builder.add_sole_image(file.folder, fields.image_named_after(file.path), size)
        results = {key: _items(answer[key]) for key in _FEATURES if answer.get(key) is not None}
        if feature := next((key for key in _DESCRIBED if key in results), None):
            parse_parts(results.pop(feature), "region", lambda region: add_region(row, region))
        else:
            add(row, None, field(answer, "captionResult"))
        builder.skip("other_feature", sum(map(len, results.values())))

    parse_each(file.records("answer"), add_answer)


def _items(result: Any) -> list[Any]:
    """Return a feature's regions. Those of "readResult" are the lines of its blocks."""
    items = fields.listed(field(result, "values", "blocks"), '"values"')
    if "values" in result:
        return items
    return [line for block in items for line in fields.listed(field(block, "lines"), '"lines"')]
