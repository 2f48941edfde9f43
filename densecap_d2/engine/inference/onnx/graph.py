"""Joins a captioner's own steps into one function of tensors, which is what the file computes."""

from dataclasses import replace

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor, nn

from ....modeling import Captioner, CaptionHead, DenseCaptioner, ETDCCaptionHead, ImageCaptioner
from ....modeling.general import GeneralROIHeads, NamingCaptionHead
from ....text import PAD
from ....text.templates import NAME_SLOTS, NO_WORD
from .operators import ExportableOperators
from .resampling import Size, resize_pixels

Outputs = tuple[Tensor, ...]

_MAX_BYTES = 2**31


class CaptionGraph(nn.Module):
    """Maps an RGB image to boxes (R, 4), scores (R,), tokens (R, L) and any names (R, 2)."""

    def __init__(self, model: Captioner, cfg: CfgNode, precision: str) -> None:
        """Hold a model that has no `obstacle`."""
        super().__init__()
        self.model, self.precision = model, precision
        self.short_side, self.long_side = cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST
        self.channels = [0, 1, 2] if cfg.INPUT.FORMAT == "RGB" else [2, 1, 0]

    def defaults(self) -> dict[str, Tensor]:
        """Return the inputs that may follow the image, each with its default."""
        if not isinstance(self.model, DenseCaptioner):
            return {}
        inputs = {"given_boxes": torch.zeros(0, 4), "describe": torch.tensor(False)}
        if isinstance(self.model.roi_heads.caption_head, NamingCaptionHead):
            inputs["given_names"] = torch.zeros(0, NAME_SLOTS, dtype=torch.long)
        return inputs

    def forward(self, image: Tensor, *options: Tensor) -> Outputs:
        """Caption an image (height, width, 3) of uint8. The `options` are as in `defaults`."""
        with ExportableOperators(self.precision):
            return self._caption(image, dict(zip(self.defaults(), options, strict=True)))

    def _caption(self, image: Tensor, options: dict[str, Tensor]) -> Outputs:
        size = torch.tensor([image.shape[0], image.shape[1]])
        resized = self._resized(size)
        pixels = resize_pixels(image, resized[0], resized[1]).permute(2, 0, 1)
        inputs = [{"image": pixels[self.channels]}]
        limits = size[[1, 0, 1, 0]].float()
        if isinstance(self.model, ImageCaptioner):
            tokens, log_probability = self.model.search(self.model.encode(inputs))
            return limits[None] * torch.tensor([0.0, 0, 1, 1]), log_probability.exp(), tokens

        assert isinstance(self.model, DenseCaptioner)
        given, scale = options["given_boxes"], resized[[1, 0, 1, 0]].float() / limits
        # What lies far outside shows nothing, and pooling takes time by the box's size.
        near = given.maximum(-limits).minimum(2 * limits)
        boxes, *rest = _caption_regions(
            self.model, inputs, near * scale, options["describe"], options.get("given_names")
        )
        own = (boxes[given.shape[0] :] / scale).minimum(limits)
        return torch.cat([given, own]), *rest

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
    model: DenseCaptioner,
    inputs: list[dict[str, Tensor]],
    given: Tensor,
    describe: Tensor,
    given_names: Tensor | None,
) -> Outputs:
    """Do what `DenseCaptioner.inference` does, with tokens in the place of strings.

    One path serves given and detected boxes: where some are given, no proposal is kept. The whole
    image is one more region, which comes last, and which no other region reads or is read by.
    """
    heads, head = model.roi_heads, model.roi_heads.caption_head
    images, features = model.extract_features(inputs)
    (proposals,), _ = model.proposal_generator(images, features, None)
    detects = torch.as_tensor(given.shape[0]) == 0
    proposals = proposals[: proposals.objectness_logits.shape[0] * detects.long()]
    (detected,) = heads.detect(features, [proposals])

    # ONNX's operators are unreliable on empty tensors, so the image also stands in for no region.
    count = torch.as_tensor(given.shape[0] + detected.scores.shape[0])
    wanted = count + describe.long()
    places = torch.arange(wanted.clamp(min=1))  # type: ignore[call-overload]
    is_whole = places == count
    size = height, width = images.image_sizes[0]
    frame = torch.tensor([[0, 0, width, height]]).float()
    boxes = torch.cat([given, detected.pred_boxes.tensor, frame])[places]
    scores = torch.cat([given[:, 0], detected.scores, -torch.ones(1)])[places]
    regions = heads.regions_of(features, [Instances(size, pred_boxes=Boxes(boxes))], None)
    regions = replace(regions, blocked_pairs=[is_whole ^ is_whole[:, None]])
    if isinstance(head, NamingCaptionHead):
        assert given_names is not None
        slots = _name_slots(given_names, given.shape[0], is_whole)
        names, tokens, log_probability = head.write(regions, slots)
        said = [tokens, torch.where(names[:, :1] == PAD, names.flip(1), names)]
    else:
        tokens, log_probability = head.generate_tokens(regions)
        said = [tokens]

    probability = log_probability.exp()
    scores = torch.where(is_whole, scores, scores * probability**heads.caption_score_power)
    if isinstance(heads, GeneralROIHeads):
        words = model.embedding.vocabulary.words
        ranked = heads.ranking(boxes[None], scores[None], said[-1][None], words)
        order, scores = (x[0] for x in ranked)
    else:
        order = scores.argsort(descending=True, stable=True)
        scores = scores[order]
    order = torch.where(detects, order, places)[:wanted]
    scores = torch.where(detects & ~is_whole, scores, probability)[:wanted]
    return boxes[order], scores, *(part[order] for part in said)


def _name_slots(names: Tensor, count: Size, is_whole: Tensor) -> Tensor:
    """Return what `NamingCaptionHead.write` takes, of the names of `count` given boxes, if any."""
    rows = is_whole.shape[0]
    free = rows - count * (torch.as_tensor(names.shape[0]) > 0).long()
    names = torch.cat([names, names.new_full((free, NAME_SLOTS), PAD)])
    # This fails, as it should, if there are names, but not one for each box.
    names = torch.cat([names, is_whole[:, None].long()], dim=1)[:, :NAME_SLOTS]
    slots = torch.where(names[:, 1:] == PAD, names, names.flip(1))
    is_taken = (slots[:, :1] != PAD) | is_whole[:, None]
    return torch.where(is_taken & (slots == PAD), NO_WORD, slots)


def obstacle(model: Captioner) -> str | None:
    """Return why a model cannot be exported, if that is known without trying."""
    if sum(weight.nbytes for weight in model.parameters()) >= _MAX_BYTES:
        return "Its weights take more than the 2 GiB that one file holds."
    if isinstance(model, ImageCaptioner):
        return None
    if not isinstance(model, DenseCaptioner):
        return f"{type(model).__name__} is neither a DenseCaptioner nor an ImageCaptioner."
    head = model.roi_heads.caption_head
    if type(head).generate_tokens is CaptionHead.generate_tokens or head.vocabulary is None:
        return (
            f"Its {type(head).__name__} writes strings, and the file needs tokens. Give it a "
            "WordEmbedding, and `generate_tokens` in the place of `generate`."
        )
    if isinstance(head, ETDCCaptionHead) and head.beam_size != 1:
        return (
            "Regions are captioned by greedy search there. Set TEST.BEAM_SIZE to 1 in its config."
        )
    if head.reads_objects:
        return (
            "It reads the objects of a second model, the detector. Run it in PyTorch, or train "
            "one without MODEL.OBJECTS.IN_ENCODER."
        )
    return None
