"""Defines the model that finds an image's regions and captions each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_proposal_generator, build_roi_heads
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, ImageList, Instances
from torch import Tensor, nn

from ...errors import InputError
from ...layers import ImageSizes, image_indices, image_limits
from ...structures import Captions, ObjectContext
from ...text import Vocabulary
from ...text.templates import WHOLE_IMAGE
from ..backbone import FeatureShapes
from ..caption_head import IndexedRegions, Regions
from ..etdc import ETDCROIHeads
from ..etdc.roi_heads import Features
from ..general import with_general_parts
from ..objects import ObjectExtractor
from ..proposals import BatchedRPN
from .captioner import Captioner, Inputs

Result = TypeVar("Result")


class _Batch(NamedTuple):
    """Holds inputs in the order of their shapes, with all that the heads read of them.

    Attributes:
        blocks: for each shape, its images and their maps.
        given: boxes in place of the model's own, on its device.
    """

    inputs: Inputs
    blocks: list[tuple[ImageList, dict[str, Tensor]]]
    objects: list[ObjectContext] | None
    given: list[Instances] | None

    @property
    def features(self) -> Features:
        first, *others = (maps for _, maps in self.blocks)
        return {name: [x[name] for x in (first, *others)] for name in first} if others else first

    @property
    def sizes(self) -> ImageSizes:
        return [size for images, _ in self.blocks for size in images.image_sizes]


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
        is_stock = cfg.MODEL.PROPOSAL_GENERATOR.NAME == "RPN"
        return common | {
            "proposal_generator": (BatchedRPN if is_stock else build_proposal_generator)(
                cfg, shapes
            ),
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

        The images may have any shapes. No image's results depend on the others, but for rounding.

        Args:
            detected_instances: `pred_boxes` to caption in place of the model's own, in the pixels
                of their `image_size`. None is moved, dropped or put in another order, and their
                other fields are kept. A model with names follows any `pred_names` that are not "".
            sentences: also give each image's "caption", from the same features.
        """
        assert not self.training, "Call model.eval() first."
        work = partial(self._infer, sentences=sentences)
        return self._in_batches(work, batched_inputs, detected_instances)

    @torch.no_grad()
    def explain(self, image: Mapping[str, Any]) -> tuple[Instances, Tensor]:
        """Return one input's regions, and their attention to each other at each word (L, R, R)."""
        batch, heads = self._batch([image], [[0]], None), self.roi_heads
        found = self._predict(batch)
        regions = heads.regions_of(batch.features, found, batch.objects)
        attention = heads.caption_head.attention_between_regions(
            regions, list(found[0].pred_captions)
        )
        return _postprocess(found, batch.inputs)[0], attention[0]

    @torch.no_grad()
    def index(
        self, batched_inputs: Inputs, given: Sequence[Instances] | None = None
    ) -> list[IndexedRegions]:
        """Return each input's regions in a form that can be searched without the image.

        Args:
            given: `pred_boxes` and `scores` in place of the model's own, as for `inference`.
        """
        if not self.roi_heads.caption_head.reads_objects:
            return self._in_batches(self._index, batched_inputs, given)
        # What is stored would be padded to the most objects in the batch.
        rows = range(len(batched_inputs))
        return [self._index(self._batch(batched_inputs, [[row]], given))[0] for row in rows]

    def _in_batches(
        self,
        work: Callable[[_Batch], list[Result]],
        inputs: Inputs,
        given: Sequence[Instances] | None,
    ) -> list[Result]:
        """Return what `work` gives for each input. Only the backbone and RPN go shape by shape."""
        reads_blocks = self.roi_heads.caption_head.reads_blocks

        def run(part: slice) -> list[Result]:
            groups = [[part.start + x for x in rows] for rows in self.shape_groups(inputs[part])]
            results: dict[int, Result] = {}
            for joined in [groups] if reads_blocks else [[rows] for rows in groups]:
                results |= zip(
                    chain(*joined), work(self._batch(inputs, joined, given)), strict=True
                )
            return [results[row] for row in sorted(results)]

        return self.batch_limit.run(run, len(inputs))

    def _batch(
        self, inputs: Inputs, groups: Sequence[list[int]], given: Sequence[Instances] | None
    ) -> _Batch:
        blocks = [self.extract_features([inputs[row] for row in rows]) for rows in groups]
        chosen = [inputs[row] for row in chain(*groups)]
        copies = None if given is None else [given[row].to(self.device) for row in chain(*groups)]
        return _Batch(chosen, blocks, self._objects(chosen), copies)

    def _infer(self, batch: _Batch, sentences: bool) -> list[dict[str, Any]]:
        caption = partial(self.roi_heads.forward_with_given_boxes, batch.features)
        if batch.given is None:
            found = _postprocess(self._predict(batch), batch.inputs)
        else:
            captioned = caption(_resized(batch.given, batch.sizes), batch.objects)
            for instances, new in zip(batch.given, captioned, strict=True):
                for name in new.get_fields().keys() - {"pred_boxes"}:
                    instances.set(name, new.get(name))
            found = _resized(batch.given, [*map(_output_size, batch.inputs)])
        outputs: list[dict[str, Any]] = [{"instances": instances} for instances in found]
        if sentences:
            frames = [_whole_frame(size).to(self.device) for size in batch.sizes]
            for output, frame in zip(outputs, caption(frames, batch.objects), strict=True):
                output["caption"] = frame.pred_captions[0]
        return outputs

    def _index(self, batch: _Batch) -> list[IndexedRegions]:
        heads = self.roi_heads
        if batch.given is None:
            found = heads.detect(batch.features, self._proposals(batch))
        else:
            found = _resized(batch.given, batch.sizes)
        regions = heads.regions_of(batch.features, found, batch.objects)
        rows = heads.caption_head.embed(regions).half().cpu().split([len(x) for x in found])
        captions = iter(heads.caption_head.generate(regions)[0])
        return [
            IndexedRegions(
                x.pred_boxes.tensor.cpu(), x.scores.cpu(), features, [*islice(captions, len(x))]
            )
            for x, features in zip(_postprocess(found, batch.inputs), rows, strict=True)
        ]

    def _proposals(self, batch: _Batch) -> list[Instances]:
        return [x for block in batch.blocks for x in self.proposal_generator(*block, None)[0]]

    def _predict(self, batch: _Batch) -> list[Instances]:
        images = batch.blocks[0][0] if len(batch.blocks) == 1 else None
        found, _ = self.roi_heads(
            images, batch.features, self._proposals(batch), objects=batch.objects
        )
        return list(found)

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


def _postprocess(found: Sequence[Instances], inputs: Inputs) -> list[Instances]:
    # Scaling can round a corner to just outside.
    return _resized(found, [*map(_output_size, inputs)], clip=True)


def _resized(found: Sequence[Instances], sizes: ImageSizes, clip: bool = False) -> list[Instances]:
    """Return copies of each image's instances for the same image at another size."""
    pairs = list(zip(found, sizes, strict=True))
    boxes = [x.pred_boxes.tensor for x in found]
    scales = [
        [width / x.image_size[1], height / x.image_size[0]] * 2 for x, (height, width) in pairs
    ]
    corners = torch.cat(boxes) * boxes[0].new_tensor(scales)[image_indices(boxes)]
    if clip:
        corners = corners.clamp(min=0).minimum(image_limits(boxes, sizes))
    return [
        Instances(size, **x.get_fields() | {"pred_boxes": Boxes(part)})
        for (x, size), part in zip(pairs, corners.split([*map(len, boxes)]), strict=True)
    ]
