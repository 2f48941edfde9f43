"""Asks SmolVLM what the boxes of a photograph show."""

from collections.abc import Sequence
from math import inf
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import WeightsError
from ...storage.hub import repository_of, revision_of
from ...text.names import COLOURS, HUMAN

_BEFORE_IMAGE = "<|im_start|>User:<fake_token_around_image><global-img>"
_AFTER_IMAGE = "<fake_token_around_image>{}<end_of_utterance>\nAssistant:"
_CHECK = _AFTER_IMAGE.format("Is there a {} in this image? Answer yes or no.")
_CAPTION = _AFTER_IMAGE.format("Write a very short caption about the {}.") + " A"
_SENTENCE = _AFTER_IMAGE.format("Give a short caption.") + " A"
_MAX_TOKENS = 12
_MARGIN = 0.15  # The teacher sees this share of a box's mean side around it.
QUALITIES = [
    "wooden",
    "metal",
    "glass",
    "leather",
    "brick",
    "stone",
    "plastic",
    "striped",
    "cloudy",
]

Answer = list[tuple[str, float]]
"""The tokens of an answer, each with its probability."""


class VisionLanguageTeacher:
    """Encodes each photograph once, and shows the language model the patches of one box at a time.

    Encoding a crop of each box would cost several times as much.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        """Take a SmolVLM of `transformers`, already on its device, and its tokenizer."""
        self._model, self._tokenizer = model.eval(), tokenizer

    @classmethod
    def load(cls, source: str, device: str) -> Self:
        """Return the teacher in a Hugging Face repository, or in a folder with its files."""
        from transformers import AutoModelForImageTextToText, AutoTokenizer

        name, revision = repository_of(source), revision_of(source)
        dtype = torch.float32 if device == "cpu" else torch.bfloat16
        try:
            model = AutoModelForImageTextToText.from_pretrained(
                name, revision=revision, dtype=dtype
            )
            return cls(model.to(device), AutoTokenizer.from_pretrained(name, revision=revision))
        except (OSError, ValueError) as error:
            raise WeightsError(f'The teacher "{source}" cannot be loaded: {error}') from error

    @torch.no_grad()
    def look(self, pixels: NDArray[np.uint8], boxes: NDArray[np.floating]) -> list[Tensor]:
        """Return the visual tokens of the whole photograph, and then of each box (R, 4 corners)."""
        parts, config = self._model.model, self._model.config.vision_config
        height, width = pixels.shape[:2]
        side = config.image_size // config.patch_size
        short = max(round(side * min(height, width) / max(height, width)), 3 * side // 4)
        rows, columns = (side, short) if height > width else (short, side)
        size = columns * config.patch_size, rows * config.patch_size
        resized = np.array(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))
        image = torch.from_numpy(resized).permute(2, 0, 1)[None] / 127.5 - 1
        patches = parts.vision_model(image.to(parts.device, parts.dtype)).last_hidden_state[0]
        shares = torch.as_tensor(boxes).float().view(-1, 2, 2)
        margin = _MARGIN * (shares[:, 1] - shares[:, 0]).mean(1)[:, None, None]
        shares = (shares + margin * torch.tensor([[-1], [1]])) / torch.tensor([width, height])
        whole = patch_indices(torch.tensor([[[0.0, 0], [1, 1]]]), rows, columns, side)
        parts_of = patch_indices(shares.clamp(0, 1), rows, columns, 3 * side // 4)
        return [parts.connector(patches[None, cells])[0] for cells in (*whole, *parts_of)]

    def check(self, views: Sequence[Tensor], names: Sequence[str]) -> list[float]:
        """Return the probability of "Yes" against "No", to whether each view shows its name."""
        if not views:
            return []
        logits = self._generate(views, [_CHECK.format(name) for name in names], 1).scores[0]
        return logits[:, self._ids(" Yes No")].softmax(1)[:, 0].tolist()

    def caption(self, views: Sequence[Tensor], names: Sequence[str | None]) -> list[Answer]:
        """Caption each view as the named thing, or as a whole photograph where the name is None."""
        prompts = [_SENTENCE if name is None else _CAPTION.format(name) for name in names]
        # A person's caption is left free, so that it can say "man" and gives no skin colour.
        spelled = [self._ids(f" {x}").tolist() if x and x not in HUMAN else [] for x in names]
        colours, qualities, (conjunction, stop) = (
            self._ids(f" {text}").tolist()
            for text in (*map(" ".join, (COLOURS, QUALITIES)), "and.")
        )
        rule = SubjectFirst(spelled, colours, qualities, conjunction, stop)
        output = self._generate(views, prompts, _MAX_TOKENS, logits_processor=[rule])
        chances = torch.stack([scores.softmax(1).amax(1) for scores in output.scores], 1)
        decode, special = self._tokenizer.decode, set(self._tokenizer.all_special_ids)
        return [
            [(decode(id_), round(p, 3)) for id_, p in zip(*row, strict=True) if id_ not in special]
            for row in zip(output.sequences.tolist(), chances.tolist(), strict=True)
        ]

    @torch.no_grad()
    def _generate(
        self, views: Sequence[Tensor], prompts: Sequence[str], length: int, **options: Any
    ) -> Any:
        embed = self._model.get_input_embeddings()
        rows = [
            torch.cat([embed(self._ids(_BEFORE_IMAGE)), view, embed(self._ids(prompt))])
            for view, prompt in zip(views, prompts, strict=True)
        ]
        present = [row.new_ones(len(row), dtype=torch.long) for row in rows]
        return self._model.generate(
            inputs_embeds=pad_sequence(rows, batch_first=True, padding_side="left"),
            attention_mask=pad_sequence(present, batch_first=True, padding_side="left"),
            max_new_tokens=length,
            do_sample=False,
            output_scores=True,
            return_dict_in_generate=True,
            **options,
        )

    def _ids(self, text: str) -> Tensor:
        ids = self._tokenizer(text, add_special_tokens=False).input_ids
        return torch.tensor(ids, device=self._model.device)


class SubjectFirst:
    """Makes each answer begin with a colour or a quality, and then with the thing's name.

    Left free, the teacher often tells of another thing, as in "a man talking on a phone".
    """

    def __init__(
        self,
        names: Sequence[list[int]],
        colours: list[int],
        qualities: list[int],
        conjunction: int,
        stop: int,
    ) -> None:
        """Take each answer's name, which is empty if the answer is free, and the words' tokens."""
        self._names, self._colours, self._qualities = names, colours, qualities
        self._conjunction, self._stop = conjunction, stop

    def __call__(self, written: Tensor, scores: Tensor) -> Tensor:
        """Return the next tokens' scores (N, V), given the tokens so far (N, L)."""
        for row, tokens, name in zip(scores, written.tolist(), self._names, strict=True):
            if name and tokens[-len(name) :] == name:
                row[self._stop] = -inf  # The answer goes on to say something of the thing.
            elif name and (allowed := self._allowed(tokens, name)):
                kept = row[allowed]
                row.fill_(-inf)[allowed] = kept
        return scores

    def _allowed(self, tokens: list[int], name: list[int]) -> list[int]:
        """Return the tokens that may come next. Once the name is whole, the list is empty."""
        if not tokens:
            return [x for x in self._colours + self._qualities if x != name[0]]
        if name[0] in tokens:
            return name[len(tokens) - tokens.index(name[0]) :][:1]
        if tokens[-1] == self._conjunction:
            return [x for x in self._colours if x not in tokens]
        if len(tokens) > 2:
            return name[:1]
        return [name[0], *([self._conjunction] if tokens[-1] in self._colours else self._colours)]


def patch_indices(boxes: Tensor, rows: int, columns: int, grid: int) -> Tensor:
    """Return (R, grid * grid), the patches under a regular grid over each box.

    Args:
        boxes: (R, 2, 2), two corners each, as shares of the photograph's width and height.
    """
    steps = (torch.arange(grid) + 0.5) / grid
    x, y = torch.lerp(boxes[:, 0, :, None], boxes[:, 1, :, None], steps).unbind(1)
    row, column = (rows * y).long().clamp(max=rows - 1), (columns * x).long().clamp(max=columns - 1)
    return (row[:, :, None] * columns + column[:, None]).flatten(1)
