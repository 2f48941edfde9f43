"""Draw what a model attended to at each word of a caption."""

import argparse

from ..data import CaptionMapper, read_image
from ..engine.checkpoints import load_model
from ..errors import InputError
from ..modeling import DenseCaptioner
from ..visualization import (
    draw_attention_maps,
    draw_tcm_attention,
    require_room_for_picture,
    save_picture,
)
from .common import model_from, start_logging


def run(args: argparse.Namespace) -> int:
    start_logging(quiet=True)
    require_room_for_picture(args.output, "explain", inputs=[args.image])
    cfg = model_from(args)
    cfg.TEST.ATTENTION_MAPS = True
    pixels = read_image(args.image)
    mapped = CaptionMapper(cfg, is_train=False).map_pixels({}, pixels)
    model = load_model(cfg)
    if isinstance(model, DenseCaptioner):
        instances, weights = model.explain(mapped)
        if args.region > len(instances):
            raise InputError(
                f"--region is {args.region}, but the image has {len(instances)} regions."
            )
        caption = instances.pred_captions[args.region - 1]
        picture = draw_tcm_attention(
            pixels,
            instances.pred_boxes.tensor.tolist(),
            list(instances.pred_captions),
            region=args.region - 1,
            weights=weights[:, args.region - 1].cpu().numpy(),
        )
    else:
        (output,) = model([mapped])
        caption = output["caption"]
        picture = draw_attention_maps(pixels, caption, output["attention"].cpu().numpy())
    save_picture(picture, args.output, "explain")
    print(caption)
    return 0
