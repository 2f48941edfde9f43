"""The steps of `densecap label` that need no network."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from densecap_d2 import DenseCapError
from densecap_d2.engine.training.teacher.boxes import NamedBox, read_labelled
from densecap_d2.engine.training.teacher.lookup import LookupTeacher
from densecap_d2.engine.training.teacher.phrases import embed_phrases, read_phrases, select_phrases
from densecap_d2.modeling.general.phrase_memory import PhraseBank
from densecap_d2.text.english import subject_of

from ..helpers import write_json


def test_misspelt_pointing_and_odd_phrases_are_dropped():
    good = ["A red bus.", "a red  car", "red bus and a car", "a car and bus"]
    bad = ["a redd bus", "this bus and car", "a bus", "a bus's red car", "red bus 42", "a RED bus"]
    kept = select_phrases([*good, *bad], min_count=2, limit=99)
    assert sorted(kept) == ["a car and bus", "a red bus", "a red car", "red bus and a car"]
    assert select_phrases([*bad, *good], min_count=2, limit=2) == kept[:2]
    with pytest.raises(DenseCapError, match="--min-count"):
        select_phrases(good, min_count=9, limit=99)


def test_phrases_come_from_lines_or_from_visual_genomes_own_file(tmp_path):
    (tmp_path / "list.TXT").write_bytes("a café\r\na bus\r\n".encode("utf-8-sig"))
    assert list(read_phrases(str(tmp_path / "list.TXT"))) == ["a café", "a bus"]
    region = {"region_id": 7, "image_id": 1, "x": 0, "y": 0, "width": 9, "height": 9}
    path = write_json(tmp_path / "vg.json", [{"id": 1, "regions": [region | {"phrase": "a bus"}]}])
    assert list(read_phrases(str(path))) == ["a bus"]


def test_embedding_goes_on_where_it_stopped(tmp_path):
    phrases, embedded = [str(number) for number in range(70)], []

    def embed(batch):
        if len(embedded) == 32:
            embedded.append("stop")
            raise KeyboardInterrupt
        embedded.extend(batch)
        return torch.tensor([[float(phrase)] for phrase in batch])

    with pytest.raises(KeyboardInterrupt):
        embed_phrases(phrases, embed, tmp_path)
    assert embed_phrases(phrases, embed, tmp_path)[:, 0].tolist() == list(range(70))
    assert len(embedded) == 71


def test_each_connected_part_of_an_ade20k_mask_is_a_box(tmp_path):
    masks, images = tmp_path / "annotations" / "validation", tmp_path / "images"
    masks.mkdir(parents=True)
    images.mkdir()
    names = "Idx\tRatio\tTrain\tVal\tName\n1\t0.2\t9\t1\twall\n9\t0.1\t4\t1\twindowpane, window \n"
    (tmp_path / "objectInfo150.txt").write_text(names)
    mask = np.zeros((20, 30), np.uint8)
    mask[2:6, 3:9] = mask[10:20, 20:25] = 9
    Image.fromarray(mask).save(masks / "room.png")
    (images / "room.jpg").touch()
    boxes = [NamedBox(bbox, "windowpane, window") for bbox in ([3, 2, 6, 4], [20, 10, 5, 10])]
    assert list(read_labelled(str(masks), str(images))) == [(str(images / "room.jpg"), boxes)]


@pytest.mark.parametrize(
    ("phrase", "subject"),
    [
        ("a red and white bus on the street", "bus"),
        ("a man riding a motorcycle", "man"),
        ("a parked car", "car"),
        ("tall brick building with windows", "building"),
        ("a herd of brown cows in a field", "cows"),
        ("the sky is blue", "sky"),
    ],
)
def test_the_subject_is_the_noun_that_a_phrase_is_about(phrase, subject):
    assert subject_of(phrase) == subject


def test_the_teacher_takes_the_consensus_and_keeps_to_a_boxs_name():
    near = ["a man juggling on a bike", "a man on a bike", "man on a red bike", "a man on a road"]
    far = ["a red bike", "the bike is blue", "a red bike near a wall"]
    others = [f"a cloud number {number}" for number in range(70)]
    cats = ["a cat", "a grey cat", "cats"]
    angles = torch.tensor([0.0, 0.05, 0.05, 0.05, *[0.4] * 3, *[1.0] * 70, *[2.0] * 3])
    vectors = torch.stack([angles.cos(), angles.sin()], dim=1)
    teacher = LookupTeacher(PhraseBank([*near, *far, *others, *cats], vectors, torch.zeros(2)))
    names = [("", True), ("bicycle", True), ("bike", False), ("cat", False), ("Cat", True)]
    boxes = [NamedBox([], *name) for name in [*names, ("sconce", True)]]
    best = [texts[0] for texts in teacher(F.one_hot(torch.zeros(6).long(), 2).float(), boxes, 1)]
    consensus = "a man on a bike"
    assert best == [consensus, "a red bike", "a red bike", consensus, "a cat", consensus]
