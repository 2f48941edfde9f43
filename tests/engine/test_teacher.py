"""The steps of `densecap label` that need no network."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor
from torch.nn import functional as F

from densecap_d2 import DenseCapError
from densecap_d2.engine.training.teacher.boxes import NamedBox, find_backgrounds, read_labelled
from densecap_d2.engine.training.teacher.captions import Teacher
from densecap_d2.engine.training.teacher.colours import COLOURS, name_pixels
from densecap_d2.engine.training.teacher.evidence import Evidence, WordDirections, grid_cells
from densecap_d2.engine.training.teacher.lookup import PhraseLookup
from densecap_d2.engine.training.teacher.phrases import embed_phrases, read_phrases, select_phrases
from densecap_d2.engine.training.teacher.usage import Link, Usage
from densecap_d2.modeling.etdc.phrase_memory import PhraseBank
from densecap_d2.text.english import subject_of

from ..helpers import write_json


def test_misspelt_pointing_and_odd_phrases_are_dropped():
    good = ["A red bus.", "a red  car", "red bus and a car", "a car and bus"]
    bad = ["a redd bus", "this bus and car", "a bus", "a bus's red car", "red bus 42", "a RED bus"]
    kept = select_phrases([*good, *bad], min_count=2)
    assert sorted(kept) == ["a car and bus", "a red bus", "a red car", "red bus and a car"]
    assert select_phrases([*bad, *good], min_count=2) == kept
    with pytest.raises(DenseCapError, match="--min-count"):
        select_phrases(good, min_count=9)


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


def test_plain_colours_get_their_own_names_and_every_pixel_gets_one():
    swatches = {name: name for name in COLOURS}
    swatches |= {"brown": "saddlebrown", "orange": "darkorange", "beige": "tan"}
    pixels = np.array([[ImageColor.getrgb(name) for name in swatches.values()]], np.uint8)
    assert [COLOURS[index] for index in name_pixels(pixels)[0]] == list(swatches)
    # A pixel that no rule fits would be taken for the first colour, which is black.
    noise = np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)
    assert noise[name_pixels(noise) == COLOURS.index("black")].max() < 0.28 * 255


def test_word_directions_equal_ridge_regression_and_part_words_that_often_meet():
    torch.manual_seed(0)
    words = ["building", "clock", "dog", "red"]
    meanings = dict(zip(words, torch.eye(4), strict=True))
    phrases = ["building clock"] * 40 + ["building", "clock", "dog", "red dog", "red"] * 20
    vectors = torch.stack([sum(meanings[word] for word in x.split()) for x in phrases])
    directions = WordDirections([*phrases[:-1], "red zebra"], vectors)
    uses = torch.tensor([[float(word in x.split()) for word in words] for x in phrases])
    solved = (uses.T @ uses + 3 * torch.eye(4)).inverse() @ uses.T @ (vectors - vectors.mean(0))
    assert list(directions.rows) == words  # One use of "zebra" is too few.
    torch.testing.assert_close(directions.vectors[:-1], F.normalize(solved), atol=1e-4, rtol=0)
    building = directions.vectors[0]
    assert building[0] > 0.5 > 0 > building[1]


def test_usage_counts_the_links_between_nouns():
    phrases = ["a cat is sitting on the grey sofa", "cat on a sofa", "the cat has a tail"]
    phrases += ["a sleeping cat", "cat sleeping", "a cat on", "cat on a mat by a door"]
    usage = Usage([*phrases, "a boy on a sofa", "the woman on the sofa"])
    links = [("sitting", "on", "sofa"), ("", "on", "sofa"), ("", "with", "tail")]
    assert usage.links_of(["cat"]) == {Link(*x): 1 for x in [*links, ("sleeping", "", "")]}
    assert usage.links_of(["man", "girl"]) == {Link("", "on", "sofa"): 2}
    assert usage.colours_of("sofa")["gray"] == 1
    assert usage.nouns_for("Person") == ["woman", "boy"]
    assert usage.nouns_for("wardrobe, closet") == ["wardrobe"]


PHRASES = 3 * [
    *("a red cat", "a white cat", "a striped cat", "a cat on the table", "a cat in a box"),
    *("a cat sleeping on the table", "a cat under an umbrella", "a table", "the green grass"),
    *("a man wearing a red shirt", "a woman wearing a white shirt", "a white man"),
]
WORDS = sorted({word for phrase in PHRASES for word in phrase.split()})
BOX = [60, 60, 60, 60]
BELOW, ABOVE, INSIDE = np.s_[12:15, 4:14], np.s_[3:6, 4:14], np.s_[7:10, 7:11]


def vector(words):
    return 0.2 * torch.tensor([float(word in words.split()) for word in WORDS])


def photograph(colour="blue", **places):
    """Return the evidence of a plain square of 180 pixels, with these words in these cells."""
    cells = torch.zeros(*grid_cells(180, 180).shape[:2], len(WORDS))
    for word, place in places.items():
        cells[place] += vector(word)
    rows = {word: row for row, word in enumerate(WORDS)}
    words = SimpleNamespace(rows=rows, vectors=torch.eye(len(WORDS) + 1, len(WORDS)))
    return Evidence(words, np.array(Image.new("RGB", (180, 180), colour)), cells)


def teacher_of(evidence, *proposed):
    return Teacher(lambda vectors, _: [proposed] * len(vectors), Usage(PHRASES), evidence)


def test_the_lookup_takes_the_consensus_and_keeps_to_a_boxs_nouns():
    near = ["a man juggling on a bike", "a man on a bike", "man on a red bike", "a man on a road"]
    far = ["a red bike", "the bike is blue", "a red bike near a wall"]
    others = [f"a cloud number {number}" for number in range(70)]
    angles = torch.tensor([0.0, 0.05, 0.05, 0.05, *[0.4] * 3, *[1.0] * 70])
    vectors = torch.stack([angles.cos(), angles.sin()], dim=1)
    lookup = PhraseLookup(PhraseBank([*near, *far, *others], vectors, torch.zeros(2)))
    anything, bikes, sconces = lookup(vectors[[0, 0, 0]], [[], ["bike"], ["sconce"]])
    assert (anything[0], sorted(bikes), sconces) == ("a man on a bike", sorted(far), [])


@pytest.mark.parametrize(
    ("phrase", "scene", "caption"),
    [
        ("the man on a table", {"table": BELOW}, "the man on a table"),
        ("the man on a table", {}, "a man"),
        ("the man on a table", {"table": np.s_[:2, :2]}, "a man"),
        ("man in a red shirt", {"shirt": INSIDE, "colour": "red"}, "man in a red shirt"),
        ("man in an orange shirt", {"shirt": INSIDE, "colour": "red"}, "man in a red shirt"),
        ("man in a red shirt", {"shirt": INSIDE}, "a man"),
        ("a man on a table wearing", {"table": BELOW}, "a man"),
    ],
)
def test_a_real_phrase_is_kept_corrected_or_dropped(phrase, scene, caption):
    teacher = teacher_of(photograph(**scene), phrase)
    assert teacher([NamedBox(BOX, "man")], vector("man")[None]) == [[caption]]


@pytest.mark.parametrize(
    ("name", "in_box", "scene", "captions"),
    [
        ("cat", "", {}, ["a cat"]),  # Its pixels are blue, which no cat is said to be.
        ("cat", "white", {"colour": "red"}, ["a red cat"]),
        ("cat", "striped", {"colour": "white"}, ["a white striped cat"]),
        ("cat", "", {"table": BELOW}, ["a cat on the table"]),
        ("cat", "", {"table": ABOVE}, ["a cat"]),
        ("cat", "", {"umbrella": ABOVE}, ["a cat under an umbrella"]),
        ("cat", "", {"umbrella": BELOW}, ["a cat"]),
        ("cat", "sleeping", {"table": BELOW}, ["a cat sleeping on the table"]),
        ("cat", "", {"table": BELOW, "box": INSIDE}, ["a cat in a box", "a cat on the table"]),
        ("person", "woman", {"colour": "red", "shirt": INSIDE}, ["a woman wearing a red shirt"]),
        ("person", "man", {"colour": "white"}, ["a man"]),
        ("person", "man", {"shirt": INSIDE}, ["a man"]),
        ("grass", "", {"colour": "green"}, ["the green grass"]),
        ("Ottoman", "", {}, ["an ottoman"]),
    ],
)
def test_the_teacher_composes_only_what_the_photograph_shows(name, in_box, scene, captions):
    teacher = teacher_of(photograph(**scene))
    assert sorted(teacher([NamedBox(BOX, name)], vector(in_box)[None])[0]) == captions


def test_a_named_box_is_an_object_for_others_and_a_guess_needs_evidence():
    teacher = teacher_of(photograph())
    boxes = [NamedBox(BOX, "cat"), NamedBox([30, 110, 120, 60], "table", is_certain=False)]
    seen, unseen = (torch.stack([vector(""), vector(words)]) for words in ("table", ""))
    assert teacher(boxes, seen) == [["a cat on the table"], ["a table"]]
    assert teacher(boxes, unseen) == [["a cat"], []]
    teacher = teacher_of(photograph(box=BELOW), "a cat in a box", "a table in a box")
    assert teacher(boxes[1:], vector("cat")[None]) == [["a cat in a box"]]


def test_a_background_gets_a_box_unless_it_has_one_or_is_small():
    cat, lawn = NamedBox(BOX, "cat"), NamedBox([40, 120, 100, 30], "grass")
    assert find_backgrounds(photograph(grass=BELOW), [cat]) == [lawn]
    assert find_backgrounds(photograph(grass=BELOW), [lawn._replace(name="field")]) == []
    assert find_backgrounds(photograph(grass=np.s_[4:6, 4:6]), []) == []
