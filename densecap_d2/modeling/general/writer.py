"""Writes a name and a caption greedily, and stops where the model is unsure."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...decoding import Decoding, live_rows
from ...layers import while_loop
from ...text import END, PAD, START
from ...text.templates import AN, AND, NAME, NAME_SLOTS, NO_WORD, PERSON, A
from .word_kinds import WordKinds

_TINY = 1e-9


class Caution(NamedTuple):
    """Holds the values of `TEST.CAUTION`, which config/defaults.py explains."""

    min_share: float
    colour_boost: float
    min_quality: float
    min_details: float
    brevity: float
    min_ending: float
    name_evidence: float


class NamedCaptions(NamedTuple):
    """Holds what was written of N regions.

    Attributes:
        names, captions: (N, 2) and (N, max_words), the words in their order, with `PAD` for none.
        log_probability: (N,), that of the name's noun.
    """

    names: Tensor
    captions: Tensor
    log_probability: Tensor


class CaptionWriter:
    """Follows the templates of `text.templates`. Every rule is on tensors, so it exports to ONNX.

    Whatever the decoder's scores, a caption holds its name, has no word twice, does not end in a
    stump, and has no colour before a word for a person.
    """

    def __init__(
        self,
        decoding: Decoding,
        kinds: WordKinds,
        evidence: Tensor,
        caution: Caution,
        max_words: int,
    ) -> None:
        """Prepare to write once. The `evidence` (N, V) guides captions, and not sentences."""
        self._decoding, self._kinds = decoding, kinds
        self._name_evidence = caution.name_evidence * evidence
        # After the name it may forbid any word, but urges only colours. A region's vector shows its
        # surroundings too, and would make a floor "a toilet floor".
        self._evidence = torch.where(kinds.colour, evidence, evidence.clamp(max=0))
        self._caution, self._max_words = caution, max_words
        self._tokens = tokens = torch.arange(kinds.stem.shape[0], device=kinds.stem.device)
        self._is_name = tokens == NAME
        self._stems = torch.where(kinds.repeatable, END, kinds.stem)  # No caption holds `END`.
        banned = [kinds.human, kinds.skin_colour, kinds.word, tokens == AND, self._is_name]
        self._banned = torch.stack([*banned, ~(kinds.word | self._is_name)]).float()

    def __call__(self, given: Tensor) -> NamedCaptions:
        """Write each region's caption, under its name in `given` (N, 2) where that is not `PAD`."""
        name, probability = self._write_name(given)
        zeros = torch.zeros_like(probability)
        start = [zeros == 0, name, zeros + 1, zeros.long(), *self._decoding.state]
        _, written, _, length, *_ = while_loop(
            lambda live, *_: live.any(), self._write_word, start, self._max_words + 1
        )
        written = F.pad(written, (0, self._max_words), value=PAD)
        places = torch.arange(written.shape[1], device=written.device)
        written = torch.where(places < NAME_SLOTS + length[:, None], written, PAD)
        words = self._fit_articles(fill_in(written, written)[:, : self._max_words])
        names = torch.where(name == NO_WORD, PAD, name).flip(1)
        return NamedCaptions(names, words, probability.clamp(min=_TINY).log())

    def _fit_articles(self, words: Tensor) -> Tensor:
        """Turn "a snow" into "the snow", and "a apple" into "an apple"."""
        kinds, ahead = self._kinds, F.pad(words, (0, 2), value=PAD)
        first, second = ahead[:, 1:-1], ahead[:, 2:]
        is_noun = (second == PAD) | kinds.link[second]
        words = torch.where((words == A) & is_noun, kinds.article[first], words)
        return torch.where((words == A) & kinds.takes_an[first], AN, words)

    def _write_name(self, given: Tensor) -> tuple[Tensor, Tensor]:
        """Return the names (N, 2), and the probabilities (N,) of their nouns."""
        kinds, is_free = self._kinds, given[:, 0] == PAD
        logits = self._logits(torch.full_like(given[:, 0], START))
        chances = (logits + self._name_evidence).softmax(1)
        # The words for people count as one, and "person" stands in where none is clearly the best.
        of_anyone = (chances * kinds.person).sum(1, keepdim=True)
        best, is_clear = self._best_of(chances * (kinds.person & (self._tokens != PERSON)))
        is_chosen = self._tokens == torch.where(is_clear, best, PERSON)
        chances = torch.where(kinds.person, of_anyone, chances)
        allowed = kinds.may_name & (is_chosen | ~kinds.person)
        noun = torch.where(is_free, _likeliest(chances, allowed), given[:, 0])

        allowed = kinds.may_name & ~kinds.skin_colour & (kinds.stem != kinds.stem[noun][:, None])
        other = _likeliest(self._logits(noun).softmax(1), allowed | (self._tokens == NO_WORD))
        name = torch.stack([noun, torch.where(is_free, other, given[:, 1])], dim=1)
        return name, chances.gather(1, noun[:, None])[:, 0]

    def _write_word(
        self, live: Tensor, written: Tensor, sureness: Tensor, length: Tensor, *state: Tensor
    ) -> tuple[Tensor, ...]:
        """Add one token to each caption, and return the new values of the arguments.

        Args:
            live: (N,), false for a caption that has stopped.
            written: (N, 2 + L), the name and the template so far.
            sureness: (N,), the product of the probabilities of the details after the name.
            length: (N,), the length of the longest beginning that is a whole caption.
        """
        kinds, caution, latest = self._kinds, self._caution, written[:, -1]
        count = torch.ones_like(written).sum(1) - NAME_SLOTS
        room = self._max_words - count - (written[:, 1] != NO_WORD).long()
        is_sentence = written[:, 0] == NO_WORD
        is_named = is_sentence | (written == NAME).any(1)
        self._decoding.state = state
        rows, states = live_rows(live), self._decoding.advance(latest)
        asked = (x[rows] for x in (states, self._evidence, written, is_named, room))
        word, chance, ending = (
            x.new_zeros(live.shape[0]).scatter(0, rows, x) for x in self._next_word(*asked)
        )
        is_whole = (
            is_named & kinds.may_end[latest] & ((ending > caution.min_ending) | (length == 0))
        )
        length = torch.where(live & (is_whole | (latest == NAME)), count, length)

        is_detail = ~(kinds.link[word] | kinds.determiner[word])
        kept = torch.where(is_detail, chance, 1.0) * (1 - ending) ** caution.brevity
        sureness = torch.where(is_named, sureness * kept, sureness)
        is_likelier = (length == 0) | (chance * (1 - ending) > ending)
        is_sure = (is_sentence & is_likelier) | (~is_sentence & (sureness >= caution.min_details))
        live = live & is_sure & (room > 0)
        written = torch.cat([written, torch.where(live, word, PAD)[:, None]], dim=1)
        return live, written, sureness, length, *self._decoding.state

    def _next_word(
        self, states: Tensor, evidence: Tensor, written: Tensor, is_named: Tensor, room: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the next words (n,), their probabilities if the captions go on, and the end's."""
        kinds, latest = self._kinds, written[:, -1]
        logits = self._decoding.logits(states).float()
        ending = logits.softmax(1)[:, END]
        logits = logits + evidence * (written[:, :1] != NO_WORD)
        chances = (logits - 1e4 * (self._tokens == END)).softmax(1)
        is_open = ~is_named & (torch.ones_like(written).sum(1) > NAME_SLOTS)
        pooled = self._pool_colours(chances, is_open & kinds.determiner[latest])
        is_second_colour = ((latest == AND) & kinds.colour[written[:, -2]])[:, None]
        chances = torch.where(is_second_colour, chances * kinds.colour, pooled)
        # Before the name, a word must be likely enough to be said at all.
        floor = self._caution.min_quality * (is_open & (latest != AND))
        chances = chances.maximum(floor[:, None] * self._is_name)
        word = _likeliest(chances, self._allowed(written, is_named, room))
        return word, chances.gather(1, word[:, None])[:, 0], ending

    def _pool_colours(self, chances: Tensor, is_boosted: Tensor) -> Tensor:
        """Give all the colours' probability to one that is clearly the best, or else to no colour.

        Labels often leave a colour out. So the chance that one is said is low even for a red bus,
        and only its share among the colours tells whether it is true.
        """
        of_colours = chances * self._kinds.colour
        total, (best, is_clear) = of_colours.sum(1, keepdim=True), self._best_of(of_colours)
        others = (chances - of_colours) / torch.where(is_clear, 1.0, (1 - total).clamp(min=1e-3))
        boost = torch.where(is_boosted, self._caution.colour_boost, 1.0)[:, None]
        return torch.where(is_clear & (self._tokens == best), boost * total, others)

    def _allowed(self, written: Tensor, is_named: Tensor, room: Tensor) -> Tensor:
        """Return (N, V), true for the tokens that may come next, with `room` (N,) words left."""
        kinds, recent = self._kinds, written[:, -2:]
        # Each of these bans the tokens in its row of `_banned`.
        reasons = [
            kinds.skin_colour[recent].any(1),
            ~is_named & kinds.human[written[:, :NAME_SLOTS]].any(1),
            ~is_named & (room < 2),  # The name must still fit,
            ~is_named & (room < 3),  # with a word after "and",
            is_named | (recent[:, 1] == AND),  # and it comes once, and not straight after "and".
            torch.ones_like(is_named),
        ]
        bans = torch.stack(reasons, dim=1).float() @ self._banned
        said = torch.zeros_like(bans).scatter(1, kinds.stem[written], 1.0)
        return (bans + said.gather(1, self._stems.expand_as(bans))).scatter(1, recent, 1.0) == 0

    def _best_of(self, chances: Tensor) -> tuple[Tensor, Tensor]:
        """Return the likeliest token (N, 1), and whether it has a large enough share of the sum."""
        chance, best = chances.max(1, keepdim=True)
        return best, chance > self._caution.min_share * chances.sum(1, keepdim=True)

    def _logits(self, latest: Tensor) -> Tensor:
        return self._decoding.logits(self._decoding.advance(latest)).float()


def fill_in(values: Tensor, templates: Tensor) -> Tensor:
    """Put one value for each token of the templates (N, 2 + L) in the order of the captions' words.

    The values of the name's two slots take the place of `NAME`'s. The result is padded with 0.
    """
    rest, is_name = values[:, NAME_SLOTS:], templates[:, NAME_SLOTS:] == NAME
    pairs = torch.stack(
        [values[:, 1:2].expand_as(rest), torch.where(is_name, values[:, :1], rest)], 2
    )
    has_other = is_name & (templates[:, 1:2] != NO_WORD)
    is_word = torch.stack([has_other, templates[:, NAME_SLOTS:] != PAD], 2).flatten(1).long()
    places = torch.arange(is_word.shape[1], device=values.device)
    order = (places - is_word * is_word.shape[1]).argsort(1)
    return (pairs.flatten(1) * is_word).gather(1, order)


def _likeliest(chances: Tensor, allowed: Tensor) -> Tensor:
    return torch.where(allowed, chances, -1.0).argmax(1)
