"""Keeps what a dense captioner knew while it learns from a few labels.

Labels alone teach that every unlabelled thing is background, and that every thing has one of the
labels' names. So the earlier model supplies the regions that the user has left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from detectron2.evaluation import inference_context
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor, nn
from torch.nn import functional as F

from ....modeling import DenseCaptioner
from ....modeling.general import MemoryCaptionHead
from ....storage.weights_file import digest_tensors
from ....structures import Captions
from ....text import tokenize
from .new_names import name_of

_DISTILLATION_WEIGHT = 16.0
_UNLABELLED_PER_IMAGE = 16
_REHEARSAL_WEIGHT = 4.0
_REHEARSED_PER_IMAGE = 8
_ALONE_CHANCE = 0.3  # The chance that a region reads no neighbour, like a box that is given alone.
_JITTER = 0.1
_MIN_SCORE_AS_TRUE_BOX = 0.1
# Between this IoU with a label and `MODEL.ETDC.CAPTION_IOU`, a region may or may not show the
# labelled thing. It then gets no loss.
_DOUBTFUL_IOU = 0.3
_BOX_LOSSES = ("loss_rpn", "loss_box")


class LearningWithoutForgetting(nn.Module):
    """Stands in for a model in training, and adds distillation from a teacher to its losses.

    The labels teach their captions. The teacher's other regions count as true boxes, and their
    captions are distilled (Li and Hoiem 2016). So are the phrases of a phrase memory, which
    cover the things and the sentences that the user's photographs lack.

    Both kinds of region are captioned in one group, as at inference. In separate groups the model
    would learn to choose between the old and the new word by the neighbours that TCM reads.

    Args:
        teacher: the model as it was. The backbone must not learn, since the two share its maps.
        replaced: the teacher's names that the labels correct.
    """

    def __init__(
        self, model: DenseCaptioner, teacher: DenseCaptioner, replaced: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.model, self.teacher, self.replaced = model, teacher, replaced
        self._targets: dict[str, Instances] = {}

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Return the losses without dropout, which would look like drift from the teacher."""
        with inference_context(self.model):
            targets = [self._cached_targets(x) for x in batch]
            return self._box_losses(batch, targets) | self._caption_losses(batch, targets)

    def _box_losses(
        self, batch: Sequence[Mapping[str, Any]], targets: Sequence[Instances]
    ) -> dict[str, Tensor]:
        completed = [
            {**x, "instances": regions[regions.is_true_box]}
            for x, regions in zip(batch, targets, strict=True)
        ]
        return {k: v for k, v in self.model.losses(completed).items() if k.startswith(_BOX_LOSSES)}

    def _caption_losses(
        self, batch: Sequence[Mapping[str, Any]], targets: Sequence[Instances]
    ) -> dict[str, Tensor]:
        heads, device = self.model.roi_heads, self.model.device
        groups = [_draw_group(regions, heads.captions_per_image) for regions in targets]
        boxes = [Instances(x.image_size, pred_boxes=_jittered(x).to(device)) for x in groups]
        regions = replace(
            self.model.regions_of(batch, boxes),
            blocked_pairs=[_blocked_pairs(x.gt_boxes, heads.nms_threshold) for x in groups],
        )
        captions = [caption for group in groups for caption in group.gt_captions]
        head, earlier = heads.caption_head, self.teacher.roi_heads.caption_head
        losses: dict[str, Tensor] = {}
        if (labelled := torch.cat([group.is_labelled for group in groups])).any():
            of_labels = replace(regions, supervised=labelled.to(device))
            losses |= head.loss(of_labels, captions)
            if isinstance(head, MemoryCaptionHead) and isinstance(earlier, MemoryCaptionHead):
                count = _REHEARSED_PER_IMAGE * len(batch)
                distance = head.rehearsed_distillation_loss(
                    earlier, of_labels, self.replaced, count
                )
                losses["loss_rehearsal"] = _REHEARSAL_WEIGHT * distance
        if (distilled := torch.cat([group.is_distilled for group in groups])).any():
            of_teacher = replace(regions, supervised=distilled.to(device))
            distance = head.distillation_loss(earlier, of_teacher, captions)
            losses["loss_distillation"] = _DISTILLATION_WEIGHT * distance
        return losses

    def _cached_targets(self, mapped: Mapping[str, Any]) -> Instances:
        """Return `merge_with_labels` of one input. The teacher runs once for each."""
        labels = mapped["instances"]
        key = digest_tensors(repr(labels.gt_captions), [mapped["image"], labels.gt_boxes.tensor])
        if key not in self._targets:
            unscaled = [{k: v for k, v in mapped.items() if k not in ("height", "width")}]
            given = [Instances(labels.image_size, pred_boxes=labels.gt_boxes)]
            own = self.teacher.inference(unscaled)[0]["instances"].to("cpu")
            old_captions = self.teacher.inference(unscaled, given)[0]["instances"].pred_captions
            min_iou = self.model.roi_heads.caption_iou
            self._targets[key] = merge_with_labels(own, labels, list(old_captions), min_iou)
        return self._targets[key]


def merge_with_labels(
    own: Instances, labels: Instances, old_captions: Sequence[str], min_iou: float
) -> Instances:
    """Return one image's labels and then the teacher's own regions, with what each is to teach.

    Args:
        old_captions: the teacher's caption for the box of each label.
        min_iou: at this overlap with a label, one of the teacher's regions takes its caption.

    Returns:
        `gt_boxes` and `gt_captions`, with three masks: `is_labelled` where the caption is the
        user's, `is_distilled` where it is the teacher's and no label contradicts it, and
        `is_true_box` for the boxes that the detector learns.
    """
    iou = pairwise_iou(own.pred_boxes, labels.gt_boxes)
    best, nearest = F.pad(iou, (0, 1)).max(1)  # An image may have no label.
    is_matched, is_apart = best >= min_iou, best < min(_DOUBTFUL_IOU, min_iou)
    captions = [
        labels.gt_captions[index] if matched else caption
        for caption, index, matched in zip(
            own.pred_captions, nearest.tolist(), is_matched.tolist(), strict=True
        )
    ]
    # Once a cat is labelled "a moggy", "a cat's ear" and "a bed with a cat" must not be distilled.
    is_outdated = torch.zeros_like(is_apart)
    for touches, old, new in zip(iou.T > 0, old_captions, labels.gt_captions, strict=True):
        if (name := name_of(old)) not in tokenize(new):
            says_it = [name in tokenize(caption) for caption in own.pred_captions]
            is_outdated |= touches & torch.tensor(says_it, dtype=torch.bool)
    every_label = torch.ones(len(labels), dtype=torch.bool)
    return Instances(
        labels.image_size,
        gt_boxes=Boxes.cat([labels.gt_boxes, own.pred_boxes]),
        gt_captions=Captions([*labels.gt_captions, *captions]),
        is_labelled=torch.cat([every_label, is_matched]),
        is_distilled=torch.cat([~every_label, is_apart & ~is_outdated]),
        is_true_box=torch.cat([every_label, is_apart & (own.scores >= _MIN_SCORE_AS_TRUE_BOX)]),
    )


def _draw_group(regions: Instances, most_labelled: int) -> Instances:
    rows = torch.randperm(len(regions))
    is_labelled = regions.is_labelled[rows]
    labelled, others = rows[is_labelled][:most_labelled], rows[~is_labelled][:_UNLABELLED_PER_IMAGE]
    return regions[torch.cat([labelled, others])]


def _jittered(regions: Instances) -> Boxes:
    corners = regions.gt_boxes.tensor
    sides = (corners[:, 2:] - corners[:, :2]).repeat(1, 2)
    moved = Boxes(corners + _JITTER * sides * (2 * torch.rand_like(corners) - 1))
    moved.clip(regions.image_size)
    return moved


def _blocked_pairs(boxes: Boxes, nms_threshold: float) -> Tensor:
    """Return (R, R), true where NMS would not keep both regions, and in the rows of lone ones."""
    is_alone = torch.rand(len(boxes), 1) < _ALONE_CHANCE
    return torch.as_tensor(pairwise_iou(boxes, boxes) > nms_threshold) | is_alone
