from collections.abc import Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_proposal_generator, build_roi_heads
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from ...layers import speed_up_layers
from ...structures import ObjectContext
from ..etdc import ETDCROIHeads
from ..etdc.phrase_scores import IndexedRegions
from ..objects import ObjectExtractor
from .captioner import Captioner

_SETTINGS = (
    "MODEL.ANCHOR_GENERATOR.SIZES",
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS",
    "MODEL.ETDC.WIDTH",
    "MODEL.ETDC.FEEDFORWARD_WIDTH",
    "MODEL.ETDC.HEADS",
    "MODEL.ETDC.LAYERS",
    "MODEL.ETDC.SINE_POSITIONS",
    "MODEL.ETDC.BOX_GEOMETRY",
    "MODEL.ETDC.POOLER_RESOLUTION",
    "MODEL.TCM.ENABLED",
    "MODEL.OBJECTS.IN_ENCODER",
    "MODEL.OBJECTS.CLASSIFIER",
    "MODEL.SECOND_STAGE.ENABLED",
    "MODEL.SECOND_STAGE.WIDTH",
    "MODEL.SECOND_STAGE.POOLER_RESOLUTION",
)

Inputs = Sequence[Mapping[str, Any]]


@META_ARCH_REGISTRY.register()
class DenseCaptioner(Captioner):
    """A backbone, detectron2's RPN and ETDC's heads. It is called as `GeneralizedRCNN` is."""

    @configurable
    def __init__(
        self,
        *,
        proposal_generator: nn.Module,
        roi_heads: ETDCROIHeads,
        extractor: ObjectExtractor | None = None,
        **common: Any,
    ) -> None:
        """
        Args:
            extractor: finds the objects of an input that brings none, if the model needs them.
        """
        super().__init__(**common)
        self.proposal_generator = proposal_generator
        speed_up_layers(proposal_generator)
        if isinstance(proposal_generator, RPN):
            proposal_generator.rpn_head.register_forward_hook(_in_float32)
        self.roi_heads = roi_heads
        self.extractor = extractor

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        common = cls.common_arguments(cfg, _SETTINGS)
        shapes = common["backbone"].output_shape()
        return common | {
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": build_roi_heads(cfg, shapes),
            "extractor": ObjectExtractor.from_config(cfg),
        }

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """In training the losses of Eq. 10 and of the second stage; otherwise `inference`.

        Args:
            batched_inputs: for each image "image" (3, height, width); in training "instances"
                with `gt_boxes` and `gt_captions`; optionally its "objects", and the "height" and
                "width" that the output's boxes refer to.
        """
        if not self.training:
            return self.inference(batched_inputs)
        images, features = self.see(batched_inputs)
        truth = [x["instances"].to(self.device) for x in batched_inputs]
        proposals, rpn_losses = self.proposal_generator(images, features, truth)
        _, losses = self.roi_heads(
            images, features, proposals, truth, self._objects(batched_inputs)
        )
        return dict(rpn_losses | losses)

    @torch.no_grad()
    def inference(
        self, batched_inputs: Inputs, detected_instances: Sequence[Instances] | None = None
    ) -> list[dict[str, Instances]]:
        """
        Args:
            detected_instances: `pred_boxes` to caption in place of the model's own, in the pixels
                of their `image_size`. None is moved, dropped or put in another order.

        Returns:
            for each image {"instances": `pred_boxes`, `scores`, `pred_classes`, `pred_captions`}.
        """
        assert not self.training, "Call model.eval() first."
        images, features = self.see(batched_inputs)
        objects = self._objects(batched_inputs)
        if detected_instances is None:
            found = self._find(images, features, objects)
            return [
                {"instances": _output(*pair)} for pair in zip(found, batched_inputs, strict=True)
            ]

        given = [some.to(self.device) for some in detected_instances]  # copies
        seen = [_resized(*pair) for pair in zip(given, images.image_sizes, strict=True)]
        captioned = self.roi_heads.forward_with_given_boxes(features, seen, objects)
        for regions, new in zip(given, captioned, strict=True):
            for name in ("pred_captions", "pred_classes", "scores"):
                regions.set(name, new.get(name))
        pairs = zip(given, batched_inputs, strict=True)
        return [{"instances": _resized(regions, _output_size(x))} for regions, x in pairs]

    @torch.no_grad()
    def explain(self, image: Mapping[str, Any]) -> tuple[Instances, Tensor]:
        """One input's regions, and how much each read each other at each word (L, R, R)."""
        images, features = self.see([image])
        objects = self._objects([image])
        (found,) = self._find(images, features, objects)
        return _output(found, image), self.roi_heads.tcm_weights(features, found, objects)

    @torch.no_grad()
    def index(self, image: Mapping[str, Any]) -> IndexedRegions:
        """One input's regions, in the form in which any phrase can be scored on them later."""
        images, features = self.see([image])
        proposals, _ = self.proposal_generator(images, features, None)
        found, tokens, captions = self.roi_heads.index(features, proposals, self._objects([image]))
        boxes = _output(found, image).pred_boxes.tensor
        parts = boxes, found.scores, tokens.half(), captions.int()
        return IndexedRegions(*(part.cpu().contiguous() for part in parts))

    def _find(
        self, images: ImageList, features: dict[str, Tensor], objects: list[ObjectContext] | None
    ) -> list[Instances]:
        proposals, _ = self.proposal_generator(images, features, None)
        return list(self.roi_heads(images, features, proposals, objects=objects)[0])

    def _objects(self, inputs: Inputs) -> list[ObjectContext] | None:
        heads = self.roi_heads
        merge = heads.caption_head.merge
        if not (merge.context or (self.training and heads.resampler is not None)):
            return None
        objects = []
        for x in inputs:
            given = x.get("objects")
            if given is None or (merge.from_classifier and given.features is None):
                assert self.extractor is not None, "Without an extractor, inputs need objects."
                given = self.extractor(x["image"], given)
            objects.append(given.to(self.device))
        return objects


def _in_float32(head: nn.Module, maps: Any, outputs: Any) -> list[list[Tensor]]:
    """Under autocast a CPU has no kernel for the NMS in detectron2's RPN."""
    return [[level.float() for level in part] for part in outputs]


def _output_size(image: Mapping[str, Any]) -> tuple[int, int]:
    _, height, width = image["image"].shape
    return image.get("height", height), image.get("width", width)


def _output(found: Instances, image: Mapping[str, Any]) -> Instances:
    found = _resized(found, _output_size(image))
    found.pred_boxes.clip(found.image_size)  # scaling can round a corner to just outside
    return found


def _resized(regions: Instances, size: tuple[int, int]) -> Instances:
    """A copy of `regions` for the same image at another size."""
    copy = Instances(size, **regions.get_fields())
    copy.pred_boxes = regions.pred_boxes.clone()
    copy.pred_boxes.scale(size[1] / regions.image_size[1], size[0] / regions.image_size[0])
    return copy
