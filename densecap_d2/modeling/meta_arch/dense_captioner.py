from collections.abc import Mapping, Sequence
from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, build_proposal_generator, build_roi_heads
from detectron2.structures import Instances
from torch import Tensor, nn

from ..etdc import ETDCROIHeads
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
        self, *, proposal_generator: nn.Module, roi_heads: ETDCROIHeads, **common: Any
    ) -> None:
        super().__init__(**common)
        self.proposal_generator = proposal_generator
        self.roi_heads = roi_heads

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        common = cls.common_arguments(cfg, _SETTINGS)
        shapes = common["backbone"].output_shape()
        return common | {
            "proposal_generator": build_proposal_generator(cfg, shapes),
            "roi_heads": build_roi_heads(cfg, shapes),
        }

    def forward(self, batched_inputs: Inputs) -> dict[str, Tensor] | list[dict[str, Instances]]:
        """In training the losses of Eq. 10 and of the second stage; otherwise `inference`.

        Args:
            batched_inputs: for each image "image" (3, height, width); in training "instances"
                with `gt_boxes` and `gt_captions`; optionally the output's "height" and "width".
        """
        if not self.training:
            return self.inference(batched_inputs)
        images, features = self.see(batched_inputs)
        truth = [x["instances"].to(self.device) for x in batched_inputs]
        proposals, rpn_losses = self.proposal_generator(images, features, truth)
        _, head_losses = self.roi_heads(images, features, proposals, truth)
        return dict(rpn_losses | head_losses)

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
        sizes = [
            (x.get("height", height), x.get("width", width))
            for x, (height, width) in zip(batched_inputs, images.image_sizes, strict=True)
        ]
        if detected_instances is None:
            proposals, _ = self.proposal_generator(images, features, None)
            found, _ = self.roi_heads(images, features, proposals)
            found = [_resized(*pair) for pair in zip(found, sizes, strict=True)]
            for regions in found:
                regions.pred_boxes.clip(regions.image_size)
        else:
            given = [some.to(self.device) for some in detected_instances]
            seen = [_resized(*pair) for pair in zip(given, images.image_sizes, strict=True)]
            found = self.roi_heads.forward_with_given_boxes(features, seen)
            for regions, original in zip(found, given, strict=True):
                regions.pred_boxes = original.pred_boxes  # scaling there and back would round
            found = [
                _resized(Instances(original.image_size, **regions.get_fields()), size)
                for regions, original, size in zip(found, given, sizes, strict=True)
            ]
        return [{"instances": regions} for regions in found]


def _resized(regions: Instances, size: tuple[int, int]) -> Instances:
    """A copy of `regions` for the same image at another size."""
    copy = Instances(size, **regions.get_fields())
    copy.pred_boxes = regions.pred_boxes.clone()
    copy.pred_boxes.scale(size[1] / regions.image_size[1], size[0] / regions.image_size[0])
    return copy
