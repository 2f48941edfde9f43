"""Implements the Dynamic Vocabulary Frequency Histogram (section III-D), and the static one."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.structures import Boxes, Instances, pairwise_iou
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn

from ...errors import InputError
from ...structures import ObjectContext
from ...text import Vocabulary, normalize
from .frequency_rules import Counts, LiteralRule, QuantileRule
from .sampling import Sampled

_SAME_THING_IOU = 0.5


class Resampler(nn.Module):
    """Replaces regions that have frequent captions by objects that have rare class names.

    The counts are buffers: they are saved with the model, and are the same in every process.

    Attributes:
        before, after: how often each word has been sampled, and trained on. `after` is the DVFB.
        in_training_set: the SVFB.
        tally: the numbers of steps, captions and replacements.
    """

    before: Tensor
    after: Tensor
    in_training_set: Tensor
    tally: Tensor

    @configurable
    def __init__(
        self,
        *,
        capacity: int,
        rule: Callable[[Counts], LiteralRule | QuantileRule],
        static: bool = False,
        max_share: float = 0.25,
        warmup_steps: int = 0,
        prefer_phrases: bool = False,
    ) -> None:
        """Set the counts aside.

        Args:
            max_share: of an image's regions, rounded up, that may be replaced.
            warmup_steps: in which the dynamic counts only grow, and nothing is replaced.
            prefer_phrases: where a true phrase on the object's box uses its name, train on that
                phrase. The bare name would teach the model to say less about that object.
        """
        super().__init__()
        self.rule = rule
        self.static = static
        self.max_share = max_share
        self.warmup_steps = 0 if static else warmup_steps
        self.prefer_phrases = prefer_phrases
        for name in ("before", "after", "in_training_set"):
            self.register_buffer(name, torch.zeros(capacity, dtype=torch.int64))
        self.register_buffer("tally", torch.zeros(3, dtype=torch.int64))

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        dvfh = cfg.MODEL.DVFH
        rules = {
            "literal": LiteralRule,
            "quantile": partial(
                QuantileRule, quantile=dvfh.QUANTILE, min_confidence=dvfh.MIN_CONFIDENCE
            ),
        }
        if dvfh.RULE not in rules:
            raise InputError(f'MODEL.DVFH.RULE is "{dvfh.RULE}". Use "quantile" or "literal".')
        return {
            "capacity": cfg.MODEL.VOCABULARY.CAPACITY,
            "rule": rules[dvfh.RULE],
            "static": dvfh.STATIC,
            "max_share": dvfh.MAX_SHARE,
            "warmup_steps": dvfh.WARMUP_ITERS,
            "prefer_phrases": dvfh.PREFER_PHRASES,
        }

    def start(
        self, vocabulary: Vocabulary, training_counts: Mapping[str, int], *, restart: bool = True
    ) -> None:
        """Empty the histogram. Without `restart`, keep one that counts this same training set."""
        counts = torch.zeros_like(self.in_training_set)
        known = [training_counts.get(word, 0) for word in vocabulary.words]
        counts[vocabulary.word_ids] = torch.tensor(known)
        if restart or not counts.equal(self.in_training_set):
            for buffer in self.buffers():
                buffer.zero_()
            self.in_training_set.copy_(counts)

    def forward(
        self,
        sampled: Sequence[Sampled],
        objects: Sequence[ObjectContext],
        truth: Sequence[Instances],
        vocabulary: Vocabulary,
    ) -> list[Sampled]:
        """Re-sample a step's images, and then count their words."""
        resampled = list(sampled)
        if self.tally[0] >= self.warmup_steps:
            counts = (self.in_training_set if self.static else self.after).cpu().numpy()
            rule = self.rule(counts[vocabulary.word_ids])

            def counts_of(text: str) -> Counts:
                return counts[vocabulary.known_ids(text)]

            images = zip(sampled, objects, truth, strict=True)
            resampled = [self._resample(*image, rule, counts_of) for image in images]
        self._count(sampled, resampled, vocabulary)
        return resampled

    def _resample(
        self,
        sampled: Sampled,
        objects: ObjectContext,
        truth: Instances,
        rule: LiteralRule | QuantileRule,
        counts_of: Callable[[str], Counts],
    ) -> Sampled:
        scores = objects.scores.tolist()
        rare = [
            index
            for index, counts in enumerate(map(counts_of, objects.names))
            if len(counts) and rule.object_is_infrequent(counts, scores[index])
        ]
        frequent = [
            index
            for index, counts in enumerate(map(counts_of, sampled.captions))
            if len(counts) and not rule.caption_is_infrequent(counts)
        ]
        limit = math.ceil(self.max_share * len(sampled.captions))
        result = Sampled(sampled.boxes.clone(), list(sampled.captions), list(sampled.objects))
        for region, index in zip(_shuffled(frequent)[:limit], _shuffled(rare), strict=False):
            result.boxes[region] = objects.boxes[index]
            result.captions[region] = self._caption(
                objects.boxes[index], objects.names[index], truth
            )
            result.objects[region] = index
        return result

    def _caption(self, box: Tensor, name: str, truth: Instances) -> str:
        if not self.prefer_phrases:
            return name
        overlaps = pairwise_iou(Boxes(box[None]), truth.gt_boxes)[0].tolist()
        naming = [
            (overlap, phrase)
            for overlap, phrase in zip(overlaps, truth.gt_captions, strict=True)
            if overlap >= _SAME_THING_IOU and f" {normalize(name)} " in f" {normalize(phrase)} "
        ]
        # The closest: a wider region that names the object is about more than the object.
        return str(max(_shuffled(naming), key=lambda pair: pair[0], default=(0, name))[1])

    def _count(
        self, sampled: Sequence[Sampled], resampled: Sequence[Sampled], vocabulary: Vocabulary
    ) -> None:
        def histogram(images: Sequence[Sampled]) -> Tensor:
            text = " ".join(caption for image in images for caption in image.captions)
            words = torch.tensor(vocabulary.known_ids(text), dtype=torch.int64)
            return torch.bincount(words, minlength=len(self.after))

        replaced = [index >= 0 for image in resampled for index in image.objects]
        totals = torch.tensor([len(replaced), sum(replaced)])
        step = torch.cat([histogram(sampled), histogram(resampled), totals]).to(self.after.device)
        if comm.get_world_size() > 1:
            torch.distributed.all_reduce(step)
        self.before += step[: len(self.before)]
        self.after += step[len(self.before) : -2]
        self.tally[0] += 1
        self.tally[1:] += step[-2:]
        rate = float(self.tally[2] / self.tally[1].clamp(min=1))
        get_event_storage().put_scalar("dvfh/replacement_rate", rate, smoothing_hint=False)


def _shuffled(items: list[Any]) -> list[Any]:
    return [items[index] for index in torch.randperm(len(items)).tolist()]
