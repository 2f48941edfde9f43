from functools import partial

import pytest
import torch

from densecap_d2.decoding import BLOCK, beam_search
from densecap_d2.decoding.single import write_word
from densecap_d2.modeling.etdc.decoder import CachedDecoding, EncodedRegions
from densecap_d2.modeling.etdc.tcm import Neighbourhood
from densecap_d2.modeling.word_embedding import shift_right
from densecap_d2.text import END, FIRST_WORD, PAD, START

from ..helpers import WORDS, random_boxes, tiny_model
from . import literal

COUNTS = [3, 0, 2]
with_and_without_tcm = pytest.mark.parametrize("tcm", [True, False])


def make(tcm, counts=COUNTS, length=4):
    """A caption head, the encoder's input for `counts` regions an image, and its output."""
    head = tiny_model({"MODEL.TCM.ENABLED": tcm}).roi_heads.caption_head.requires_grad_(False)
    for name, weight in head.named_parameters():
        if "norm" in name:
            weight += 0.2 * torch.randn_like(weight)
    tokens = torch.randn(sum(counts), length, 16)
    present = torch.arange(length) < torch.randint(2, length + 1, (sum(counts), 1))
    neighbourhood = Neighbourhood.of([random_boxes(count) for count in counts])
    regions = head.decoder.prepare(head.encoder(tokens, present), present, neighbourhood)
    return head, [some[mask] for some, mask in zip(tokens, present, strict=True)], regions


def random_words(count, length=5):
    return torch.randint(FIRST_WORD, FIRST_WORD + len(WORDS), (count, length))


@pytest.mark.parametrize("zero", [True, False])
def test_with_zero_init_no_layers_tcm_adds_anything_at_first(zero):
    decoder = tiny_model({"MODEL.TCM.ZERO_INIT": zero}).roi_heads.caption_head.decoder
    words, neighbourhood = torch.randn(3, 5, 16), Neighbourhood.of([random_boxes(3)])
    assert {bool(layer.tcm(words, neighbourhood).any()) for layer in decoder.layers} == {not zero}


def literal_probabilities(head, inputs, words):
    encoded = [literal.encode(head.encoder, list(tokens)) for tokens in inputs]
    images = torch.arange(len(words)).split(COUNTS)
    return torch.cat(
        [
            literal.decode(head.decoder, words[rows], [encoded[row] for row in rows])
            for rows in images
            if len(rows)
        ]
    )


@with_and_without_tcm
@pytest.mark.parametrize("length", [2, 4], ids=["no_objects", "objects"])
def test_encoder_and_decoder_equal_the_literal_equations(tcm, length):
    head, inputs, regions = make(tcm, length=length)
    words = shift_right(random_words(5))
    ours = head.decoder.embedding.logits(head.decoder(words, regions)).softmax(2)
    torch.testing.assert_close(ours, literal_probabilities(head, inputs, words))


def test_the_caption_loss_is_the_mean_cross_entropy_of_words_and_ends():
    head, inputs, regions = make(True)
    captions = ["a red ring", "star", "a blue zebra", "small star", "ring above a star"]
    rows = [[*head.decoder.embedding.vocabulary.encode(text), END] for text in captions]
    padded = torch.tensor([row + [PAD] * (5 - len(row)) for row in rows])
    p = literal_probabilities(head, inputs, shift_right(padded))
    terms = [-p[r, t, word].log() for r, row in enumerate(rows) for t, word in enumerate(row)]
    torch.testing.assert_close(head._cross_entropy(regions, captions), sum(terms) / len(terms))


@with_and_without_tcm
def test_cached_decoding_equals_teacher_forcing(tcm):
    head, _, regions = make(tcm)
    words = shift_right(random_words(5))
    decoding = CachedDecoding(head.decoder, regions)
    stepped = torch.stack([decoding.advance(column) for column in words.T], dim=1)
    torch.testing.assert_close(stepped, head.decoder(words, regions))


@with_and_without_tcm
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("length", [2, 4], ids=["no_objects", "objects"])
def test_a_search_reports_the_probability_that_teacher_forcing_gives(tcm, beams, length):
    head, _, regions = make(tcm, length=length)
    head.decoder.embedding.weight[END] *= 3  # so that captions end at different words
    greedy = head.search(regions)
    head.beam_size = beams
    found = head.search(regions)
    if beams > 1:
        regions = head.decoder.fix_neighbours(shift_right(greedy.tokens), regions)
    logits = head.decoder.embedding.logits(head.decoder(shift_right(found.tokens), regions))
    each = logits.log_softmax(2).gather(2, found.tokens[:, :, None])[:, :, 0]
    written = found.tokens != PAD
    torch.testing.assert_close(found.log_probability, (each * written).sum(1) / written.sum(1))


@with_and_without_tcm
def test_beam_1_equals_greedy(tcm):
    head, _, regions = make(tcm)
    greedy = head.search(regions)
    beside = head.decoder.fix_neighbours(shift_right(greedy.tokens), regions)
    decoding = CachedDecoding(head.decoder, beside)
    beam = beam_search(decoding, 5, beams=1, max_words=head.max_words, device=torch.device("cpu"))
    torch.testing.assert_close(beam, greedy)


@pytest.mark.parametrize(("capacity", "words"), [(300, 150), (300, 188), (160, 150)])
def test_greedy_search_by_blocks_writes_what_the_plain_one_does(capacity, words):
    model = tiny_model({"MODEL.VOCABULARY.CAPACITY": capacity, "TEST.DISTINCT_WORDS": True})
    head = model.roi_heads.caption_head.requires_grad_(False)
    head.add_words(f"w{number}" for number in range(words - len(WORDS)))
    head.decoder.embedding.weight[len(head.vocabulary) :] *= 50  # These rows are not in use.
    regions = head._encode_tokens(torch.randn(40, 2, 16), None, [random_boxes(40)])
    decoding, written = CachedDecoding(head.decoder, regions), torch.full((40, 1), START)
    state, once = (written[:, 0] == START, written, torch.zeros(40)), head._content_words()
    for _ in range(head.max_words):
        plain = write_word(decoding, lambda x: x.argmax(1), once, *state, *decoding.state)
        state = _, written, total = plain[:3]
    found = head.search(regions)
    assert found.tokens.equal(written[:, 1:])
    assert len((found.tokens // BLOCK).unique()) == 3
    torch.testing.assert_close(found.log_probability, total / (found.tokens != PAD).sum(1))


def test_torch_compile_traces_a_decoding_step_with_no_graph_break():
    head, _, regions = make(True)
    decoding = CachedDecoding(head.decoder, regions)
    once = torch.ones(len(head.vocabulary), dtype=torch.bool)
    step = partial(write_word, decoding, lambda scores: scores.argmax(1), once)
    state = step(torch.arange(5) != 1, torch.full((5, 1), START), torch.zeros(5), *decoding.state)
    compiled = torch.compile(step, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*state), step(*state))


@pytest.mark.parametrize("beams", [1, 2])
def test_away_from_the_cpu_only_every_fourth_word_asks_for_a_value(beams, monkeypatch):
    """A tensor on "meta" has no values, so whatever would make a GPU wait raises."""
    head, _, regions = make(True)
    neighbourhood = Neighbourhood(*(x.to("meta") for x in vars(regions.neighbourhood).values()))
    visual = [tuple(x.to("meta") for x in pair) for pair in regions.visual]
    head.to("meta")
    head.max_words, head.beam_size, head.distinct_words, asked = 9, beams, True, []
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda x: asked.append(x) or True)
    assert head.search(EncodedRegions(visual, None, neighbourhood)).tokens.shape == (5, 9)
    assert len(asked) == 2 * beams  # With TCM, a greedy pass comes before the beams.


def test_a_hypothesis_reads_neither_its_siblings_nor_its_own_greedy_caption():
    head, _, regions = make(True)
    fixed, hypotheses = random_words(5), random_words(10)
    before = head.decoder(hypotheses, head.decoder.fix_neighbours(fixed, regions))
    hypotheses[1] = random_words(1)
    after = head.decoder(hypotheses, head.decoder.fix_neighbours(fixed, regions))
    torch.testing.assert_close(after[0], before[0])

    head, _, alone = make(True, [1])
    states = [
        head.decoder(fixed[:1], head.decoder.fix_neighbours(random_words(1), alone)) for _ in "ab"
    ]
    torch.testing.assert_close(*states)


@pytest.mark.parametrize("position", [1, 2, 4])
def test_no_word_depends_on_a_later_word_of_any_region(position):
    head, _, regions = make(True)
    words = random_words(5)
    changed = words.clone()
    changed[:, position:] = END
    before, after = head.decoder(words, regions), head.decoder(changed, regions)
    torch.testing.assert_close(after[:, :position], before[:, :position])
    assert not torch.allclose(after[:, position], before[:, position])


@with_and_without_tcm
def test_a_neighbours_words_change_a_caption_with_tcm_and_not_without(tcm):
    head, _, regions = make(tcm)
    # With random weights a decoder would only repeat its last word, whatever it reads.
    for name, weight in head.named_parameters():
        if "tcm.attention.out.weight" in name:
            weight *= 4

    def written_beside(neighbour):
        decoding = CachedDecoding(head.decoder, regions)
        tokens, written = shift_right(random_words(5))[:, 0], []
        for word in neighbour:
            tokens = decoding.logits(decoding.advance(tokens)).argmax(1)
            written.append(tokens.clone())
            tokens[1] = word
        return torch.stack(written, dim=1)

    runs = torch.stack([written_beside(random_words(1, 6)[0]) for _ in range(10)])
    varies = (runs != runs[0]).any(0).any(1)
    assert bool(varies[[0, 2]].any()) == tcm
    assert not varies[3:].any()  # another image's regions


def test_a_region_reads_only_its_nearest_neighbours_in_its_own_image():
    row = torch.tensor([[x, 0.0, x + 1, 1] for x in (0, 1, 5, 20)])
    visible = Neighbourhood.of([row, row[:1]], max_neighbours=1).visible
    assert visible[0].int().tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1]]
    assert visible[1].equal(torch.eye(4, dtype=torch.bool))
    assert Neighbourhood.of([row], dropout=1.0).visible[0].equal(torch.eye(4, dtype=torch.bool))
