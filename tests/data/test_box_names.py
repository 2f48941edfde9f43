"""The names that given boxes get from the classes in their file."""

import json

import pytest
from PIL import Image

from densecap_d2.data.datasets.matching import given_boxes
from densecap_d2.data.media.sources import find_sources
from densecap_d2.errors import InputError

BOX = {"image_id": 7, "bbox": [1, 2, 30, 20]}
CORNERS = "<xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>20</ymax>"


@pytest.fixture
def names_in(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "7.jpg")

    def names_in(content, names="", suffix=".json"):
        path = tmp_path / f"7{suffix}"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        sources = find_sources([str(tmp_path / "7.jpg")], videos=False)
        [given] = given_boxes(sources, path, str(names)).values()
        assert len(given.boxes) == len(given.names)
        return given.names

    return names_in


def test_a_record_gives_its_class_and_never_its_caption(names_in):
    records = [
        {"category_id": 1, "category_name": "cell_phone"},
        {"class": 16, "name": "dog"},
        {"label": " Dining  table", "caption": "a red cat"},
        {"caption": "a red cat"},
        {"label": "Object"},
        {"label": None},
    ]
    content = [BOX | record for record in records]
    assert names_in(content) == ["cell phone", "dog", "Dining table", None, None, None]
    assert names_in(content, "none") == [None] * len(records)


def test_other_formats_give_their_classes(names_in):
    coco = {
        "images": [{"id": 7, "file_name": "7.jpg"}],
        "annotations": [BOX | {"category_id": 1, "caption": "a red cat"}],
        "categories": [{"id": 1, "name": "dog"}],
    }
    assert names_in(coco) == ["dog"]
    assert names_in("file,x,y,w,h,class\n7.jpg,1,2,30,20,dog\n", suffix=".csv") == ["dog"]
    voc = f"<filename>7.jpg</filename><object><name>dog</name><bndbox>{CORNERS}</bndbox></object>"
    assert names_in(f"<annotation>{voc}</annotation>", suffix=".xml") == ["dog"]
    answer = {"bboxes": [[1, 2, 30, 20]], "labels": ["dog"]}
    assert names_in({"<OD>": answer, "<DENSE_REGION_CAPTION>": answer}) == ["dog", None]


def test_the_names_of_numbered_classes_are_never_guessed(names_in, tmp_path, caplog):
    results = [BOX | {"category_id": 1}, BOX | {"category_id": 18.0}]
    assert names_in(results) == [None, None]
    assert "are numbers, and are not used. --names takes coco" in caplog.text
    assert names_in(results, "coco") == ["person", "dog"]
    assert names_in(results, "coco80") == ["bicycle", "sheep"]

    (own := tmp_path / "own.txt").write_text("cup\nspoon\n")
    assert names_in(results[:1], own) == ["spoon"]
    assert names_in("0 0.5 0.5 0.2 0.2\n", own, ".txt") == ["cup"]
    with pytest.raises(InputError, match=r"the class 18, and .*own\.txt has no name"):
        names_in(results, own)
    with pytest.raises(InputError, match="no numbered classes"):
        names_in([BOX | {"label": "dog"}], "coco")
    own.write_text('[\n"cup",\n"spoon"\n]')
    for wrong in (own, "COCO17"):
        with pytest.raises(InputError, match="neither a list with one name a line"):
            names_in(results[:1], wrong)
