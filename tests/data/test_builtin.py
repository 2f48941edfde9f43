import json
import shutil

import pytest
from detectron2.data import DatasetCatalog, get_detection_dataset_dicts

from densecap_d2 import DenseCapError, register_dense_captions
from densecap_d2.data import load_dataset, read_image

from ..helpers import write_json


def test_flickr8k_has_its_published_size_and_a_slice_of_train_for_choosing_settings(real_data):
    real_data("flickr8k")
    sets = {
        part: load_dataset(f"flickr8k_regions_{part}") for part in ("train", "val", "fit", "dev")
    }
    sizes = [(len(sets[p]), sum(len(r["annotations"]) for r in sets[p])) for p in ("train", "val")]
    assert sizes == [(6091, 61509), (1000, 10233)]
    assert sorted([*sets["fit"].image_ids, *sets["dev"].image_ids]) == sorted(
        sets["train"].image_ids
    )


def test_visual_genome_follows_the_densecap_split_and_finds_each_image(visual_genome):
    splits = [load_dataset(f"vg_v1.2_{split}") for split in ("train", "val", "test")]
    assert [len(split) for split in splits] == [36, 10, 10]
    for record in splits[0]:
        assert read_image(record["file_name"]).shape[:2] == (record["height"], record["width"])


def test_both_releases_read_alike_and_vg_coco_keeps_the_images_with_a_coco_id(
    real_data, tmp_path, monkeypatch
):
    root = tmp_path / "visual_genome"
    for version in ("v1.0", "v1.2"):
        source = real_data(f"visual_genome_sample/{version}")
        (root / version).mkdir(parents=True)
        shutil.copyfile(
            source / "region_descriptions.json", root / version / "region_descriptions.json"
        )
        images = json.loads((source / "image_data.json").read_text())
        images[1]["coco_id"] = 33
        write_json(root / version / "image_data.json", images)
    (root / "VG_100K").mkdir()
    (root / "VG_100K_2").mkdir()
    write_json(root / "densecap_splits.json", {"train": [1, 2, 3, 99]})
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    old, new = load_dataset("vg_v1.0_train"), load_dataset("vg_v1.2_train")
    assert old.image_ids == new.image_ids == [1, 2, 3]
    assert old[0]["annotations"][0] == new[0]["annotations"][0]
    assert old[0]["annotations"][0]["bbox"] == [421, 57, 82, 139]
    assert load_dataset("vg_coco_train").image_ids == [2]


def test_grits_files_are_read_from_where_grit_keeps_them(scenes_folder, tmp_path, monkeypatch):
    (tmp_path / "vg" / "annotations").mkdir(parents=True)
    (tmp_path / "vg" / "images").symlink_to(scenes_folder)
    shutil.copy(scenes_folder / "regions.json", tmp_path / "vg" / "annotations" / "test.json")
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    assert read_image(load_dataset("vg_grit_test")[11]["file_name"]).shape == (128, 128, 3)


@pytest.mark.parametrize(
    "name", ["vg_v1.0_val", "vg_coco_test", "vg_grit_train", "flickr8k_regions_val"]
)
def test_a_missing_file_says_where_it_was_expected_and_where_to_get_it(name, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    with pytest.raises(FileNotFoundError, match=rf"{tmp_path}.*\.json does not exist.*https://"):
        DatasetCatalog.get(name)


def test_registering_reads_nothing(tmp_path):
    register_dense_captions("later", tmp_path / "absent.json", tmp_path)
    with pytest.raises(DenseCapError, match=r"absent\.json does not exist"):
        load_dataset("later")


def test_a_misspelt_name_gets_suggestions():
    with pytest.raises(DenseCapError, match="flickr8k_regions_val"):
        load_dataset("flickr8k_region_val")


def test_detectron2s_own_loading_accepts_our_records(tiny_scenes):
    assert list(get_detection_dataset_dicts(["tiny"])) == list(load_dataset("tiny"))
