"""Every ordinary way of saving the same annotations gives the same records."""

import csv
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2 import DenseCapError, register_image_captions
from densecap_d2.data import load_dataset, read_annotations

from ..helpers import write_json

HEADER = "file_name,x,y,width,height,caption\n"
CLEAN = HEADER + '7.jpg,1,2.5,3,4,a café\nb.jpg,0,0,10,20,"a dog, asleep"\n7.jpg,5,5,1,1,door\n'
REGIONS = [
    (7, "7.jpg", [([1, 2.5, 3, 4], "a café"), ([5, 5, 1, 1], "door")]),
    ("b", "b.jpg", [([0, 0, 10, 20], "a dog, asleep")]),
]
ROWS = list(csv.DictReader(io.StringIO(CLEAN)))
SEMICOLONS = CLEAN.replace(",", ";").replace("g; a", "g, a").replace("2.5", "2,5")


def corners(header):
    return (
        f'{header}\n7.jpg,1,2.5,4,6.5,a café\nb.jpg,0,0,10,20,"a dog, asleep"\n7.jpg,5,5,6,6,door'
    )


def as_lines(records):
    return "\n".join(map(json.dumps, records)) + "\n\n"


SPELLINGS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons and decimal commas": SEMICOLONS,
    "excel's separator line": "sep=;\n" + SEMICOLONS,
    "tabs": SEMICOLONS.replace(";", "\t").replace('"', ""),
    "headers": CLEAN.replace(HEADER, " File Name , X (px),Y,WIDTH,Height,Caption,,\n"),
    "title": '[draft] My "regions, 2024\n,,,,,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,,\n\n"),
    "quoted numbers": CLEAN.replace("1,2.5,3,4", '"1", "2,5"," 3 ","4.0"'),
    "three decimals": SEMICOLONS.replace("2,5", "2,500"),
    "a row of sums": CLEAN + "Total,6,7.5,14,25,\n",
    "two files joined": CLEAN.replace("7.jpg,5", HEADER + "7.jpg,5"),
    "xmin": corners("filename,xmin,ymin,xmax,ymax,phrase"),
    "x1": corners("image,x1,y1,x2,y2,text"),
    "x0": corners("image,x0,y0,x1,y1,text"),
    "json lines": as_lines(ROWS),
    "json rows": json.dumps(ROWS),
    "json lines of images": as_lines(
        {"file_name": name, "regions": [{"bbox": box, "caption": text} for box, text in regions]}
        for _, name, regions in REGIONS
    ),
    "string ids": json.dumps(
        [{"image_id": row["file_name"][0].replace("7", "007")} | row for row in ROWS]
    ),
}


def read(tmp_path, content, encoding="utf-8", split=""):
    (tmp_path / "labels").write_bytes(content.encode(encoding))
    return read_annotations(tmp_path / "labels", split)


def regions_of(table):
    return [
        (r["image_id"], r["file_name"], [(a["bbox"], a["caption"]) for a in r["annotations"]])
        for r in table
    ]


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_in_each_encoding_reads_as_the_clean_file(tmp_path, content):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"):
        assert regions_of(read(tmp_path, content, encoding)) == REGIONS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + '\na.jpg,1,2,"12,5 px",4,a', 'line 3: width is "12,5 px", not a number'),
        (HEADER + 'a.jpg,"1,234",2,3,4,a', "line 2: x is .* could be 1234 or 1.234"),
        (SEMICOLONS + "a.jpg;1;2;1.300;4;a", "line 5: width is .* could be 1300 or 1.300"),
        (HEADER + "a.jpg,1,2,3,4,a dog, asleep", "line 2: it has 7 cells, and the header 6"),
        (HEADER + "a.jpg,1,2,3", "line 2: it has 4 cells"),
        (HEADER + 'a.jpg,1,2,3,4,"open\nb.jpg,1,2,3,4,b', "line 2: a quote is left open"),
        (HEADER + "a.jpg,,,,,no box", 'line 2: x is "", not a number'),
        (HEADER + ",1,2,3,4,a", "line 2: it has neither"),
        (HEADER + "a.jpg,0.1,0.2,0.3,0.4,a", "between 0 and 1"),
        (HEADER + "a.jpg,1,2,3,4," + "a" * 10_001, "line 2: .* The limit is 10,000"),
        (HEADER + "a.jpg,1,2,3,4,a\n" * 5001, "line 5002: .* 5,000 captions, the limit"),
        (HEADER, "lists no image"),
        ("\n\nfile_name,x,y,width,caption\n", "line 3: the box has no height"),
        ("file_name,cx,cy,w,h,caption\n", "line 1: .* centres"),
        ("file_name,text,phrase\na.jpg,a,b", 'line 1: both "text" and "phrase"'),
        ("a.jpg,1,2,3,4,a dog", "line 1: .* neither JSON nor a header"),
        ("image_id,file_name,caption\n1,a.jpg,a\n1,b.jpg,b", "line 3: the id 1 names both"),
        (as_lines(ROWS) + "{oops", "line 5, column 2: this is not valid JSON"),
        (as_lines([ROWS[0], {"file_name": "a.jpg", "caption": "a"}]), "line 2: .* have a box"),
        ("\n" + "[" * 10**6, "nested too deeply"),
        (" \n", "is empty"),
    ],
    ids=lambda value: value[-24:],
)
def test_what_is_wrong_or_ambiguous_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(DenseCapError, match=f"labels.*{message}"):
        read(tmp_path, content)


def test_a_file_in_two_encodings_is_not_garbled(tmp_path):
    (tmp_path / "labels").write_bytes(CLEAN.encode() + "c.jpg,1,1,1,1,née".encode("cp1252"))
    with pytest.raises(DenseCapError, match=r"labels mixes two encodings: .a café. is UTF-8"):
        read_annotations(tmp_path / "labels")


def test_files_that_share_a_stem_stay_apart_and_a_blank_row_is_an_image_with_no_region(tmp_path):
    table = read(tmp_path, HEADER + "a/1.jpg,1,1,2,2,a\nb\\1.jpg,1,1,2,2,b\n0012.png,,,,,")
    found = [(image, len(regions)) for image, _, regions in regions_of(table)]
    assert found == [("a/1.jpg", 1), ("b/1.jpg", 1), (12, 0)]


CAPTIONS = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\r"), min_size=1)


@given(
    st.lists(CAPTIONS | st.just('犬 "[{\\" \u2028 🐕'), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_any_caption_comes_back_from_a_table_and_from_json(tmp_path, captions, delimiter):
    captions = [f"a{caption}z" for caption in captions] + ["[" * 200]
    text = io.StringIO()
    rows = [["file_name", "caption"], *(["a.jpg", caption] for caption in captions)]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    listed = json.dumps([{"file_name": "a.jpg", "captions": captions}], ensure_ascii=False)
    for content in (text.getvalue(), listed):
        assert read(tmp_path, content)[0]["captions"] == captions


@given(st.sampled_from(list(SPELLINGS.values())), st.data())
def test_a_damaged_file_gives_records_or_an_error_with_its_name(tmp_path, content, data):
    content = bytearray(content.encode())
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(content)))
        junk = data.draw(st.binary(max_size=2) | st.sampled_from([b'"', b",", b"\n", b"\0", b"<"]))
        content[place : place + data.draw(st.integers(0, 9))] = junk
    (tmp_path / "labels").write_bytes(content)
    try:
        outcome = list(read_annotations(tmp_path / "labels"))
    except DenseCapError as error:
        outcome = str(error)
    assert isinstance(outcome, list) or "labels" in outcome


WHOLE = {"a.jpg": ["A dog .", 'A "cat" , asleep'], "b.jpg": ["A ring"]}
PAIRS = [(name, text) for name, texts in WHOLE.items() for text in texts]


@pytest.mark.parametrize(
    "content",
    [
        "".join(f"{name}#{n}\t{text}\n" for n, (name, text) in enumerate(PAIRS)),
        "image\tcaption\n" + "".join(f"{name}\t{text}\n" for name, text in PAIRS),
        as_lines({"file_name": name, "text": text} for name, text in PAIRS),
        json.dumps(WHOLE),
        json.dumps(
            {
                "images": [{"id": name[0], "file_name": name} for name in WHOLE],
                "annotations": [{"image_id": name[0], "caption": text} for name, text in PAIRS],
            }
        ),
    ],
    ids=["flickr tokens", "tsv", "json lines", "by name", "coco"],
)
def test_each_format_of_whole_image_captions_gives_the_same_records(tmp_path, content):
    expected = [{"image_id": n[0], "file_name": n, "captions": some} for n, some in WHOLE.items()]
    assert list(read(tmp_path, content)) == expected


def test_karpathys_file_is_split_by_its_own_field_or_by_a_list(tmp_path, monkeypatch):
    images = [
        {
            "filepath": "val2014",
            "filename": f"COCO_{n}.jpg",
            "cocoid": n,
            "imgid": 0,
            "split": split,
        }
        | {"sentences": [{"raw": f"Dog {n}.", "tokens": ["dog"], "imgid": 0, "sentid": n}]}
        for n, split in enumerate(["train", "val", "restval", "test"], 1)
    ]
    (tmp_path / "coco" / "val2014").mkdir(parents=True)
    path = write_json(
        tmp_path / "coco" / "dataset_coco.json", {"images": images, "dataset": "coco"}
    )
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert load_dataset("coco_karpathy_train").image_ids == [1, 3]
    name = f"{path.parent}/val2014/COCO_2.jpg"
    expected = [{"image_id": 2, "file_name": name, "split": "val", "captions": ["Dog 2."]}]
    assert list(load_dataset(f"{path}:val")) == expected
    (tmp_path / "list.txt").write_text("4\r\nval2014/COCO_1.jpg\r\n")
    register_image_captions("listed", path, tmp_path, split=tmp_path / "list.txt")
    assert load_dataset("listed").image_ids == [1, 4]
    with pytest.raises(DenseCapError, match='has the split "dev"'):
        load_dataset(f"{path}:dev")


def test_flickr30k_entities_gives_the_phrases_and_boxes_of_our_benchmark(real_data):
    real_data("flickr8k")
    benchmark = {record["image_id"]: record for record in load_dataset("flickr8k_regions_val")}
    table = read_annotations(real_data("flickr30k_entities_sample"))
    assert len(table) == 20
    for record in table:
        small = benchmark[record["image_id"]]
        scale = [small["width"] / record["width"], small["height"] / record["height"]] * 2
        (_, _, found), (_, _, expected) = regions_of([record, small])
        assert [text for _, text in found] == [text for _, text in expected]
        for (box, _), (true, _) in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.multiply(box, scale), true, atol=1.01)


def test_entities_errors_name_their_file(tmp_path):
    for folder in ("Annotations", "Sentences"):
        (tmp_path / folder).mkdir()
    box = "<xmin>2</xmin><ymin>3</ymin><xmax>11</xmax><ymax>22</ymax>"
    xml = f"<annotation><object><name>5</name><bndbox>{box}</bndbox></object></annotation>"
    (tmp_path / "Annotations" / "9.xml").write_text(xml)
    with pytest.raises(DenseCapError, match=r"Sentences/9\.txt does not exist"):
        read_annotations(tmp_path)
    (tmp_path / "Sentences" / "9.txt").write_text("[/EN#5/people A man] and [/EN#6/other a hat]\n")
    assert regions_of(read_annotations(tmp_path)) == [(9, "9.jpg", [([1, 2, 10, 20], "A man")])]
    for spoiled, cause in ((xml[:-3], "not valid XML"), (xml.replace("11", "x"), "object 1: xmax")):
        (tmp_path / "Annotations" / "9.xml").write_text(spoiled)
        with pytest.raises(DenseCapError, match=rf"9\.xml: .*{cause}"):
            read_annotations(tmp_path)
