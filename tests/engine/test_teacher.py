"""The teacher: its wording, its boxes, its stored answers, and `densecap label`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.cli import main
from densecap_d2.data import load_dataset
from densecap_d2.engine.teacher import boxes as boxes_module
from densecap_d2.engine.teacher import wording
from densecap_d2.engine.teacher.answers import Examiner
from densecap_d2.engine.teacher.boxes import BoxFinder, NamedBox, read_labelled
from densecap_d2.engine.teacher.phrases import embed_phrases, select_phrases
from densecap_d2.engine.teacher.vision_language import SubjectFirst, patch_indices
from densecap_d2.modeling.general import PhraseBank
from densecap_d2.storage.hub import revision_of

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)


def answer(text, **unsure):
    return [(f" {word}", unsure.get(word, 0.9)) for word in text.split()] + [(".", 0.9)]


@pytest.mark.parametrize(
    ("said", "label"),
    [
        ("A brown dog is running on the grass.", "a brown dog running on the grass"),
        ("A black man in a black shirt", "a man in a black shirt"),
        ("An Asian woman holding a phone", "a woman holding a phone"),
        ("A black and white woman on a bench", "a woman on a bench"),
        ("A girl with dark skin", "a girl"),
        ('A red sign that says "STOP"', "a red sign"),
        ("A white bin next to the", "a white bin"),
        ("This is a picture", ""),
    ],
)
def test_a_label_is_a_whole_phrase_with_no_skin_colour(said, label):
    assert wording.region_label(said) == label


def test_an_answer_is_cut_before_the_part_that_the_teacher_doubts():
    text = "brown dog on the grass with a ball"
    assert wording.sure_text(answer(text)) == f"a {text}"
    assert wording.sure_text(answer(text, ball=0.01)) == "a brown dog on the grass"
    assert wording.sure_text(answer(text, brown=0.01, grass=0.01)) == "a dog"


def test_an_answer_about_another_thing_leaves_the_bare_name():
    assert wording.named_label("a man talking on a phone", "phone") == "phone"
    assert wording.named_label("a man talking on a phone", "person") == "a man talking on a phone"


def test_only_a_sentence_that_begins_with_a_phrase_lengthens_it():
    sentences = ["A dog runs on a beach .", "A girl pets a dog in a park ."]
    assert wording.lengthened("a dog", sentences) == ["a dog running on a beach"]
    assert wording.lengthened("a park", sentences) == ["park"]


def test_an_answer_must_begin_with_a_colour_and_then_the_name():
    rule = SubjectFirst([[7, 8], []], colours=[1, 2], qualities=[3], conjunction=4, stop=5)

    def allowed(*tokens):
        scores = rule(torch.tensor([tokens] * 2, dtype=torch.long), torch.zeros(2, 9))
        assert scores[1].isfinite().all()
        return scores[0].isfinite().nonzero()[:, 0].tolist()

    assert [allowed(), allowed(1), allowed(1, 4), allowed(1, 7)] == [[1, 2, 3], [4, 7], [2], [8]]
    assert allowed(1, 7, 8) == [0, 1, 2, 3, 4, 6, 7, 8]


def test_a_box_is_shown_as_the_patches_under_it():
    right_half_of_the_top_row = torch.tensor([[[0.5, 0], [1, 1 / 3]]])
    assert patch_indices(right_half_of_the_top_row, 3, 4, 2).tolist() == [[2, 3, 2, 3]]


@pytest.fixture
def finder(monkeypatch):
    """A finder whose detector sees a dog and a cat, and whose captioner has five guesses."""

    class Extractor:
        detector = SimpleNamespace(names=["dog", "cat", "horse"])

        def __call__(self, image):
            corners = torch.tensor([[0.0, 0, 50, 50], [60, 0, 100, 40]])
            return SimpleNamespace(boxes=corners, names=["dog", "cat"])

    class Captioner:
        cfg = SimpleNamespace(MODEL=SimpleNamespace(DEVICE="cpu"))

        def each(self, images):
            guesses = [
                ([110, 0, 40, 40], 0.9, "a tall tree"),
                ([110, 50, 40, 40], 0.9, "a brown horse"),
                ([61, 0, 40, 40], 0.9, "a pillow"),
                ([160, 0, 30, 30], 0.01, "a lamp"),
                ([160, 60, 30, 3], 0.9, "a wire"),
            ]
            regions = [dict(zip(("bbox", "score", "caption"), x, strict=True)) for x in guesses]
            return [regions for _ in images]

    monkeypatch.setattr(boxes_module, "ObjectExtractor", lambda *_, **__: Extractor())
    return BoxFinder(Captioner(), "detector")


def test_peoples_boxes_come_first_then_the_detectors_then_guesses_at_other_things(finder):
    labelled = [NamedBox([1, 1, 50, 50], "wolf")]
    cat, tree = NamedBox([60, 0, 40, 40], "cat"), NamedBox([110, 0, 40, 40], "tree", False)
    assert finder([(PIXELS, labelled)]) == [[*labelled, cat, tree]]
    whole = [NamedBox([0, 0, 200, 90], "field")]
    assert finder([(PIXELS, whole)]) == [whole]
    assert finder([(PIXELS, whole), (PIXELS, labelled)]) == [whole, [*labelled, cat, tree]]


@pytest.mark.parametrize("yes", [0.5, 0.95])
def test_guesses_are_checked_and_answers_are_kept_for_the_same_pixels(finder, tmp_path, yes):
    looks = []
    examiner = Examiner(finder, tmp_path, teacher="", device="cpu", captions=3)
    examiner._teacher = SimpleNamespace(
        look=lambda pixels, boxes: looks.append(1) or [None] * (1 + len(boxes)),
        check=lambda views, names: [yes] * len(names),
        caption=lambda views, names: [answer(f"red {name}") for name in names],
    )
    (first,) = examiner([(PIXELS, [])])
    things = ["dog", "cat", "tree"] if yes > 0.8 else ["dog", "cat"]
    assert [box.name for box in first.boxes] == things
    assert [*map(wording.sure_text, first.captions)] == [f"a red {x}" for x in things]
    assert (examiner([(PIXELS, [])]), len(looks)) == ([first], 1)
    examiner([(PIXELS[::-1, ::-1], [])])
    assert len(looks) == 2
    for path in tmp_path.glob("*.json"):
        path.write_bytes(bytes(path.stat().st_size))
    assert (examiner([(PIXELS, [])]), len(looks)) == ([first], 3)


def test_each_connected_part_of_a_mask_is_a_box(tmp_path):
    (tmp_path / "objectInfo150.txt").write_text("Idx\tName\n1\twall\n2\twindowpane, window\n")
    (masks := tmp_path / "annotations").mkdir()
    mask = np.zeros((20, 30), np.uint8)
    mask[2:6, 3:8] = mask[10:20, 20:30] = 2
    Image.fromarray(mask).save(masks / "a.png")
    Image.fromarray(mask).save(tmp_path / "a.jpg")
    ((_, found),) = read_labelled(str(masks), str(tmp_path))
    assert found == [NamedBox([3, 2, 5, 4], "window"), NamedBox([20, 10, 10, 10], "window")]


def test_phrases_are_plain_distinct_and_of_usual_words():
    texts = ["A red car.", "red car", "a red bus", "a blue bus", "a blue car", "a rde car", "car 5"]
    chosen = select_phrases(texts, min_count=2, limit=9)
    assert sorted(chosen) == ["a blue bus", "a blue car", "a red bus", "a red car"]
    assert select_phrases(texts, min_count=2, limit=2) == chosen[:2]
    with pytest.raises(DenseCapError, match="lower --min-count"):
        select_phrases(texts, min_count=9, limit=9)


def test_phrases_are_embedded_once_unless_their_file_is_damaged(tmp_path):
    phrases = ["a" * length for length in range(40)]
    first = embed_phrases(phrases, lambda x: torch.tensor([[len(y)] for y in x]), tmp_path)
    assert first[:, 0].tolist() == list(range(40))
    assert torch.equal(embed_phrases(phrases, None, tmp_path), first)
    for path in tmp_path.glob("*.safetensors"):
        path.write_bytes(path.read_bytes()[:-8] + bytes(8))
    assert embed_phrases(phrases, lambda x: torch.ones(len(x), 1), tmp_path).sum() == 40


def test_the_command_labels_a_portrait_and_a_rerun_needs_no_teacher(
    general_trunk, portrait, tmp_path, monkeypatch
):
    (phrases := tmp_path / "phrases.txt").write_text("a red car\na white hat\n")
    command = ["label", portrait, "--output", tmp_path / "labels", "--captions", 1]
    command = [*map(str, command), "--phrases", str(phrases), "--min-count", "1"]
    assert main(command) == 0
    path = tmp_path / "labels" / "regions.json"
    (record,) = load_dataset(str(path))
    *things, sentence = (x["caption"].split() for x in record["annotations"])
    assert {"woman", "man", "person"} & set(max(things, key=len)) & set(sentence)
    bank = PhraseBank.read(path.with_name("phrases.safetensors"))
    assert sorted(bank.phrases) == ["a red car", "a white hat"]
    assert bank.mean_region.norm() > 0.3

    before = json.loads(path.read_text())
    monkeypatch.setattr(Examiner, "_teacher", None)
    monkeypatch.setattr("densecap_d2.cli.label.TextTower", None)
    assert main(command) == 0
    assert json.loads(path.read_text()) == before
    monkeypatch.setattr(
        "densecap_d2.cli.label.revision_of", lambda x: x.startswith("google") or revision_of(x)
    )
    with pytest.raises(TypeError, match="not callable"):  # Another text tower is asked anew.
        main(command)
