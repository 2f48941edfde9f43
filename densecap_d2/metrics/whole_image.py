"""Computes the scores of COCO's caption evaluation (Chen et al. 2015)."""

import json
import logging
import os
import tempfile
from collections.abc import Mapping, Sequence
from operator import ne
from pathlib import Path
from statistics import fmean

from ..errors import InputError, JavaError
from .cider import CiderD
from .java import find_jar, run_java
from .meteor import Meteor, Pair

logger = logging.getLogger(__name__)

ImageId = int | str

_LAST_LINE = "end"
# References of which the tokenizer would change at most this share have been through it before.
_TOKENISED_SHARE = 0.001
_CORENLP = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
_HOW_TO_ADD = f"To add it, set DENSECAP_CORENLP to a folder with {' and '.join(_CORENLP)}."


def score_image_captions(
    truth: Mapping[ImageId, Sequence[str]], predictions: Mapping[ImageId, str], meteor: Meteor
) -> dict[str, float]:
    """Return the scores in percent. As in COCO's code, only images with a prediction count."""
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
    """Return the scores, in percent, of captions and references that are tokenised already."""
    # These imports wait until `find_jar` has had the chance to say how to install the package.
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.rouge.rouge import Rouge

    references = {index: list(texts) for index, (_, texts) in enumerate(pairs)}
    captions = {index: [caption] for index, (caption, _) in enumerate(pairs)}
    bleus, _ = Bleu(4).compute_score(references, captions, verbose=0)
    cider = CiderD(references.values())
    scores = {f"BLEU{order}": bleu for order, bleu in enumerate(bleus, 1)} | {
        "METEOR": meteor.corpus_score(pairs),
        "ROUGE_L": Rouge().compute_score(references, captions)[0],
        "CIDErD": fmean(cider.scores([caption], texts)[0] for caption, texts in pairs),
    }
    try:
        if (f_score := spice(pairs)) is None:
            logger.info("SPICE is left out. %s", _HOW_TO_ADD)
        else:
            scores["SPICE"] = f_score
    except JavaError as error:
        logger.warning("SPICE is left out: %s", error)
    return {name: 100 * float(score) for name, score in scores.items()}


def coco_tokenize(texts: Sequence[str]) -> list[str]:
    """Return Stanford's PTB tokens in lower case, less the punctuation that COCO drops."""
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


def spice(pairs: Sequence[Pair]) -> float | None:
    """Return the mean SPICE (Anderson et al. 2016), or None if the user has no CoreNLP 3.6.0."""
    if not (folder := os.environ.get("DENSECAP_CORENLP")):
        return None
    corenlp = [Path(folder, name) for name in _CORENLP]
    if absent := [path for path in corenlp if not path.is_file()]:
        raise JavaError(f"{absent[0]} does not exist. {_HOW_TO_ADD}")
    classes = os.pathsep.join(map(str, [find_jar("spice/spice-1.0.jar"), *corenlp]))
    with tempfile.TemporaryDirectory() as scratch:
        questions, answers = Path(scratch, "questions.json"), Path(scratch, "answers.json")
        items = [
            {"image_id": i, "test": text, "refs": refs} for i, (text, refs) in enumerate(pairs)
        ]
        questions.write_text(json.dumps(items), encoding="ascii")
        program = ["-Xmx8G", "-cp", classes, "edu.anu.spice.SpiceScorer", str(questions)]
        options = ["-out", str(answers), "-subset", "-silent"]
        run_java("SPICE", [*program, *options], timeout=600 + 5 * len(pairs))
        try:
            scores = [item["scores"]["All"]["f"] for item in json.loads(answers.read_bytes())]
            return float(sum(scores) / len(pairs))
        except (LookupError, OSError, TypeError, ValueError) as error:
            raise JavaError(f"SPICE left no scores: {error}") from None
