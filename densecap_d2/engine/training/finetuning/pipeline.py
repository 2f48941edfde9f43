"""Fine-tunes a dense captioner on a user's labels, from the split to the exported model."""

import logging
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from detectron2.config import CfgNode

from ....data import CaptionMapper, Records, load_dataset, survey
from ....data.media.sources import Source
from ....errors import InputError
from ....metrics import Meteor, find_meteor
from ....modeling import DenseCaptioner, captions_whole_images
from ...checkpoints import load_model
from ...inference.batch_prediction import caption_files
from ...inference.export import export_model
from ..context import StorePlan, datasets_with_objects
from ..prepare import cache_trunk_features
from .folders import RunFolder, make_folder
from .scores import Scores, score_model
from .split import MAX_WORDS, Split, readable_photographs, split_photographs
from .trainer import FineTuner, training_config

logger = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """Tells how a fine-tuning went. The scores are those on the held-out images."""

    trained_on: int
    held_out: int
    steps: int
    before: Scores
    after: Scores


def finetune(
    cfg: CfgNode,
    records: Records,
    output: Path,
    report: Path,
    *,
    forget: bool = False,
    steps: int | None = None,
    resume: bool = False,
) -> Outcome:
    """Train the model of `cfg` on regions, and make `output` its export.

    Args:
        report: the folder for the report, and for all else that shows or names the photographs.
        forget: learn from the labels alone, and do nothing to keep what the model knew.
        steps: the most steps to take. By default the number of images decides.
        resume: go on from the last checkpoint of an interrupted call.
    """
    if captions_whole_images(cfg):
        raise InputError("This model captions whole images. Fine-tune it with `densecap train`.")
    run = RunFolder(report)
    run.require_free(output, resume=resume)
    find_meteor()
    split = split_photographs(readable_photographs(records))
    make_folder(output)
    split = run.record(split)
    tuned = training_config(cfg, split, run, forget=forget, steps=steps)
    for name in datasets_with_objects(tuned):
        StorePlan(tuned, name).fill()
    best = tuned.clone()
    best.MODEL.WEIGHTS = str(run.path / "model_best.pth")

    with Meteor() as meteor:
        mapper = CaptionMapper(cfg, is_train=False)
        score = partial(score_model, mapper=mapper, records=split.held_out, meteor=meteor)
        earlier = load_dense_captioner(cfg, cached=tuned.MODEL.TRUNK.CACHE)
        _warn_of_untaught_words(split, earlier)
        trainer = FineTuner(tuned, earlier, split.training, score, forget=forget)
        trainer.resume_or_load(resume=resume)
        before = score(earlier)
        trainer.train()
        after = score(load_dense_captioner(best, cached=tuned.MODEL.TRUNK.CACHE))
        if cfg.MODEL.NAMES and cfg.TEST.EVIDENCE_WEIGHT:
            # Evidence has no say in a name, so it comes back unless it costs the labels' words.
            guided = best.clone()
            guided.TEST.EVIDENCE_WEIGHT = cfg.TEST.EVIDENCE_WEIGHT
            scores = score(load_dense_captioner(guided, cached=tuned.MODEL.TRUNK.CACHE))
            best, after = (guided, scores) if scores.words >= after.words else (best, after)
    sources = [Source(record["file_name"], record["image_id"]) for record in split.held_out]
    caption_files(best, sources, report, truth=load_dataset(str(run.held_out)))
    export_model(best, output, small=True)  # It comes last, as the sign of a finished run.
    run.delete_checkpoints()
    taken = min(trainer.iter + 1, tuned.SOLVER.MAX_ITER)
    return Outcome(len(split.training), len(split.held_out), taken, before, after)


def load_dense_captioner(cfg: CfgNode, *, cached: bool) -> DenseCaptioner:
    """Return the model of `cfg`. If `cached`, its frozen trunk runs once for each image."""
    model = cast(DenseCaptioner, load_model(cfg))
    if cached:
        cache_trunk_features(model)
    return model


def _warn_of_untaught_words(split: Split, model: DenseCaptioner) -> None:
    taught, scored = (survey(side, MAX_WORDS).words for side in split)
    known = model.vocabulary.words if model.vocabulary else scored
    if untaught := sorted(scored.keys() - taught.keys() - set(known)):
        logger.warning(
            "%d new words are only in held-out images, and so are not learned: %s. Label more "
            'images with them, or choose the held-out images by a "split" column.',
            len(untaught),
            ", ".join(untaught[:10]),
        )
