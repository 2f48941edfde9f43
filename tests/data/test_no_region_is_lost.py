"""Every region in a file is read, or counted as skipped with its reason, or the file is refused."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from densecap_d2 import DenseCapError
from densecap_d2.cli import main
from densecap_d2.data import read_annotations

from . import label_files as files
from .label_files import REGIONS, WRITERS, each, lines, save
from .test_tool_formats import ANY_REGIONS, MIN, VOC, one, studio_task

WORD = re.compile(r"(?<![\\\w])[A-Za-z_]\w*")


def with_one_word_unknown(text):
    """Yield the text with each key, tag, kind or token in turn changed to one that no reader knows.

    Every region's numbers stay in the file.
    """
    for match in WORD.finditer(text):
        before, after = text[: match.start()], text[match.end() :]
        if text.startswith("<") and before.endswith("<"):
            after = after.replace(f"</{match[0]}>", "</novel>", 1)
        yield before + "novel" + after


def assert_accounts_for_all(path, content, count):
    try:
        table = read_annotations(save(path, content))
    except DenseCapError as error:
        table = str(error)
    if isinstance(table, str):
        assert str(path) in table
        return
    skipped = dict(table.origin.skipped)
    read = len(table.boxes) if table.has_boxes else 0
    # A file that is passed over counts once, however many regions it has.
    assert read + sum(skipped.values()) >= count or "other_file" in skipped, content


def spoiled_copies(content):
    if not isinstance(content, dict):
        return list(with_one_word_unknown(content))
    name, text = next(iter(content.items()))
    texts = [*with_one_word_unknown(text), text.replace(" ", " novel ", 1)]
    return [type(content)(content | {name: spoiled}) for spoiled in texts]


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
def test_no_unknown_word_makes_a_region_vanish(write, tmp_path):
    for content in spoiled_copies(write(REGIONS)):
        assert_accounts_for_all(tmp_path / "labels", content, len(each(REGIONS)))


@settings(max_examples=40)
@given(st.sampled_from(WRITERS), ANY_REGIONS, st.integers(0))
def test_nor_does_it_in_any_other_regions(tmp_path, write, regions, choice):
    copies = spoiled_copies(write(regions))
    path = tmp_path / write.__name__
    assert_accounts_for_all(path, copies[choice % len(copies)], len(each(regions)))


def studio(*results, data=None, key="annotations", **task):
    size = {"original_width": 200, "original_height": 100}
    results = [{"id": "r", "from_name": f"c{n}"} | size | r for n, r in enumerate(results)]
    return json.dumps([{"data": data or {"image": "a.jpg"}, key: [{"result": results}]} | task])


def via(*attributes):
    shape = {"name": "rect", "x": 20, "y": 10, "width": 40, "height": 20}
    regions = [{"shape_attributes": shape, "region_attributes": each} for each in attributes]
    return json.dumps({"a.jpg1": {"filename": "a.jpg", "regions": regions}})


def labelme(*shapes):
    keys = ("label", "group_id", "points")
    return json.dumps(
        {"imagePath": "a.jpg", "shapes": [dict(zip(keys, s, strict=True)) for s in shapes]}
    )


def voc(*parts):
    return f"<annotation><filename>a.jpg</filename>{''.join(parts)}</annotation>"


def bndbox(*numbers):
    pairs = zip(("xmin", "ymin", "xmax", "ymax"), numbers, strict=True)
    return f"<bndbox>{''.join(f'<{tag}>{n}</{tag}>' for tag, n in pairs)}</bndbox>"


def prompted(prefix, suffix, side=1000):
    return one(width=side, height=side, prefix=prefix, suffix=suffix)


def poly(*numbers):
    return f"<poly>{''.join(f'<loc_{n}>' if n else '<sep>' for n in numbers)}</poly>"


BOX, PLACE = [20, 10, 40, 20], {"x": 10, "y": 10, "width": 20, "height": 20}
DOG = {"value": PLACE | {"rectanglelabels": ["dog"]}}
VERTICES = {"vertices": [{"x": 10, "y": 30}, {"x": 30, "y": 10}, {"x": 20, "y": 20}]}
TWO_IMAGES = {"image": "before.jpg", "after": "a.jpg"}
READINGS = {
    "vector": (
        studio({"value": VERTICES | {"closed": True}}, {"value": VERTICES | {"text": ["a dog"]}}),
        [(BOX, "a dog")],
    ),
    "taxonomy": (
        studio({"value": PLACE}, {"value": PLACE | {"taxonomy": [["Animal", "Dog"]]}}),
        [(BOX, "Dog")],
    ),
    "second image": (studio(DOG | {"to_name": "after"}, data=TWO_IMAGES), [(BOX, "dog")]),
    "list of images": (
        studio(DOG | {"item_index": 1}, data={"pages": ["z.jpg", "a.jpg"]}),
        [(BOX, "dog")],
    ),
    "one id twice": (studio(*[DOG | {"from_name": "c"}] * 2), [(BOX, "dog")] * 2),
    "scored prediction": (studio(DOG | {"score": 0.9}, key="predictions"), [(BOX, "dog", 0.9)]),
    "check boxes": (
        via({"animal": {"dog": True, "cat": False}}, {"animal": {"cat": True}}),
        [(BOX, "dog"), (BOX, "cat")],
    ),
    "check boxes beside a class": (via({"type": "dog", "q": {"good": True}}), [(BOX, "dog")]),
    "numbers among texts": (
        via(*({"class": "car", "age": "3", "plate": text} for text in ("47", "AB 1", "3.50", ""))),
        [(BOX, "47"), (BOX, "AB 1"), (BOX, "3.50"), (BOX, "car")],
    ),
    "only numbers": (via({"bib": "47"}), [(BOX, "47")]),
    "group": (
        labelme(
            ("sofa", 0, [[20, 10], [30, 20]]),
            ("cat", 0, [[1, 1], [2, 2]]),
            ("sofa", 0, [[50, 20], [60, 30]]),
            ("cat", None, [[1, 1], [2, 2]]),
        ),
        [(BOX, "sofa"), *[([1, 1, 1, 1], "cat")] * 2],
    ),
    "voc from 0": (
        voc(*(f"<object><name>a</name>{bndbox(x, 5, 10, 10)}</object>" for x in (0, 5))),
        [([0, 5, 10, 5], "a"), ([5, 5, 5, 5], "a")],
    ),
    "polygon instances": (
        prompted(
            "<OPEN_VOCABULARY_DETECTION>",
            f"kite{poly(1, 1, 9, 2, 5, 9, 2, 8)}{poly(20, 20, 25, 21, 0, 30, 40, 22, 22)}",
        ),
        [([1.5, 1.5, 8, 8], "kite"), ([20.5, 20.5, 10, 20], "kite")],
    ),
    "florence's answers": (
        {
            "a.json": json.dumps(
                {
                    "<OD>": {"bboxes": [[1, 1, 5, 5]], "labels": ["cat"], "scores": [0.2]},
                    "<O>": {"polygons": [[[20, 10, 60, 20, 30, 30]]], "polygons_labels": ["kite"]},
                    "<OCR>": {
                        "quad_boxes": [[20, 10, 60, 10, 60, 30, 20, 30]],
                        "labels": ["</s>Hi"],
                    },
                }
            )
        },
        [([1, 1, 4, 4], "cat", 0.2), (BOX, "kite"), (BOX, "Hi")],
    ),
    "paligemma's tokens": (
        prompted(
            "segment dog", "<loc0010><loc0020><loc0030><loc0060> <seg012><seg003> dog<eos>", 1024
        ),
        [(BOX, "dog")],
    ),
}


@pytest.mark.parametrize(("content", "expected"), READINGS.values(), ids=READINGS)
def test_a_rarer_shape_or_value_is_read_as_what_it_is(tmp_path, capsys, content, expected):
    output = tmp_path / "out.json"
    assert main(["convert", str(save(tmp_path / "labels", content)), "--output", str(output)]) == 0
    records = json.loads(output.read_text())
    assert {record.pop("file_name") for record in records} == {"a.jpg"}
    assert [tuple(record.values()) for record in records] == expected


MASK = {"imageDataURL": "data:,", "bitmasklabels": ["dog"], "original_width": 9}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (studio({"value": MASK}), 'not known ."imageDataURL"'),
        (json.dumps([MIN | {"tag": [MASK]}]), 'not known ."imageDataURL"'),
        (studio(DOG | {"to_name": "right"}, data=TWO_IMAGES), "several could be the image"),
        (json.dumps([MIN | {"other": "b.jpg"}]), "several could be the image"),
        (via({"bib": "47", "age": "30"}), 'both "bib" and "age"'),
        (
            labelme(("a", 0, [[1, 1]])).replace('"group_id": 0', '"shape_type": "arc"'),
            '"arc" is not',
        ),
        (
            prompted("<OD>", f"kite{poly(1, 2, 3, 4)}cat<poly><loc_1><loc_2><loc_3><loc_4>"),
            "no box",
        ),
    ],
    ids=range(7),
)
def test_a_shape_or_value_that_is_not_known_is_refused(tmp_path, content, message):
    with pytest.raises(DenseCapError, match=f"labels.*{message}"):
        read_annotations(save(tmp_path / "labels", content))


PART = f"<part><name>head</name>{bndbox(2, 2, 5, 5)}</part>"
SEEN = {"boundingBox": {"x": 1, "y": 1, "w": 5, "h": 5}, "tags": [{"name": "cat"}]}
GUESS = studio_task(DOG["value"], DOG["value"])["annotations"]


@pytest.mark.parametrize(
    ("content", "skipped"),
    [
        (voc(f"<object><name>a</name>{PART}{bndbox(1, 1, 9, 9)}</object>"), {"part_of_object": 1}),
        (studio(DOG, predictions=GUESS, drafts=GUESS), {"not_submitted": 4}),
        (studio(DOG, {"id": "t", "value": {"text": ["a view"]}}), {"text_without_box": 1}),
        (
            lines([{"objectsResult": {"values": [SEEN]}, "peopleResult": {"values": [SEEN] * 2}}]),
            {"other_feature": 2},
        ),
        (
            {
                "a.json": labelme(("a", 0, [[1, 1], [5, 5]])),
                "b.xml": VOC.replace("annotation>", "doc>"),
            },
            {"other_file": 1},
        ),
    ],
    ids=lambda value: "".join(value)[-16:],
)
def test_check_counts_what_a_reader_skips(tmp_path, capsys, content, skipped):
    assert main(["check", str(save(tmp_path / "labels", content)), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"images": 1, "regions": 1, "skipped": skipped}


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path, caplog):
    content = '<?xml version="1.0" encoding="Shift_JIS"?>' + VOC.replace("a rusty crane", "赤い車")
    for encoding in ("shift_jis", "utf-8"):  # An editor that recodes it leaves the declaration.
        path = save(tmp_path / encoding, content.replace("Bär", ""), encoding)
        assert read_annotations(path).phrases(0)[0] == "赤い車"
    assert not caplog.text


def test_convert_warns_of_an_image_that_was_resized_after_it_was_labelled(tmp_path, capsys):
    photos = files.draw_photos(tmp_path / "photos", {"quay.jpg": (1600, 1200)})
    labels = save(tmp_path / "labels", files.cvat({"quay.jpg": REGIONS["quay.jpg"]}))
    assert main(["convert", str(labels), "--images", str(photos)]) == 0
    assert "is 1600 x 1200, but its annotations say 800 x 600" in capsys.readouterr().err
