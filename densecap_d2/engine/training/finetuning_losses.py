"""Keeps what a dense captioner knew while it learns from a few labels.

Labels alone teach that every unlabelled thing is background, and that every thing has one of the
labels' names. So the earlier model supplies the regions that the user has left out.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.evaluation import inference_context
from detectron2.structures import Boxes, Instances, pairwise_ioa, pairwise_iou
from torch import Tensor, nn

from ...modeling import DenseCaptioner
from ...storage.weights_file import digest_tensors
from ...structures import Captions

_DISTILLATION_WEIGHT = 16.0
_REGIONS_DISTILLED = 8  # So many of an image's own regions are drawn at each step.
_JITTER = 0.1
_MIN_SCORE_AS_TRUE_BOX = 0.1
# A region is taken to be a labelled one above this IoU, or with this share of it inside.
_SAME_IOU, _SAME_SHARE = 0.3, 0.7
_BOX_LOSSES = ("loss_rpn", "loss_box")


class LossesThatKeep(nn.Module):
    """Stands in for a model in training, and returns the losses of the labels and of its teacher.

    The labels teach their captions. The teacher's other regions count as true boxes, and their
    captions are distilled (compare Learning without Forgetting, Li and Hoiem 2016).

    Args:
        teacher: the model as it was. The backbone must not learn, since the two share its maps.
    """

    def __init__(self, model: DenseCaptioner, teacher: DenseCaptioner) -> None:
        super().__init__()
        self.model, self.teacher = model, teacher
        self._own_regions: dict[str, Instances] = {}

    def forward(self, batch: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Return the losses without dropout, which would look like drift from the teacher."""
        with inference_context(self):
            own = [self._unlabelled_regions(x) for x in batch]
            completed = [
                {**x, "instances": _joined(x["instances"], o)}
                for x, o in zip(batch, own, strict=True)
            ]
            losses = {
                k: v for k, v in self.model.losses(completed).items() if k.startswith(_BOX_LOSSES)
            }
            losses = self.model.losses(batch) | losses
            drawn = [
                _jittered(each[torch.randperm(len(each))[:_REGIONS_DISTILLED]]) for each in own
            ]
            if any(map(len, drawn)):
                head, theirs = (x.roi_heads.caption_head for x in (self.model, self.teacher))
                captions = [caption for each in drawn for caption in each.pred_captions]
                regions = self.model.regions_of(batch, drawn)
                distance = head.distillation_loss(theirs, regions, captions)
                losses["loss_distillation"] = _DISTILLATION_WEIGHT * distance
        return losses

    def _unlabelled_regions(self, mapped: Mapping[str, Any]) -> Instances:
        """Return the teacher's regions, in the input's pixels, that no label covers."""
        key = digest_tensors("", [mapped["image"]])
        if key not in self._own_regions:
            unscaled = {k: v for k, v in mapped.items() if k not in ("height", "width")}
            self._own_regions[key] = self.teacher.inference([unscaled])[0]["instances"]
        own = self._own_regions[key]
        pair = mapped["instances"].gt_boxes.to(self.model.device), own.pred_boxes
        is_labelled = (pairwise_iou(*pair) > _SAME_IOU) | (pairwise_ioa(*pair) > _SAME_SHARE)
        return own[~is_labelled.any(0)]


def _joined(labels: Instances, own: Instances) -> Instances:
    sure = own[own.scores >= _MIN_SCORE_AS_TRUE_BOX].to("cpu")
    boxes = Boxes.cat([labels.gt_boxes, sure.pred_boxes])
    captions = Captions([*labels.gt_captions, *sure.pred_captions])
    return Instances(labels.image_size, gt_boxes=boxes, gt_captions=captions)


def _jittered(own: Instances) -> Instances:
    corners = own.pred_boxes.tensor
    sides = (corners[:, 2:] - corners[:, :2]).repeat(1, 2)
    own.pred_boxes = Boxes(corners + _JITTER * sides * (2 * torch.rand_like(corners) - 1))
    return own
