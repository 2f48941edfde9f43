import pytest
import torch
from torch.nn import functional as F

from densecap_d2.decoding import Hypotheses, greedy_search, log_likelihoods
from densecap_d2.errors import InputError
from densecap_d2.modeling.stacked_lstm import SelfCriticalLoss, StackedDecoding, self_critical
from densecap_d2.modeling.word_embedding import shift_right
from densecap_d2.text import FIRST_WORD, PAD

from ..helpers import ACN, WORDS, random_input, tiny_model


def image(captions=(), **size):
    return {"image": random_input(**size)["image"], "captions": list(captions)}


def literal_stages(decoder, cells, tokens):
    """Eq. 11 and 12 for one caption, a word and a cell at a time. Returns (stages, L, D)."""
    cells = decoder.norm(cells)
    h, c = ([torch.zeros(16)] * 3 for _ in range(2))
    outputs = []
    for word in decoder.embedding(tokens):
        coarse_input = torch.cat([word, decoder.mean(sum(cells) / len(cells)), h[2]])
        h[0], c[0] = decoder.lstms[0](coarse_input, (h[0], c[0]))
        attended = 0
        for i, g in enumerate(decoder.attentions, 1):
            scores = [g.score(torch.tanh(g.keys(z) + g.query(h[i - 1] + attended))) for z in cells]
            alpha = torch.cat(scores).softmax(0)
            attended = sum(a * g.value(z) for a, z in zip(alpha, cells, strict=True))
            h[i], c[i] = decoder.lstms[i](torch.cat([word, attended, h[i - 1]]), (h[i], c[i]))
        outputs.append(torch.stack([decoder.outputs[i](h[i]) for i in range(3)]))
    return torch.stack(outputs, dim=1)


def test_the_decoder_equals_the_equations_and_step_by_step_decoding_equals_both():
    decoder, cells = tiny_model(name=ACN).decoder, torch.randn(2, 5, 8)
    tokens = torch.randint(FIRST_WORD, FIRST_WORD + len(WORDS), (6, 4))  # three captions an image
    found, _ = decoder(tokens, decoder.prepare(cells))
    expected = [literal_stages(decoder, cells[row // 3], some) for row, some in enumerate(tokens)]
    torch.testing.assert_close(found, torch.stack(expected, dim=1), atol=1e-4, rtol=1e-4)

    stages = torch.tensor([0, 1, 2, 2, 0, 1])
    for chosen, wanted in ((stages, found[stages, range(6)]), (None, found[2])):
        decoding = StackedDecoding(decoder, decoder.prepare(cells), chosen, beams=3)
        steps = torch.stack([decoding.advance(word) for word in tokens.T], dim=1)
        torch.testing.assert_close(steps, wanted)


def test_a_reordered_hypothesis_goes_on_from_its_parent():
    decoder = tiny_model(name=ACN).decoder
    visual = decoder.prepare(torch.randn(1, 5, 8))
    decoding = StackedDecoding(decoder, visual, beams=3)
    decoding.advance(torch.tensor([4, 5, 6]))
    decoding.reorder(torch.tensor([2, 2, 0]))
    expected, _ = decoder(torch.tensor([[6, 7], [6, 8], [4, 9]]), visual)
    torch.testing.assert_close(decoding.advance(torch.tensor([7, 8, 9])), expected[2, :, 1])


def test_each_stage_has_the_mean_loss_of_all_words_and_an_image_is_encoded_once():
    model = tiny_model(name=ACN).train()
    model.backbone.eval()
    batch, seen = [image(["a red ring", "star"]), image(), image(["a crown"])], []
    model.backbone.register_forward_hook(lambda _, inputs, __: seen.append(len(inputs[0])))
    losses = model(batch)
    assert seen == [3]
    each = []
    for one, caption in [(0, "a red ring"), (0, "star"), (2, "a crown")]:
        targets = model.embedding.encode([caption], 9)
        outputs, _ = model.decoder(shift_right(targets), model.encode([batch[one]]))
        logits = model.embedding.logits(outputs[:, 0])
        each.append(F.cross_entropy(logits.mT, targets.expand(3, -1), reduction="none"))
    torch.testing.assert_close(torch.stack(list(losses.values())), torch.cat(each, 1).mean(1))


@pytest.mark.parametrize("rewarded", [False, True])
@pytest.mark.parametrize("mixed", [False, True])
def test_every_parameter_gets_a_gradient_even_with_no_caption(mixed, rewarded, storage):
    model = tiny_model(name=ACN).train()
    model.self_critical = SelfCriticalLoss([["a"], ["b"]]) if rewarded else None
    autocast = torch.autocast("cpu", torch.bfloat16, enabled=mixed)
    with autocast:
        losses = model([image(), image()])
    sum(losses.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())
    with autocast:
        losses = model([image(["a red ring", "star"]), image(WORDS, size=(48, 80))])
    sum(losses.values()).backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize("beams", [1, 3])
def test_a_caption_and_its_maps_do_not_depend_on_the_batch(beams):
    options = {"TEST.BEAM_SIZE": beams, "TEST.ATTENTION_MAPS": True, "MODEL.LSTM.IMAGE_SIZE": 64}
    model, batch = tiny_model(options, ACN), [image(), image(size=(30, 200)), image(size=(1, 1))]
    for one, together in zip(batch, model(batch), strict=True):
        (alone,) = model([one])
        words = alone["caption"].split()
        assert together["caption"] == alone["caption"]
        assert words
        assert set(words) <= set(WORDS)
        torch.testing.assert_close(together["attention"], alone["attention"])
        torch.testing.assert_close(alone["attention"].sum((1, 2)), torch.ones(len(words)))
    assert tiny_model(name=ACN)(batch)[0].keys() == {"caption"}


def test_a_sample_is_rewarded_over_its_greedy_caption_and_the_sample_before():
    found = self_critical.advantages(torch.tensor([[1.0, 4, 2]]), torch.tensor([[0.5, 1, 3]]))
    assert found.tolist() == [[1 - 0.5, (4 - 1) + (4 - 1), (2 - 3) + (2 - 4)]]


@pytest.mark.parametrize(("sample", "greedy"), [("red ring", "star"), ("star", "red ring")])
def test_a_step_makes_a_rewarded_sample_likelier_and_a_worse_one_less(
    monkeypatch, storage, sample, greedy
):
    model = tiny_model(name=ACN)
    model.self_critical = SelfCriticalLoss([["a red ring"], ["a star"], ["a crown"]])
    one, tokens = image(["a red ring"]), {}
    for name, text in (("sample_search", sample), ("greedy_search", greedy)):
        encoded = model.embedding.encode([text] * 3, model.max_words)
        tokens[text] = F.pad(encoded, (0, model.max_words - encoded.shape[1]), value=PAD)
        monkeypatch.setattr(
            self_critical, name, lambda *_, t=text, **__: Hypotheses(tokens[t], None)
        )

    def likelihoods():
        outputs, _ = model.decoder(shift_right(tokens[sample][:1]), model.encode([one]))
        return log_likelihoods(model.embedding.logits(outputs[:, 0]), tokens[sample])

    before = likelihoods()
    model.training = True  # its norms stay as they are
    model([one])["loss_self_critical"].backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    assert (likelihoods() > before).tolist() == [sample == "red ring"] * 3


def test_a_hypothesis_is_rewarded_over_the_others_of_its_image():
    found = self_critical.over_siblings(torch.tensor([[1.0, 4, 2], [3, 3, 3]]))
    assert found.tolist() == [[1 - 3, 4 - 1.5, 2 - 2.5], [0, 0, 0]]


@pytest.mark.parametrize("beams", [-2, 1])
def test_a_beam_too_narrow_to_compare_its_hypotheses_is_refused(beams):
    with pytest.raises(InputError, match=f"REWARDED_BEAMS is {beams}"):
        SelfCriticalLoss([["ring"]], beams)


@pytest.mark.parametrize("beams", [0, 4, 40])
def test_rewards_alone_teach_each_image_its_own_word(beams, storage):
    model = tiny_model({"MODEL.LSTM.SELF_CRITICAL": True, "MODEL.VOCABULARY.MAX_WORDS": 1}, ACN)
    loss = SelfCriticalLoss([["ring"], ["star"]], beams)
    cells = torch.randn(2, 4, model.decoder.norm.normalized_shape[0])
    model.embedding.weight.data *= 0.1  # so that every word is tried
    optimizer = torch.optim.Adam(model.decoder.parameters(), lr=0.003)
    for _ in range(60):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            visual = model.decoder.prepare(cells.repeat(16, 1, 1))
            value = loss(model.decoder, visual, [["ring"], ["star"]] * 16, 1)
        value.backward()
        optimizer.step()
    decoding = StackedDecoding(model.decoder, model.decoder.prepare(cells))
    found = greedy_search(decoding, 2, max_words=1, device=model.device).tokens
    assert list(map(model.embedding.vocabulary.decode, found.tolist())) == ["ring", "star"]
