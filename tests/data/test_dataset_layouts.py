"""A data set's folders lead to its images, its class names and its splits."""

import json
from pathlib import Path

import pytest
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.cli import main
from densecap_d2.data import load_dataset, read_annotations
from densecap_d2.data.formats import table_cache

from . import label_files as files
from .label_files import REGIONS, lines, save
from .test_tool_formats import assert_reads_as

ROW, BOX = "1 0.2 0.2 0.2 0.2\n", [20, 10, 40, 20]


def found(path, top, images=""):
    return [
        (
            Path(r["file_name"]).resolve().relative_to(top).as_posix(),
            r.get("split"),
            a["bbox"],
            a["caption"],
        )
        for r in load_dataset(str(path), images)
        for a in r["annotations"]
    ]


@pytest.mark.parametrize(
    ("label", "image", "names", "named", "split"),
    [
        (
            "labels/val/a.txt",
            "images/val/a.png",
            {"coco8.yaml": "names:\n  0: yes\n  1: no"},
            ["", "labels", "coco8.yaml"],
            "val",
        ),
        (
            "labels/val/a.txt",
            "images/val/a.png",
            {"data.yaml": "names: [yes, no]"},
            ["labels/val", "labels/val/a.txt"],
            None,
        ),
        (
            "valid/labels/a.txt",
            "valid/images/a.png",
            {"data.yaml": "names: [yes, 'no']", "README.txt": "1 2 3 4 5"},
            ["", "data.yaml"],
            "valid",
        ),
        (
            "valid/labels/a.txt",
            "valid/images/a.png",
            {"data.yaml": "names: [yes, no]"},
            ["valid", "valid/labels"],
            None,
        ),
        (
            "obj_train_data/a.txt",
            "obj_train_data/a.png",
            {"obj.names": "yes\nno\n", "train.txt": "a.png"},
            ["", "obj_train_data"],
            None,
        ),
        ("a.txt", "a.JPG", {"classes.txt": "yes\r\nno\r\n"}, [""], None),
    ],
    ids=["ultralytics", "one split", "roboflow", "roboflow's split", "darknet", "labelimg"],
)
def test_yolos_layouts_need_no_flag(tmp_path, label, image, names, named, split):
    top = files.draw_photos(save(tmp_path / "set", {label: ROW} | names), {image: (200, 100)})
    for name in named:
        assert found(top / name, top) == [(image, split, BOX, "no")]


def test_yolos_polygons_poses_confidences_and_empty_files(tmp_path):
    outline = "0 0.1 0.1 0.3 0.2 0.2 0.3"
    content = {"a.txt": f"{outline}\n\n{outline} 0.5\n0\t0,2\t0,2\t0,2\t0,2\t0,25", "b.txt": ""}
    top = files.draw_photos(
        save(tmp_path / "set", content | {"classes.txt": "it"}), {"a.jpg": (200, 100)}
    )
    table = load_dataset(str(top))
    assert (table.file_names, table.boxes.tolist()) == (["a.jpg", "b.jpg"], [BOX] * 3)
    assert table.scores[1:].tolist() == [0.5, 0.25]
    save(top, {"a.txt": "0 .2 .2 .2 .2 .9 .9 2", "data.yaml": "kpt_shape: [1, 3]\nnames: [it]"})
    assert found(top, top) == [("a.jpg", None, BOX, "it")]


NAMED = {"classes.txt": "a\nb"}
OBJECTS = lines([{"file_name": "a.jpg", "objects": {"bbox": [BOX], "category": [1], "area": []}}])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"a.txt": ROW}, "classes are numbers.*classes.txt"),
        ({"a.txt": ROW, "classes.txt": "a"}, "a.txt, line 1: .* no name for the class 1"),
        ({"a.txt": ROW, "classes.txt": "a\n\nb"}, "classes.txt, line 2: it is blank"),
        ({"a.txt": ROW, "data.yaml": "names: [b, a]"} | NAMED, "name the classes differently"),
        ({"a.txt": ROW + "1 20 10 40 20"} | NAMED, "a.txt, line 2: .* from 0 to 1"),
        ({"a.txt": ROW, "b.txt": "1 0.2 0.2"} | NAMED, "b.txt, line 1: found"),
        (files.WithNames({"a.jsonl": OBJECTS}), "classes are numbers"),
        (files.open_images(REGIONS)["boxes.csv"], "line 2: the class /m/0.k has no name"),
    ],
    ids=range(8),
)
def test_a_class_or_a_line_in_doubt_is_refused(tmp_path, content, message):
    with pytest.raises(DenseCapError, match=message):
        read_annotations(save(tmp_path / "set", content))


def test_hugging_faces_numbered_classes_take_the_names_beside_them(tmp_path):
    empty = lines([{"file_name": "z.jpg", "objects": {"bbox": [], "category": []}}])
    table = read_annotations(save(tmp_path, files.WithNames({"m.jsonl": empty + OBJECTS} | NAMED)))
    assert (table.phrases(0), table.phrases(1), table.boxes.tolist()) == ([], ["b"], [BOX])


def test_open_images_columns_in_pixels_are_an_ordinary_table(tmp_path):
    content = "image_id,label_name,xmin,xmax,ymin,ymax\n7,dog,20,60,10,30"
    assert read_annotations(save(tmp_path / "labels", content)).boxes.tolist() == [BOX]


def test_a_cached_table_follows_its_file_of_names(tmp_path, monkeypatch):
    monkeypatch.setattr(table_cache, "_MIN_BYTES", 0)
    path = save(tmp_path / "set", files.yolo_keras(REGIONS))
    assert read_annotations(path).phrases(0)[0] == "a rusty crane"
    save(path.parent / "_classes.txt", "x\ny\nz")
    assert read_annotations(path).phrases(0)[0] == "z"


def test_a_cvat_projects_subsets_may_use_one_name(tmp_path):
    shape = '<box label="{0}" xtl="20" ytl="10" xbr="60" ybr="30"/>'
    images = [
        f'<image name="1.jpg" subset="{{0}}">{shape}</image>'.format(s) for s in ("Train", "Test")
    ]
    path = save(tmp_path / "annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    photos = files.draw_photos(
        tmp_path / "images", {f"{s}/1.jpg": (99, 99) for s in ("Train", "Test")}
    )
    both = [("Train/1.jpg", "train", BOX, "Train"), ("Test/1.jpg", "test", BOX, "Test")]
    assert found(path, photos) == both
    assert found(f"{path}:test", photos, str(photos)) == both[1:]


def test_label_studios_coco_finds_its_images_and_their_upright_sizes(tmp_path, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    photos = files.draw_photos(tmp_path / "images", {"mill 2.jpg": (300, 500)})
    Image.new("RGB", (600, 800)).save(photos / "quay.jpg", exif=exif)
    coco = json.loads(files.coco_instances(REGIONS)) | {"info": {"contributor": "Label Studio"}}
    coco["images"][0] |= {
        "file_name": "..\\media\\upload\\7\\quay.jpg",
        "width": 600,
        "height": 800,
    }

    def skipped(*flags):
        assert (
            main(["check", str(save(tmp_path / "result.json", json.dumps(coco))), "--json", *flags])
            == 0
        )
        return json.loads(capsys.readouterr().out)["skipped"]

    assert skipped() == skipped("--images", str(photos)) == {}
    assert_reads_as(load_dataset(str(tmp_path / "result.json")), REGIONS, photos)
    coco["images"][1] |= {"width": 600, "height": 1000}
    assert skipped("--images", str(photos)) == {"wrong_size": 1}
