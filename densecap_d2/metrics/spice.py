"""SPICE (Anderson et al. 2016), which needs the user's own copy of Stanford CoreNLP 3.6.0."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..errors import JavaError
from .java import find_jar, run_java
from .meteor import Pair

_CORENLP = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
HOW_TO_ADD = f"To add it, set DENSECAP_CORENLP to a folder with {' and '.join(_CORENLP)}."


def spice(pairs: Sequence[Pair]) -> float | None:
    """The mean F-score of tokenised captions; None where no CoreNLP was supplied."""
    if not (folder := os.environ.get("DENSECAP_CORENLP")):
        return None
    corenlp = [Path(folder, name) for name in _CORENLP]
    if absent := [path for path in corenlp if not path.is_file()]:
        raise JavaError(f"{absent[0]} does not exist. {HOW_TO_ADD}")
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
