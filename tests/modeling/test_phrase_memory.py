import math

import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.structures import Boxes, Instances
from torch.nn import functional as F

from densecap_d2 import Captions, DenseCapError
from densecap_d2.modeling import Regions
from densecap_d2.modeling.etdc.tcm import Neighbourhood
from densecap_d2.modeling.general import MemoryCaptionHead, PhraseMemory
from densecap_d2.modeling.general.phrase_memory import PhraseBank
from densecap_d2.text import FIRST_WORD, Vocabulary

from ..helpers import ROOT, random_input, tiny_model

ANIMALS, PLACES = ["zebra", "cat", "cow", "owl"], ["field", "tree", "barn", "road", "hill", "lake"]
PHRASES = [f"a small {animal} near the {place}" for animal in ANIMALS for place in PLACES]
VOCABULARY = Vocabulary(" ".join(PHRASES).split())


def bank_of_animals():
    """A phrase's vector is mostly its animal's, and a little its place's."""
    animals, places = torch.eye(12)[:4], torch.eye(12)[4:10]
    vectors = (animals[:, None] + 0.3 * places).flatten(0, 1) + 0.02 * torch.randn(24, 12)
    return PhraseBank(PHRASES, F.normalize(vectors), 0.1 * torch.randn(12))


def memory_of(bank, capacity=30, width=8):
    memory = PhraseMemory(capacity=capacity, vector_width=12, key_width=12, width=width)
    memory.fill(bank, VOCABULARY)
    return memory


def test_the_tokens_are_the_words_of_the_nearest_phrases_weighted_by_rank():
    bank, words, vector = bank_of_animals(), torch.randn(len(VOCABULARY), 8), torch.randn(12)
    memory = memory_of(bank)
    order = (bank.vectors @ (vector - bank.mean_region / 2)).argsort(descending=True).tolist()
    opening, rest = torch.zeros(8), torch.zeros(8)
    for rank, index in enumerate(order):
        ids = VOCABULARY.encode(PHRASES[index])
        opening += math.exp(-rank / 14) * words[ids[:3]].sum(0)
        rest += math.exp(-rank / 14) * words[ids[3:]].sum(0)
    expected = torch.stack([memory.opening(opening), memory.rest(rest)])
    tokens = memory(vector[None], words)[0]
    torch.testing.assert_close(tokens[1:], expected, atol=1e-4, rtol=0)
    direction = F.normalize((vector - bank.mean_region) @ memory.basis, dim=0) * 12**0.5
    torch.testing.assert_close(tokens[0], memory.vector(direction), atol=1e-4, rtol=0)


def test_a_rehearsed_phrase_is_not_among_its_own_neighbours():
    bank = bank_of_animals()
    memory = memory_of(PhraseBank([PHRASES[0], PHRASES[7]], bank.vectors[[0, 7]], bank.mean_region))
    words = torch.randn(len(VOCABULARY), 8)
    ids, tokens = memory.rehearse(20, words)
    assert len({tuple(row) for row in ids.tolist()}) == 2
    for row, token in zip(ids.tolist(), tokens, strict=True):
        (other,) = {PHRASES[0], PHRASES[7]} - {VOCABULARY.decode(row)}
        expected = memory.opening(words[VOCABULARY.encode(other)[:3]].sum(0))
        torch.testing.assert_close(token[1], expected)


def test_phrases_alone_teach_the_name_of_a_thing_that_no_picture_showed():
    bank, shapes = bank_of_animals(), [ShapeSpec(channels=2, stride=8)]
    sizes = {"width": 32, "feedforward_width": 32, "heads": 2, "layers": 1, "resolution": 1}
    maps, boxes = [torch.zeros(1, 2, 4, 4)], [torch.tensor([[0.0, 0, 20, 20]] * 3)]

    def caption_of_a_zebra(phrases_per_image):
        memory = memory_of(bank, width=32)
        head = MemoryCaptionHead(
            shapes=shapes, capacity=32, memory=memory, phrases_per_image=phrases_per_image, **sizes
        )
        head.add_words(VOCABULARY.words)
        optimizer = torch.optim.Adam(head.parameters(), 5e-3)
        for _ in range(120):
            shown = torch.randint(6, 24, (3,))
            regions = Regions(maps, boxes, [(32, 32)], vectors=bank.vectors[shown])
            optimizer.zero_grad()
            head.loss(regions, [PHRASES[index] for index in shown])["loss_caption"].backward()
            optimizer.step()
        return head.eval().generate(Regions(maps, boxes, [(32, 32)], vectors=bank.vectors[:3]))[0]

    assert all("zebra" in caption for caption in caption_of_a_zebra(16))
    assert not any("zebra" in caption for caption in caption_of_a_zebra(0))


def test_the_directions_solve_the_ridge_regression_and_come_back_with_the_weights():
    memory, counts = memory_of(bank_of_animals()), torch.zeros(len(PHRASES), len(VOCABULARY))
    for row, phrase in zip(counts, PHRASES, strict=True):
        for token in VOCABULARY.encode(phrase):
            row[token] += 1
    ridge = counts.T @ counts + 3 * torch.eye(len(VOCABULARY))
    expected = ridge.inverse() @ counts.T @ memory.keys[: len(PHRASES)]
    loaded = PhraseMemory(capacity=30, vector_width=12, key_width=12, width=8)
    loaded.load_state_dict(memory.state_dict())
    for directions in (memory.directions, loaded.directions):
        torch.testing.assert_close(directions, expected)


@pytest.mark.parametrize("beams", [1, 2])
def test_evidence_chooses_the_later_words_and_doubts_those_that_are_not_shown(beams):
    bank, shapes = bank_of_animals(), [ShapeSpec(channels=2, stride=8)]
    sizes = {"width": 8, "feedforward_width": 8, "heads": 2, "layers": 1, "resolution": 1}
    sizes |= {"capacity": 32, "max_words": 3, "beam_size": beams}
    head = MemoryCaptionHead(shapes=shapes, memory=memory_of(bank), **sizes).eval()
    head.add_words([*VOCABULARY.words, "unstored"])
    # This decoder says "cow" whatever it sees.
    habit = 3 * F.one_hot(torch.tensor(VOCABULARY.encode("cow")[0]), len(VOCABULARY) + 1)
    head.decoder.embedding.logits = lambda states, *_: habit.float().repeat(len(states), 1)
    maps, boxes = [torch.zeros(1, 2, 4, 4)], [torch.tensor([[0.0, 0, 20, 20]] * 4)]
    regions = Regions(maps, boxes, [(32, 32)], vectors=bank.vectors[::6])
    captions, unguided = head.generate(regions)
    assert captions == ["cow cow cow"] * 4

    head.evidence_weight = 40.0
    captions, guided = head.generate(regions)
    assert captions == [f"cow cow {animal}" for animal in ANIMALS]
    assert (guided > unguided).tolist() == [animal == "cow" for animal in ANIMALS]
    weighed = head.encode(regions).evidence[0, FIRST_WORD:] != 0
    words = zip(head.vocabulary.words, weighed, strict=True)
    assert {word for word, flag in words if not flag} == {"a", "near", "the", "unstored"}


def test_evidence_without_a_memory_is_refused():
    with pytest.raises(DenseCapError, match="PHRASE_MEMORY"):
        tiny_model({"TEST.EVIDENCE_WEIGHT": 1.0})


def test_only_phrases_of_known_words_are_stored_and_no_more_than_fit():
    bank = bank_of_animals()
    bank = bank._replace(phrases=["a small yak", *PHRASES[1:]])
    assert len(memory_of(bank)) == 23
    full = memory_of(bank, capacity=5)
    assert [VOCABULARY.decode(row) for row in full.words.tolist()] == PHRASES[1:6]


def test_a_stored_bank_opens_and_another_file_is_refused(tmp_path):
    bank = PhraseBank.read(ROOT / "tests" / "fixtures" / "format2" / "phrase_bank.safetensors")
    assert (bank.phrases, bank.vectors.tolist()) == (["a red bus", "a café"], [[1, 0], [0, -0.5]])
    assert bank.mean_region.tolist() == [0.25, 0.5]
    with pytest.raises(DenseCapError, match="not a phrase bank"):
        PhraseBank.read(ROOT / "tests" / "fixtures" / "format2" / "vector_shard.safetensors")
    with pytest.raises(DenseCapError, match="densecap label"):
        PhraseBank.read(tmp_path / "absent.safetensors")


@pytest.mark.parametrize("hide", [True, False])
def test_phrases_of_one_box_can_be_hidden_from_each_other_in_training(hide, storage, monkeypatch):
    model, seen, build = tiny_model({"MODEL.TCM.HIDE_OVERLAPPING": hide}), [], Neighbourhood.of
    monkeypatch.setattr(
        Neighbourhood, "of", lambda *a, **k: seen.append(build(*a, **k)) or seen[-1]
    )
    boxes = Boxes(torch.tensor([[0.0, 0, 24, 24]] * 3 + [[40.0, 40, 60, 60]]))
    truth = Instances((64, 64), gt_boxes=boxes, gt_captions=Captions(["a ring"] * 4))
    model.train()([random_input() | {"instances": truth}])
    assert sorted(seen[0].visible[0].sum(1).tolist()) == ([2, 2, 2, 4] if hide else [4] * 4)
