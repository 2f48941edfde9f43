"""The index of vectors, against a plain scan. A phrase's vector is given, so no tower is needed."""

import shutil

import pytest
import safetensors.torch
import torch
from torch.nn import functional as F

from densecap_d2 import DenseCapError
from densecap_d2.engine.retrieval import vector_search
from densecap_d2.engine.retrieval.vector_search import VectorSearch
from densecap_d2.modeling import IndexedRegions, PhraseMemory
from densecap_d2.modeling.etdc.phrase_memory import PhraseBank
from densecap_d2.text import Vocabulary

from ..helpers import ROOT

BANK = PhraseBank(["a", "b", "c"], torch.eye(6)[:3] / 10, torch.full((6,), 0.01))
QUERY = torch.tensor([0.1, 0.02, 0, -0.03, 0, 0.01])


def open_index(folder, basis=None):
    memory = PhraseMemory(capacity=4, vector_width=6, key_width=6, width=2)
    memory.fill(BANK, Vocabulary(BANK.phrases))
    if basis is not None:
        memory.basis.data = basis
    return VectorSearch(memory, lambda _: QUERY[None], folder)


def regions_apart(count, name):
    boxes = torch.tensor([[10.0 * n, 0, 10 * n + 8, 6] for n in range(count)]).view(-1, 4)
    vectors = F.normalize(torch.randn(count, 6)).half() / 5
    return IndexedRegions(boxes, torch.rand(count), vectors, [f"{name} é{n}" for n in range(count)])


@pytest.mark.parametrize("count", [1, 5, 1000])
def test_the_best_hits_are_those_of_a_plain_scan(count, tmp_path, monkeypatch):
    monkeypatch.setattr(vector_search, "_IMAGES_A_SHARD", 4)
    images = {f"{n}.jpg": regions_apart(n % 5, n) for n in range(19)}
    index, expected = open_index(tmp_path), {}
    for name, regions in images.items():
        index.add(name, [1], regions)
        for vector, score, caption in zip(*regions[2:0:-1], regions.captions, strict=True):
            region, phrases = vector - BANK.mean_region / 2, BANK.vectors - BANK.vectors.mean(0)
            logit = vector_search._SIMILARITY * (QUERY - BANK.vectors.mean(0)) @ region
            logit += vector_search._BASELINE * (phrases @ region).mean()
            logit += vector_search._BOX_SCORE * score.log() + vector_search._BIAS
            expected[caption] = float(logit.sigmoid())
    index.flush()
    assert len(list(tmp_path.iterdir())) == 5
    hits = index.best("any words", list(images), count)
    assert [hit.score for hit in hits] == pytest.approx(
        sorted(expected.values())[::-1][:count], abs=5e-3
    )
    for hit in hits:
        name, number = hit.caption.split(" é")
        assert (hit.file_name, hit.bbox) == (f"{name}.jpg", [10 * int(number), 0, 8, 6])
        assert hit.score == pytest.approx(expected[hit.caption], abs=5e-3)


def test_only_the_current_regions_of_the_named_images_are_searched(tmp_path):
    index = open_index(tmp_path)
    for name, stamp in (("changed", 1), ("removed", 1), ("changed", 2)):
        index.add(name, [stamp], regions_apart(2, f"{name} {stamp}"))
        index.flush()
    reopened = open_index(tmp_path)
    assert not reopened.is_current("changed", [3])
    assert reopened.is_current("changed", [2])
    for either in (index, reopened):
        captions = {hit.caption for hit in either.best("x", ["changed"], 9)}
        assert captions == {"changed 2 é0", "changed 2 é1"}
    with pytest.raises(DenseCapError, match="no word"):
        index.best(" ?", ["changed"], 9)


def test_a_damaged_shard_is_indexed_again_and_a_later_one_is_refused(tmp_path):
    index = open_index(tmp_path)
    index.add("photo", [1], regions_apart(2, "x"))
    index.flush()
    (shard,) = tmp_path.iterdir()
    shard.write_bytes(shard.read_bytes()[:-5])
    assert not open_index(tmp_path).is_current("photo", [1])
    safetensors.torch.save_file({}, shard, {"format": "99"})
    with pytest.raises(DenseCapError, match=r"format 99.*Upgrade"):
        open_index(tmp_path)


def test_a_stored_shard_answers(tmp_path):
    shutil.copy(ROOT / "tests" / "fixtures" / "format2" / "vector_shard.safetensors", tmp_path)
    index = open_index(tmp_path, basis=torch.eye(6))
    assert index.is_current("/photos/café.jpg", [1, 2, 3])
    hits = index.best("x", ["/photos/café.jpg"], 9)
    assert [(hit.caption, hit.bbox) for hit in hits] == [
        ("near", [9, 9, 4, 2]),
        ("far", [0, 0, 5, 5]),
    ]
