import copy
import json

import pytest
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2 import DenseCapError
from densecap_d2.data import read_annotations
from densecap_d2.data.formats import json_file
from densecap_d2.data.formats.predictions import read_predictions

from ..helpers import write_json

REGION = {"x": 1, "y": 2.5, "width": 3, "height": 4}
VISUAL_GENOME = [
    {"id": 7, "regions": [REGION | {"phrase": "a café"}, REGION | {"phrase": "a door"}]},
    {"id": 3_000_000_000, "regions": [REGION | {"phrase": "a dog"}]},
    {"id": 9, "regions": []},
]
COCO = {
    "annotations": [
        {"image_id": image_id, "bbox": [1, 2.5, 3, 4], "caption": caption}
        for image_id, caption in [(7, "a café"), (3_000_000_000, "a dog"), ("7", "a door")]
    ],
    "images": [{"id": image["id"], "file_name": f"{image['id']}.jpg"} for image in VISUAL_GENOME],
}
PREDICTIONS = [{"image_id": 7, "bbox": [1, 2, 3, 4], "score": 0.5, "caption": "a café"}]
EXPECTED = [
    {
        "image_id": image["id"],
        "file_name": f"{image['id']}.jpg",
        "annotations": [
            {
                "bbox": [1, 2.5, 3, 4],
                "bbox_mode": BoxMode.XYWH_ABS,
                "category_id": 0,
                "caption": region["phrase"],
            }
            for region in image["regions"]
        ],
    }
    for image in VISUAL_GENOME
]


@pytest.fixture(params=["whole", "streamed"])
def either_parser(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(json_file, "_MAX_WHOLE_BYTES", 0)


@pytest.mark.parametrize("content", [VISUAL_GENOME, COCO], ids=["visual genome", "coco"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_each_format_and_encoding_gives_the_same_records(
    tmp_path, either_parser, content, encoding
):
    text = json.dumps(content, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    (tmp_path / "regions.json").write_bytes(text.encode(encoding))
    assert list(read_annotations(tmp_path / "regions.json")) == EXPECTED


def test_an_error_names_the_file_the_place_and_the_cause(tmp_path, either_parser):
    content = copy.deepcopy(VISUAL_GENOME)
    content[0]["regions"][1]["width"] = "12,5 px"
    message = r'regions.json, record 1: id 7, region 2: width is "12,5 px", not a number'
    with pytest.raises(DenseCapError, match=message):
        read_annotations(write_json(tmp_path / "regions.json", content))


def test_a_download_that_was_cut_short_is_refused(tmp_path, either_parser):
    (tmp_path / "regions.json").write_text(json.dumps(VISUAL_GENOME)[:-20])
    with pytest.raises(DenseCapError, match=r"regions.json, (line 1|after record).*not valid JSON"):
        read_annotations(tmp_path / "regions.json")


@pytest.mark.parametrize("depth", [990, 9_000, 10**6])
@pytest.mark.parametrize("reader", [read_annotations, read_predictions])
def test_deep_nesting_is_refused_with_the_files_name(tmp_path, reader, depth, monkeypatch):
    monkeypatch.setattr(json_file, "_MAX_WHOLE_BYTES", 10**6)  # The deepest is streamed.
    nest = "[" * depth + "]" * depth
    (tmp_path / "deep.json").write_text(f'[{{"image_id": 1, "caption": "a", "where": {nest}}}, 1]')
    with pytest.raises(DenseCapError, match=r"deep\.json"):
        reader(tmp_path / "deep.json")


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["id", "x"]), inner)
    ),
    max_leaves=5,
)


@st.composite
def spoiled(draw, value):
    """`value` with one part, at any depth, replaced or taken out."""
    if not (isinstance(value, list | dict) and value) or draw(st.integers(0, 9)) == 0:
        return draw(JUNK)
    value = copy.copy(value)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 5)) == 0:
        del value[key]
    else:
        value[key] = draw(spoiled(value[key]))
    return value


@pytest.mark.parametrize(
    ("reader", "content"),
    [(read_annotations, VISUAL_GENOME), (read_annotations, COCO), (read_predictions, PREDICTIONS)],
)
@given(data=st.data())
def test_a_spoiled_file_gives_records_or_an_error_with_its_name(
    tmp_path, either_parser, reader, content, data
):
    path = write_json(tmp_path / "spoiled.json", data.draw(spoiled(content)))
    try:
        outcome = list(reader(path))
    except DenseCapError as error:
        outcome = str(error)
    assert isinstance(outcome, list) or "spoiled.json" in outcome
