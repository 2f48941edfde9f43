"""What labelling tools and other models write reads right, or is refused with its cause."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from densecap_d2 import DenseCapError, register_dense_captions
from densecap_d2.data import load_dataset, read_annotations

from . import label_files as files
from .label_files import REGIONS, SIZES, WRITERS, each, lines, save
from .test_readers import spoiled

every_format = pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return files.draw_photos(tmp_path_factory.mktemp("photos"))


def assert_reads_as(records, regions, folder):
    read = sorted(
        (r["file_name"], a["caption"], a["bbox"]) for r in records for a in r["annotations"]
    )
    expected = sorted((str(folder / name), text, box) for name, box, text in each(regions))
    assert [row[:2] for row in read] == [row[:2] for row in expected]
    np.testing.assert_allclose([row[2] for row in read], [row[2] for row in expected], atol=0.9)


def only_regions(path, content):
    (record,) = read_annotations(save(path / "labels", content))
    return [(np.round(a["bbox"], 2).tolist(), a["caption"]) for a in record["annotations"]]


@every_format
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_each_format_gives_the_same_regions_on_the_same_files(write, encoding, photos, tmp_path):
    register_dense_captions("mine", save(tmp_path / "labels", write(REGIONS), encoding), photos)
    assert_reads_as(load_dataset("mine"), REGIONS, photos)


BOXES = st.tuples(*[st.integers(0, 140)] * 2, *[st.integers(3, 150)] * 2).map(list)
PHRASES = st.from_regex(r"a [a-zé犬'\"&,|{\[]{1,8} z", fullmatch=True)
ANY_REGIONS = st.fixed_dictionaries(
    {name: st.lists(st.tuples(BOXES, PHRASES), min_size=1, max_size=3) for name in SIZES}
)


@settings(max_examples=8)
@given(ANY_REGIONS)
def test_any_regions_come_back_from_every_format(photos, tmp_path_factory, regions):
    folder = tmp_path_factory.mktemp("any")
    for write in WRITERS:
        path = save(folder / write.__name__, write(regions))
        assert_reads_as(load_dataset(str(path), str(photos)), regions, photos)


@every_format
@settings(max_examples=20)
@given(data=st.data())
def test_a_spoiled_export_gives_records_or_an_error_with_its_name(write, tmp_path, data):
    content = write(REGIONS)
    text = next(iter(content.values())) if isinstance(content, dict) else content
    if text.startswith(("[", "{")):
        whole = text.splitlines()[0] if text.endswith("\n") else text
        text = json.dumps(data.draw(spoiled(json.loads(whole))))
    else:
        start = data.draw(st.integers(0, len(text)))
        text = text[:start] + text[start + data.draw(st.integers(1, 12)) :]
    try:
        outcome = list(read_annotations(save(tmp_path / "labels", text)))
    except DenseCapError as error:
        outcome = str(error)
    assert isinstance(outcome, list) or "labels" in outcome


def test_the_shared_samples_read_right(real_data, tmp_path):
    photos = files.draw_photos(tmp_path, {"photo1.jpg": (640, 480), "photo2.jpg": (500, 375)})
    kinds = [path.parent for path in real_data("../inputs").glob("*/expected.json")]
    assert kinds
    for kind in (kind for kind in kinds if kind.name != "corner_bbox"):
        records = load_dataset(str(next(kind.glob("labels*"))), str(photos))
        expected = json.loads((kind / "expected.json").read_text())
        if "captions" in records[0]:
            texts = {name: [r["caption"] for r in rows] for name, rows in expected.items()}
            assert {Path(r["file_name"]).name: r["captions"] for r in records} == texts
        else:
            pairs = {n: [(r["box"], r["caption"]) for r in rows] for n, rows in expected.items()}
            assert_reads_as(records, pairs, photos)


def studio_task(*values, image="a.jpg", **task):
    size = {"original_width": 200, "original_height": 100}
    results = [{"id": n, "from_name": "c", "value": v} | size for n, v in enumerate(values, 1)]
    return {"data": {"image": image}, "annotations": [{"result": results}]} | task


def cvat_image(shapes):
    return f'<annotations><image name="a.jpg">{shapes}</image></annotations>'


def via_image(shape, **attributes):
    region = {"shape_attributes": shape, "region_attributes": attributes or {"class": "it"}}
    return json.dumps({"a.jpg1": {"filename": "a.jpg", "regions": {"0": region}}})


def labelme_image(**shape):
    return json.dumps({"imagePath": "a.jpg", "shapes": [{"label": "it"} | shape]})


def studio_image(**shape):
    return json.dumps([studio_task(shape | {"labels": ["it"]})])


@pytest.mark.parametrize(
    "content",
    [
        studio_image(x=30, y=10, width=10, height=40, rotation=90),
        studio_image(points=[[10, 30], [30, 10], [20, 20]]),
        studio_image(x=20, y=20, radiusX=10, radiusY=10),
        cvat_image('<box label="it" xtl="30" ytl="0" xbr="50" ybr="40" rotation="90"/>'),
        cvat_image('<polygon label="it" points="20,30;60,10;40,20"/>'),
        cvat_image('<ellipse label="it" cx="40" cy="20" rx="10" ry="20" rotation="90"/>'),
        cvat_image('<mask label="it" rle="1, 2" left="20" top="10" width="40" height="20"/>'),
        cvat_image(
            '<skeleton label="it"><points points="20,10"/><points points="60,30"/></skeleton>'
        ),
        via_image({"name": "rect", "x": 20, "y": 10, "width": 40, "height": 20}),
        via_image({"name": "ellipse", "cx": 40, "cy": 20, "rx": 10, "ry": 20, "theta": 1.5708}),
        labelme_image(points=[[20, 30], [60, 10], [40, 20]], shape_type="polygon"),
    ],
    ids=range(11),
)
def test_a_shape_gives_its_upright_bounds(tmp_path, content):
    assert only_regions(tmp_path, content) == [([20, 10, 40, 20], "it")]


def test_a_circle_is_its_centre_and_a_point_on_its_rim(tmp_path):
    content = labelme_image(points=[[20, 30], [17, 34]], shape_type="circle")
    assert only_regions(tmp_path, content) == [([15, 25, 10, 10], "it")]


POINT = {"name": "point", "cx": 1, "cy": 2}


@pytest.mark.parametrize(
    ("attributes", "caption", "source"),
    [
        ({"label": "dog", "look": "wet", "age": "3", "note": ""}, "wet", '"look" (1)'),
        ({"label": "dog", "caption": "42", "note": "blurred"}, "42", '"caption" (1)'),
        ({"label": "dog", "caption": "", "note": "blurred"}, "dog", "the class name (1)"),
    ],
)
def test_the_caption_is_the_one_text_or_else_the_class(tmp_path, attributes, caption, source):
    table = read_annotations(save(tmp_path / "labels", via_image(POINT, **attributes)))
    assert (table.phrases(0), table.origin.caption_sources) == ([caption], source)


def test_a_task_that_nobody_labelled_is_no_image_without_regions(tmp_path, caplog):
    box = {"x": 1, "y": 1, "width": 9, "height": 9, "text": ["one", "two"]}
    guess = studio_task(box)["annotations"]
    tasks = [
        studio_task(box, {"text": ["of the whole image"]}),
        studio_task(image="empty.jpg"),
        studio_task(image="later.jpg", annotations=[], predictions=guess),
    ]
    table = read_annotations(save(tmp_path / "labels", json.dumps(tasks)))
    assert table.file_names == ["a.jpg", "empty.jpg"]
    assert [table.phrases(0), table.phrases(1)] == [["one", "two"], []]
    assert table.origin.skipped == {
        "unlabelled_image": 1,
        "not_submitted": 1,
        "text_without_box": 1,
    }
    assert "skipped as unlabelled_image: 1" in caplog.text


def test_uploads_are_found_under_their_old_or_their_hashed_names(photos, tmp_path):
    labels = save(tmp_path / "labels", files.label_studio(REGIONS))
    hashed = {f"upload/7/{Path(files.studio_upload(name)).name}": SIZES[name] for name in SIZES}
    media = files.draw_photos(tmp_path / "media", hashed)
    assert load_dataset(str(labels), str(media)).file_names == list(hashed)

    twice = [studio_task(image=f"/data/upload/1/{mark * 8}-quay.jpg") for mark in "ab"]
    with pytest.raises(DenseCapError, match=r"Both .aaaaaaaa-quay.* and .bbbbbbbb-quay"):
        load_dataset(str(save(labels, json.dumps(twice))), str(photos))


def test_boxes_relative_to_an_image_never_pass_for_pixels(photos, tmp_path, caplog):
    labels = save(tmp_path / "labels", files.florence2(REGIONS))
    with pytest.raises(DenseCapError, match=r"need each image's size.*--images"):
        load_dataset(str(labels))
    shutil.copy(photos / "quay.jpg", tmp_path)
    assert_reads_as(load_dataset(str(labels)), {"quay.jpg": REGIONS["quay.jpg"]}, tmp_path)
    assert "mill 2.jpg. Their regions are left out" in caplog.text


def one(**record):
    return lines([{"image": "a.jpg"} | record])


MIN = json.loads(files.label_studio_min(REGIONS))[0]
VOC = files.pascal_voc(REGIONS)["Annotations/quay.xml"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (one(bbox_2d=[1, 2, 3, 4], caption="a"), '"bbox_2d" may hold a box'),
        (one(where=[1, 2, 3, 4], caption="a"), '"where" may hold a box'),
        (one(outline=[[1, 2], [3, 4], [5, 6]], caption="a"), '"outline" may hold a box'),
        (one(objects=[{"x": 1, "y": 2}], captions=["a"]), '"objects" may hold a box'),
        (one(boxes=[[1, 2, 3, 4]], captions=["a"]), '"boxes" may hold a box'),
        (one(text="a dog<loc_1><loc_2><loc_3><loc_4>"), 'holds a box, "<loc_1>"'),
        ("image,startX,startY,endX,endY,text\na.jpg,1,2,3,4,a", '"startX", "startY", "endX"'),
        ("image,label\na.jpg,dog", "neither JSON nor a header"),
        ("image,x,y,w,h,class\na.jpg,1,2,3,4,17", "classes are numbers"),
        ("a.jpg 10 20 30 40 dog", "neither JSON nor a header"),
        ("a.jpg\t0\ta dog", "neither JSON nor a header"),
        (via_image(POINT, colour="red", mood="calm"), 'region 1: both "colour" and "mood".*--text'),
        (
            json.dumps([MIN | {"caption": "only one"}]),
            "2 regions and the 1 texts .* Export as JSON",
        ),
        (studio_image(rle=[1, 2], format="rle"), "task 1: result 1: it is a brush mask"),
        ('<annotations><track id="0"/></annotations>', 'Export "CVAT for images"'),
        (one(prefix="<OD>", suffix="dog<loc_1><loc_2><loc_3>"), "line 1: .* not four tokens"),
        (one(prefix="<OD>", suffix="<loc_1><loc_2><loc_3><loc_4>dog"), '"dog" is not followed'),
        ({"a.xml": VOC, "b.xml": VOC}, 'b.xml: an earlier file or entry labels "quay.jpg" too'),
        ({"coco.json": files.coco_instances(REGIONS)}, "name it, such as .*coco.json"),
        (
            files.label_studio_csv(REGIONS).replace("}]", "", 1),
            "line 2: the cell .* not valid JSON",
        ),
        ("<html/>", "XML with the root <html>"),
        ('{"project": {}, "metadata": {}}', "an object with the keys .*project"),
        ("image,caption\na.jpg," + "a" * 200_000, r"line 2: .* limit for a caption is 10,000\.$"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_cannot_be_read_for_certain_is_refused_with_what_was_found(tmp_path, content, message):
    with pytest.raises(DenseCapError, match=f"labels.*{message}"):
        read_annotations(save(tmp_path / "labels", content))


SENTENCES = ['" Stop " , says a sign .', "2 dogs , 3 cats", "A dog runs ."]


@pytest.mark.parametrize(
    "content",
    [
        "image_name| comment_number| comment\na.jpg| 0| {}\na.jpg| 1| {}\na.jpg| 2   {}\n".format(
            *SENTENCES
        ),
        files.table(
            [
                ["image_name", " comment_number", " comment"],
                *(["a.jpg", f" 4   {text}", ""] for text in SENTENCES),
            ]
        ),
        "".join(f"a.jpg\t{text}\n" for text in SENTENCES),
        "".join(f"a.jpg#{n} {text}\r\n" for n, text in enumerate(SENTENCES)),
        files.table(["a.jpg", text] for text in SENTENCES),
        one(captions=SENTENCES, sentids=[1, 2, 3, 4], dropbox="7", location="Pier 4", score="good"),
    ],
    ids=["kaggle", "kaggle saved again", "tab", "space", "csv", "other keys"],
)
def test_flickrs_captions_read_as_they_are_passed_around(tmp_path, content):
    (record,) = read_annotations(save(tmp_path / "labels", content))
    assert (record["file_name"], record["captions"]) == ("a.jpg", SENTENCES)


@pytest.mark.parametrize(
    ("encoding", "captions"),
    [
        ("gbk", ["红色的汽车", "一只狗"]),
        ("cp1251", ["красная машина", "кот"]),
        ("cp1252", ["un niño pequeño", "una señal"]),
        ("cp1252", ["a man\u2019s hat"]),
        ("cp1252", ["20°C sign"]),
        ("cp1252", ["città è"]),
        ("cp1252", ["Bär", "größe"]),
        ("cp1252", ["à", "ação"]),
        ("utf-8", ["não é ação"]),
    ],
)
@pytest.mark.parametrize("blank_lines", [0, 300_000])
def test_a_legacy_encoding_is_read_and_named(tmp_path, caplog, encoding, captions, blank_lines):
    content = "image,caption\n" + "\n" * blank_lines + "".join(f"a.jpg,{c}\n" for c in captions)
    assert read_annotations(save(tmp_path / "labels", content, encoding)).phrases(0) == captions
    assert ("If that is garbled" in caplog.text) == (encoding != "utf-8")


def test_a_damaged_cell_of_label_studios_shapes_is_refused(tmp_path):
    damaged = files.label_studio_csv(REGIONS).replace('"[{', '"**[{', 1)
    with pytest.raises(DenseCapError, match=r"labels, line 2: .* in other tasks a list of shapes"):
        read_annotations(save(tmp_path / "labels", damaged))


def test_label_studios_texts_without_a_box_are_counted_in_a_warning(tmp_path, caplog):
    rows = json.loads(files.label_studio_min(REGIONS))
    read_annotations(save(tmp_path / "whole", json.dumps(rows)))
    assert not caplog.text
    rows[0] = {key: value for key, value in rows[0].items() if "original_width" not in str(value)}
    assert read_annotations(save(tmp_path / "labels", json.dumps(rows))).phrases(0) == []
    assert "labels: skipped as text_without_box: 2" in caplog.text


def test_an_error_shows_a_line_break_or_a_colour_code_without_obeying_it(tmp_path):
    record = {"file_name": "a.jpg", "bbox": ["1\n\x1b[32m", 2, 3, 4], "caption": "a"}
    with pytest.raises(DenseCapError, match=r'"1\\n\\x1b\[32m"') as refusal:
        read_annotations(save(tmp_path / "labels", json.dumps([record])))
    assert str(refusal.value).isprintable()
