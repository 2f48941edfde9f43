"""Joins a captioner's own steps into one function of tensors, which is what the file computes."""

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ....modeling import Captioner, DenseCaptioner, ETDCCaptionHead, ImageCaptioner
from ....modeling.general import GeneralROIHeads
from .operators import ExportableOperators
from .resampling import resize_pixels

Outputs = tuple[Tensor, Tensor, Tensor]

_MAX_BYTES = 2**31


class CaptionGraph(nn.Module):
    """Maps an RGB image to boxes (R, 4), scores (R,) and tokens (R, L)."""

    def __init__(self, model: Captioner, cfg: CfgNode) -> None:
        """Hold a model that has no `obstacle`."""
        super().__init__()
        self.model = model
        self.short_side, self.long_side = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self.channels = [0, 1, 2] if cfg.INPUT.FORMAT == "RGB" else [2, 1, 0]

    def forward(self, image: Tensor, given_boxes: Tensor | None = None) -> Outputs:
        """Caption an image (height, width, 3) of uint8.

        Args:
            given_boxes: (R, 4), for a dense captioner. If there are none, it finds its own.
        """
        with ExportableOperators():
            return self._caption(image, given_boxes)

    def _caption(self, image: Tensor, given_boxes: Tensor | None) -> Outputs:
        size = torch.tensor([image.shape[0], image.shape[1]])
        resized = self._resized(size)
        inputs = [{"image": resize_pixels(image, resized[0], resized[1])[self.channels]}]
        limits = size[[1, 0, 1, 0]].float()
        if isinstance(self.model, ImageCaptioner):
            tokens, log_probability = self.model.search(self.model.encode(inputs))
            return limits[None] * torch.tensor([0.0, 0, 1, 1]), log_probability.exp(), tokens

        assert isinstance(self.model, DenseCaptioner)
        assert given_boxes is not None
        scale = resized[[1, 0, 1, 0]].float() / limits
        # What lies far outside shows nothing, and pooling takes time by the box's size.
        near = given_boxes.maximum(-limits).minimum(2 * limits)
        boxes, scores, tokens = _caption_regions(self.model, inputs, near * scale)
        own = (boxes[given_boxes.shape[0] :] / scale).minimum(limits)
        return torch.cat([given_boxes, own]), scores, tokens

    def _resized(self, size: Tensor) -> Tensor:
        """Return the height and width that `CaptionMapper` resizes an image of `size` to."""
        if self.short_side == 0:
            return size
        # The exporter would compute in float32 on tensors that have no axis.
        short, long = torch.tensor([[self.short_side], [self.long_side]]).double()
        sides = size.double()
        sides = torch.where(size == size.min(), short, short / sides.min()[None] * sides)
        sides = torch.where(sides.max()[None] > long, sides * (long / sides.max()[None]), sides)
        return (sides + 0.5).long().clamp(min=1)


def _caption_regions(
    model: DenseCaptioner, inputs: list[dict[str, Tensor]], given: Tensor
) -> Outputs:
    """Do what `DenseCaptioner.inference` does, with tokens in the place of strings.

    One path serves given and detected boxes: where some are given, no proposal is kept.
    """
    heads, head = model.roi_heads, model.roi_heads.caption_head
    assert isinstance(head, ETDCCaptionHead)
    images, features = model.extract_features(inputs)
    (proposals,), _ = model.proposal_generator(images, features, None)
    detects = torch.as_tensor(given.shape[0]) == 0
    proposals = proposals[: proposals.objectness_logits.shape[0] * detects.long()]
    (detected,) = heads.detect(features, [proposals])

    # ONNX's operators are unreliable on empty tensors, so a spare box stands in for none.
    count = torch.as_tensor(given.shape[0] + detected.scores.shape[0])
    rows = count.clamp(min=1)
    boxes = torch.cat([given, detected.pred_boxes.tensor, torch.zeros(1, 4)])[:rows]
    scores = torch.cat([given[:, 0], detected.scores, torch.zeros(1)])[:rows]
    instances = Instances(images.image_sizes[0], pred_boxes=Boxes(boxes))
    tokens, log_probability = head.search(
        head.encode(heads.regions_of(features, [instances], None))
    )
    probability = log_probability.exp()
    scores = scores * probability**heads.caption_score_power
    if isinstance(heads, GeneralROIHeads):
        words = head.decoder.embedding.vocabulary.words
        order, scores = heads.ranking(boxes, scores, tokens, words)
    else:
        order = scores.argsort(descending=True, stable=True)
        scores = scores[order]
    order = torch.where(detects, order, torch.arange(boxes.shape[0]))[:count]
    return boxes[order], torch.where(detects, scores, probability)[:count], tokens[order]


def obstacle(model: Captioner) -> str | None:
    """Return why a model cannot be exported, if that is known without trying."""
    if sum(weight.nbytes for weight in model.parameters()) >= _MAX_BYTES:
        return "Its weights take more than the 2 GiB that one file holds."
    if isinstance(model, ImageCaptioner):
        return None
    if not isinstance(model, DenseCaptioner):
        return f"{type(model).__name__} is neither a DenseCaptioner nor an ImageCaptioner."
    head = model.roi_heads.caption_head
    if not isinstance(head, ETDCCaptionHead):
        return f"Its {type(head).__name__} writes strings. Only an ETDCCaptionHead gives tokens."
    if head.beam_size != 1:
        return (
            "Regions are captioned by greedy search there. Set TEST.BEAM_SIZE to 1 in its config."
        )
    if head.reads_objects:
        return (
            "It reads the objects of a second model, the detector. Run it in PyTorch, or train "
            "one without MODEL.OBJECTS.IN_ENCODER."
        )
    return None
