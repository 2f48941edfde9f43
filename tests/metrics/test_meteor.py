import random
import subprocess

import pytest

from densecap_d2 import DenseCapError
from densecap_d2.metrics import Meteor, find_meteor

DOG = ("a dog runs", ("a cat", "a dog runs"))


def test_a_caption_is_scored_against_its_best_reference_with_stems_and_synonyms(meteor):
    same, unrelated, stem, synonym = meteor.sentence_scores(
        [DOG, ("ferry", ("dog",)), ("red dogs", ("red dog",)), ("sofa", ("couch",))]
    )
    assert (same, unrelated) == (1, 0)
    assert 0.5 < stem < 1
    assert 0 < synonym < 1


@pytest.mark.parametrize(
    "odd", ["", "|||", "a ||| b", "a\nb", "a\rb", "a\u2028b", "犬 🐕", "\ud800"]
)
def test_odd_text_does_not_shift_the_scores_after_it(meteor, odd):
    scores = meteor.sentence_scores([(odd, ("dog",)), ("dog", (odd,)), ("dog", (odd, "dog")), DOG])
    assert scores == [0, 0, 1, 1]


def test_the_scores_are_those_of_the_program_run_on_files_with_its_norm_option(meteor, tmp_path):
    words = (
        "a the dog dogs Dog sofa couch 3 3,000 t-shirt shirt man's Mr. dog. ... “dog” café É 犬 - &"
    )
    draw = random.Random(0)
    sides = [
        [" ".join(draw.choices(words.split()[:known], k=4)) for known in [4, 22] * 200]
        for _ in range(2)
    ]
    paths = [tmp_path / "captions", tmp_path / "references"]
    for path, texts in zip(paths, sides, strict=True):
        path.write_text("\n".join(texts), encoding="utf-8")
    program = find_meteor()[: find_meteor().index("-")]
    done = subprocess.run([*program, *paths, "-l", "en", "-norm", "-q"], capture_output=True)
    expected = [float(line) for line in done.stderr.split()]
    assert len(set(expected)) > 30
    assert meteor.sentence_scores([(c, (r,)) for c, r in zip(*sides, strict=True)]) == expected


def test_a_separator_does_not_split_a_reference(meteor):
    assert meteor.sentence_scores([("dog", ("dog ||| in a large field",))])[0] < 0.5


def test_more_pairs_than_a_pipe_holds_come_back_in_order(meteor):
    pairs = [(f"w{n}", (f"w{n - n % 3}",)) for n in range(2500)]
    assert meteor.sentence_scores(pairs * 2) == [float(n % 3 == 0) for n in range(2500)] * 2


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no memory >&2; exit 1", "(?s)ended before it answered.*no memory"),
        ("exec sleep 60", "no answer for 0.5 s"),
        ("echo Error: bad jar; exec sleep 60", "bad jar"),
    ],
)
def test_a_dead_or_silent_java_is_an_error(tmp_path, monkeypatch, script, message):
    java = tmp_path / "java"
    java.write_text(f"#!/bin/sh\n{script}\n")
    java.chmod(0o755)
    monkeypatch.setenv("DENSECAP_JAVA", str(java))
    with pytest.raises(DenseCapError, match=message), Meteor(timeout=0.5) as broken:
        broken.sentence_scores([(f"word {n}", ("word",)) for n in range(20000)])


def test_a_missing_java_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(DenseCapError, match=r"needs a Java runtime.*openjdk"):
        Meteor()
