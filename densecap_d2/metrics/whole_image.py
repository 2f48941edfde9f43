"""The scores of COCO's caption evaluation (Chen et al. 2015)."""

import logging
from collections.abc import Mapping, Sequence
from operator import ne
from statistics import fmean

from ..errors import InputError, JavaError
from . import spice
from .cider import CiderD
from .java import find_jar, run_java
from .meteor import Meteor, Pair

logger = logging.getLogger(__name__)

ImageId = int | str

_LAST_LINE = "end"
# References of which the tokenizer would change at most this share have been through it before.
_TOKENISED_SHARE = 0.001


def score_image_captions(
    truth: Mapping[ImageId, Sequence[str]], predictions: Mapping[ImageId, str], meteor: Meteor
) -> dict[str, float]:
    """In percent. As in COCO's evaluation, the images that have a prediction are scored."""
    scored = [image for image in truth if image in predictions and truth[image]]
    if not scored:
        raise InputError(
            "No prediction is for an image that has a true caption. Their ids look like "
            f"{next(iter(predictions), None)!r}, and the truth's like {next(iter(truth), None)!r}."
        )
    if unknown := len(predictions) - len(scored):
        logger.warning("%d predictions are for unknown images, and are left out.", unknown)
    if absent := len(truth) - len(scored):
        logger.warning(
            "%d of %d true images have no prediction, and are left out.", absent, len(truth)
        )
    true = [text for image in scored for text in truth[image]]
    tokenised = coco_tokenize([*true, *(predictions[image] for image in scored)])
    # The tokenizer splits a few of its own tokens, such as "bat.", when it is given them again.
    if sum(map(ne, true, tokenised)) <= _TOKENISED_SHARE * len(true):
        tokenised[: len(true)] = true
    texts = iter(tokenised)
    references = [tuple(next(texts) for _ in truth[image]) for image in scored]
    return score_tokenised(list(zip(texts, references, strict=True)), meteor)


def score_tokenised(pairs: Sequence[Pair], meteor: Meteor) -> dict[str, float]:
    from pycocoevalcap.bleu.bleu import Bleu  # after `find_jar` has said how to install it
    from pycocoevalcap.rouge.rouge import Rouge

    references = {index: list(some) for index, (_, some) in enumerate(pairs)}
    captions = {index: [caption] for index, (caption, _) in enumerate(pairs)}
    bleus, _ = Bleu(4).compute_score(references, captions, verbose=0)
    cider = CiderD(references.values())
    scores = {f"BLEU{order}": bleu for order, bleu in enumerate(bleus, 1)} | {
        "METEOR": meteor.corpus_score(pairs),
        "ROUGE_L": Rouge().compute_score(references, captions)[0],
        "CIDErD": fmean(cider.scores([caption], some)[0] for caption, some in pairs),
    }
    try:
        if (found := spice.spice(pairs)) is None:
            logger.info("SPICE is left out. %s", spice.HOW_TO_ADD)
        else:
            scores["SPICE"] = found
    except JavaError as error:
        logger.warning("SPICE is left out: %s", error)
    return {name: 100 * float(score) for name, score in scores.items()}


def coco_tokenize(texts: Sequence[str]) -> list[str]:
    """Stanford's PTB tokenizer in lower case, less the punctuation that COCO drops."""
    program = ["-cp", str(find_jar("tokenizer/stanford-corenlp-3.4.1.jar"))]
    program += ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    from pycocoevalcap.tokenizer.ptbtokenizer import PUNCTUATIONS

    # Every kind of line break is white space to `split`, so a text stays on its own line.
    lines = [" ".join(text.split()) for text in texts]
    answer = run_java(
        "COCO's tokenizer", program, text="\n".join([*lines, _LAST_LINE]), timeout=600
    )
    *tokenised, last = answer.replace("\r", "").rstrip("\n").split("\n")
    if (len(tokenised), last) != (len(texts), _LAST_LINE):
        raise JavaError(f"COCO's tokenizer answered {len(texts)} captions with {len(tokenised)}.")
    return [
        " ".join(w for w in line.split(" ") if w and w not in PUNCTUATIONS) for line in tokenised
    ]
