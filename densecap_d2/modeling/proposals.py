"""Picks the RPN's proposals for a whole batch at once."""

import torch
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..layers import ImageSizes, best_boxes, best_scores


class BatchedRPN(RPN):
    """Is detectron2's RPN, with the same weights and the same proposals.

    In prediction it decodes only the best anchors, and leaves only NMS to be done image by image.
    """

    @torch.no_grad()
    def predict_proposals(
        self, anchors: list[Boxes], logits: list[Tensor], deltas: list[Tensor], sizes: ImageSizes
    ) -> list[Instances]:
        """Return each image's proposals, from each level's logits (B, A) and deltas (B, A, 4)."""
        if self.training:
            return list(super().predict_proposals(anchors, logits, deltas, sizes))
        best = [self._best_of_level(*level) for level in zip(anchors, logits, deltas, strict=True)]
        boxes, scores = (torch.cat(parts, dim=1) for parts in zip(*best, strict=True))
        usable = boxes.isfinite().all(2) & scores.isfinite()
        limits = boxes.new_tensor([[width, height, width, height] for height, width in sizes])
        boxes = boxes.clamp(min=0).minimum(limits[:, None])
        usable = usable & (boxes[:, :, 2:] - boxes[:, :, :2] > self.min_box_size).all(2)
        levels = None
        if len(best) > 1:
            levels = torch.cat([torch.full_like(x[0], n) for n, (_, x) in enumerate(best)]).long()
        proposals = []
        for index, size in enumerate(sizes):
            corners, logit, count = boxes[index], scores[index], self.post_nms_topk[False]
            kept = best_boxes(
                corners, logit, usable[index], threshold=self.nms_thresh, count=count, levels=levels
            )
            proposals.append(
                Instances(size, proposal_boxes=Boxes(corners[kept]), objectness_logits=logit[kept])
            )
        return proposals

    def _best_of_level(self, anchors: Boxes, logits: Tensor, deltas: Tensor) -> tuple[Tensor, ...]:
        """Return the boxes (B, K, 4) and the logits (B, K) of one level's best anchors."""
        scores, rows = best_scores(logits, self.pre_nms_topk[False])
        deltas = deltas.gather(1, rows[:, :, None].expand(-1, -1, 4))
        boxes = self.box2box_transform.apply_deltas(
            deltas.flatten(0, 1), anchors.tensor[rows.flatten()]
        )
        return boxes.view_as(deltas), scores
