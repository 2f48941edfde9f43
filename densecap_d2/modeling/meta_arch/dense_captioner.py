"""Defines the model that finds an image's regions and captions each."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_proposal_generator, build_roi_heads
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ...errors import InputError
from ...structures import Captions, ObjectContext
from ...text import Vocabulary
from ...text.templates import WHOLE_IMAGE
from ..backbone import FeatureShapes
from ..caption_head import IndexedRegions, Regions
from ..etdc import ETDCROIHeads
from ..general import with_general_parts
from ..objects import ObjectExtractor
from .captioner import Captioner, Inputs


@META_ARCH_REGISTRY.register()
class DenseCaptioner(Captioner):
    """Joins a backbone, detectron2's RPN and ETDC's heads. It is called as `GeneralizedRCNN` is."""

    @configurable
    def __init__(
        self,
        *,
        proposal_generator: nn.Module,
        roi_heads: ETDCROIHeads,
        extractor: ObjectExtractor | None = None,
        **common: Any,
    ) -> None:
        """Join the parts.

        Args:
            extractor: finds the objects of an input that brings none, if the model needs them.
            common: the arguments of `Captioner`.
        """
        super().__init__(**common)
        if not hasattr(roi_heads, "caption_head"):
            raise InputError(
                f"{type(roi_heads).__name__} writes no captions. "
                'Set MODEL.ROI_HEADS.NAME to "ETDCROIHeads".'
            )
        self.proposal_generator = proposal_generator
        if isinstance(proposal_generator, RPN):
            proposal_generator.rpn_head.register_forward_hook(_in_float32)
        self.roi_heads = roi_heads
        self.extractor = extractor

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        common = super().from_config(cfg)
        shapes = FeatureShapes(common["backbone"].output_shape())
        return common | {
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": build_roi_heads(with_general_parts(cfg), shapes),
            "extractor": ObjectExtractor.from_config(cfg),
        }

    @property
    def vocabulary(self) -> Vocabulary | None:
        return self.roi_heads.caption_head.vocabulary

    def add_words(self, words: Iterable[str]) -> None:
        self.roi_heads.caption_head.add_words(words)
        super().add_words(words)

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """Return the `losses` in training, and otherwise the result of `inference`.

        Args:
            batched_inputs: for each image "image" (3, height, width); in training "instances"
                with `gt_boxes` and `gt_captions`; optionally its "objects", and the "height" and
                "width" that the output's boxes refer to.
        """
        return self.losses(batched_inputs) if self.training else self.inference(batched_inputs)

    def losses(self, batched_inputs: Inputs) -> dict[str, Tensor]:
        """Return the losses of Eq. 10, and those of the second stage."""
        if not all("instances" in x and x["instances"].has("gt_captions") for x in batched_inputs):
            raise InputError(
                "The inputs have no gt_captions, which detectron2's own mapper drops. Build the "
                "loader with mapper=densecap_d2.CaptionMapper(cfg, is_train=True)."
            )
        images, features = self.extract_features(batched_inputs)
        truth = [x["instances"].to(self.device) for x in batched_inputs]
        objects, rpn, heads = self._objects(batched_inputs), self.proposal_generator, self.roi_heads
        # These two return losses only in training mode. Their layers keep the mode that they have.
        modes = rpn.training, heads.training
        rpn.training = heads.training = True
        try:
            proposals, rpn_losses = rpn(images, features, truth)
            return dict(rpn_losses | heads(images, features, proposals, truth, objects)[1])
        finally:
            rpn.training, heads.training = modes

    def regions_of(self, batched_inputs: Inputs, instances: Sequence[Instances]) -> Regions:
        """Return `pred_boxes`, in the inputs' pixels, as the caption head takes them."""
        _, features = self.extract_features(batched_inputs)
        return self.roi_heads.regions_of(features, instances, self._objects(batched_inputs))

    @torch.no_grad()
    def inference(
        self,
        batched_inputs: Inputs,
        detected_instances: Sequence[Instances] | None = None,
        *,
        sentences: bool = False,
    ) -> list[dict[str, Any]]:
        """Return each image's {"instances": `pred_boxes`, `scores`, `pred_captions`, ...}.

        Args:
            detected_instances: `pred_boxes` to caption in place of the model's own, in the pixels
                of their `image_size`. None is moved, dropped or put in another order, and their
                other fields are kept. A model with names follows any `pred_names` that are not "".
            sentences: also give each image's "caption", from the same features.
        """
        assert not self.training, "Call model.eval() first."
        images, features = self.extract_features(batched_inputs)
        objects = self._objects(batched_inputs)
        if detected_instances is None:
            pairs = zip(self._predict(images, features, objects), batched_inputs, strict=True)
            outputs: list[dict[str, Any]] = [{"instances": _postprocess(*pair)} for pair in pairs]
        else:
            given = [x.to(self.device) for x in detected_instances]  # These are copies.
            scaled = [_resized(*pair) for pair in zip(given, images.image_sizes, strict=True)]
            captioned = self.roi_heads.forward_with_given_boxes(features, scaled, objects)
            for instances, new in zip(given, captioned, strict=True):
                for name in new.get_fields().keys() - {"pred_boxes"}:
                    instances.set(name, new.get(name))
            pairs = zip(given, batched_inputs, strict=True)
            outputs = [{"instances": _resized(x, _output_size(image))} for x, image in pairs]
        if sentences:
            frames = [_whole_frame(size).to(self.device) for size in images.image_sizes]
            self.roi_heads.forward_with_given_boxes(features, frames, objects)
            for output, frame in zip(outputs, frames, strict=True):
                output["caption"] = frame.pred_captions[0]
        return outputs

    @torch.no_grad()
    def explain(self, image: Mapping[str, Any]) -> tuple[Instances, Tensor]:
        """Return one input's regions, and their attention to each other at each word (L, R, R)."""
        images, features = self.extract_features([image])
        objects, heads = self._objects([image]), self.roi_heads
        (instances,) = self._predict(images, features, objects)
        regions = heads.regions_of(features, [instances], objects)
        attention = heads.caption_head.attention_between_regions(
            regions, list(instances.pred_captions)
        )
        return _postprocess(instances, image), attention[0]

    @torch.no_grad()
    def index(self, image: Mapping[str, Any], given: Instances | None = None) -> IndexedRegions:
        """Return one input's regions in a form that can be searched without the image.

        Args:
            given: `pred_boxes` and `scores` in place of the model's own, as for `inference`.
        """
        images, features = self.extract_features([image])
        heads = self.roi_heads
        if given is None:
            proposals, _ = self.proposal_generator(images, features, None)
            (instances,) = heads.detect(features, proposals)
        else:
            instances = _resized(given.to(self.device), images.image_sizes[0])
        regions = heads.regions_of(features, [instances], self._objects([image]))
        return IndexedRegions(
            boxes=_postprocess(instances, image).pred_boxes.tensor.cpu(),
            scores=instances.scores.cpu(),
            features=heads.caption_head.embed(regions).half().cpu(),
            captions=heads.caption_head.generate(regions)[0],
        )

    def _predict(
        self, images: ImageList, features: dict[str, Tensor], objects: list[ObjectContext] | None
    ) -> list[Instances]:
        proposals, _ = self.proposal_generator(images, features, None)
        return list(self.roi_heads(images, features, proposals, objects=objects)[0])

    def _objects(self, inputs: Inputs) -> list[ObjectContext] | None:
        if not self.roi_heads.needs_objects:
            return None
        objects, extractor = [], self.extractor
        classifies = (
            self.roi_heads.caption_head.reads_objects and extractor and extractor.classifies
        )
        for x in inputs:
            given = x.get("objects")
            if given is None or (classifies and given.features is None):
                assert extractor is not None, "Without an extractor, inputs need objects."
                given = extractor(x["image"], given)
            objects.append(given.to(self.device))
        return objects


def _in_float32(head: nn.Module, maps: Any, outputs: Any) -> list[list[Tensor]]:
    """Undo autocast on the RPN's outputs, since a CPU has no NMS in lower precision."""
    return [[level.float() for level in part] for part in outputs]


def _whole_frame(size: tuple[int, int]) -> Instances:
    box = Boxes(torch.tensor([[0, 0, size[1], size[0]]]))
    return Instances(size, pred_boxes=box, pred_names=Captions([WHOLE_IMAGE]))


def _output_size(image: Mapping[str, Any]) -> tuple[int, int]:
    _, height, width = image["image"].shape
    return image.get("height", height), image.get("width", width)


def _postprocess(instances: Instances, image: Mapping[str, Any]) -> Instances:
    instances = _resized(instances, _output_size(image))
    instances.pred_boxes.clip(instances.image_size)  # Scaling can round a corner to just outside.
    return instances


def _resized(instances: Instances, size: tuple[int, int]) -> Instances:
    """Return a copy of `instances` for the same image at another size."""
    copy = Instances(size, **instances.get_fields())
    copy.pred_boxes = instances.pred_boxes.clone()
    copy.pred_boxes.scale(size[1] / instances.image_size[1], size[0] / instances.image_size[0])
    return copy
