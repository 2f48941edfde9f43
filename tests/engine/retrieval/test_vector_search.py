"""The index of vectors, against a plain scan. A phrase's vector is given, so no tower is needed."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2 import DenseCapError
from densecap_d2.engine.retrieval import vector_search
from densecap_d2.engine.retrieval.index_folder import explain_new_model
from densecap_d2.engine.retrieval.records import Entry, ImageKey
from densecap_d2.engine.retrieval.vector_search import VectorSearch, VectorSpace

from ...helpers import ROOT

WEIGHTS = np.float32([70, -49, 2.1, -1])
QUERY = np.float32([0.1, 0.02, 0, -0.03, 0, 0.01])
SPACE = VectorSpace(np.eye(6, dtype="f"), np.full(6, 0.01, "f"), np.full(6, 0.02, "f"), WEIGHTS)


def open_index(folder):
    return VectorSearch(SPACE, lambda _: QUERY, folder)


def regions_apart(count, name, seed=0):
    random = np.random.default_rng(seed)
    boxes = np.float32([[10 * n, 0, 10 * n + 8, 6] for n in range(count)]).reshape(-1, 4)
    scores, baselines = 1 - random.random((2, count), "f")
    vectors = random.standard_normal((count, 6), "f") / 10
    return Entry(boxes, scores, vectors, [f"{name} é{n}" for n in range(count)], baselines / 100)


def plain_scores(entry):
    """Return the scores for the query as a phrase and as an example."""
    terms = [entry.features @ (QUERY - SPACE.mean_phrase), entry.baselines, np.log(entry.scores)]
    logits = WEIGHTS[:3] @ terms + WEIGHTS[3]
    regions, example = entry.features - SPACE.centre, QUERY - SPACE.centre
    cosines = regions @ example / np.linalg.norm(regions, axis=1) / np.linalg.norm(example)
    return 1 / (1 + np.exp(-logits)), cosines


@given(seed=st.integers(0, 1000), count=st.sampled_from([1, 2, 5]), flushed=st.booleans())
def test_the_best_hits_are_those_of_a_plain_scan(seed, count, flushed, monkeypatch):
    monkeypatch.setattr(vector_search, "_IMAGES_A_SHARD", 4)
    entries = {f"{n}.jpg": regions_apart(n % 5, n, [seed, n]) for n in range(19)}
    images = {ImageKey(name, (1,)): name for name in entries}
    with tempfile.TemporaryDirectory() as folder:
        index = open_index(Path(folder))
        for key, name in images.items():
            index.add(key, entries[name])
        if flushed:
            index.flush()
            index = open_index(Path(folder))
        assert all(map(index.has, images))
    for kind, (find, query) in enumerate([(index.best, "any words"), (index.most_alike, QUERY)]):
        every = find(query, images, 1000)
        assert find(query, images, count) == every[:count]
        assert [hit.score for hit in every] == sorted((hit.score for hit in every), reverse=True)
        assert len(every) == sum(len(entry.boxes) for entry in entries.values())
        for hit in every:
            name, row = hit.caption.split(" é")
            assert (hit.file_name, hit.bbox) == (f"{name}.jpg", [10 * int(row), 0, 8, 6])
            expected = plain_scores(entries[hit.file_name])[kind][int(row)]
            assert hit.score == pytest.approx(expected, abs=0.01)


def test_a_region_that_wins_by_less_than_the_rounding_of_the_query_is_found(tmp_path):
    query = np.float32([1, 0.003, 0, 0, 0, 0]) + SPACE.mean_phrase  # int8 rounds 0.003 to 0.
    index, images = VectorSearch(SPACE, lambda _: query, tmp_path), {}
    for name, second in (("near", 0.005), ("nearer", 0.01)):
        images[key := ImageKey(name, (1,))] = name
        vectors = np.float32([[0.01, second, 0, 0, 0, 0]])
        index.add(key, regions_apart(1, name)._replace(features=vectors))
        index.flush()
    assert [hit.file_name for hit in index.best("x", images, 1)] == ["nearer"]


def test_only_the_current_regions_of_the_named_images_are_searched(tmp_path):
    index = open_index(tmp_path)
    for name, stamp, count in (("changed", 1, 2), ("removed", 1, 2), ("changed", 2, 2), ("", 1, 0)):
        index.add(ImageKey(name, (stamp,)), regions_apart(count, f"{name} {stamp}"))
        index.flush()
    reopened, current = open_index(tmp_path), ImageKey("changed", (2,))
    assert not reopened.has(ImageKey("changed", (3,)))
    assert reopened.has(current)
    assert reopened.has(ImageKey("", (1,)))
    for either in (index, reopened):
        captions = {hit.caption for hit in either.best("x", {current: "changed"}, 9)}
        assert captions == {"changed 2 é0", "changed 2 é1"}
    with pytest.raises(DenseCapError, match="no word"):
        index.best(" ?", {current: "changed"}, 9)


@pytest.mark.parametrize("checksum", [True, False])
def test_a_shard_with_a_zeroed_block_anywhere_is_not_used(checksum, tmp_path, caplog):
    index, keys = open_index(tmp_path), [ImageKey(f"{n}.jpg", (1,)) for n in range(20)]
    for seed, key in enumerate(keys):
        index.add(key, regions_apart(8, key.path, seed))
    index.flush()
    (shard,) = tmp_path.iterdir()
    if not checksum:  # Version 1 differs only by that.
        with safetensors.safe_open(shard, "np") as opened:
            about = {"format": "1", "images": opened.metadata()["images"]}
        safetensors.numpy.save_file(safetensors.numpy.load_file(shard), shard, about)
    whole, size = shard.read_bytes(), 16 if checksum else 128
    assert open_index(tmp_path).has(keys[0])
    damaged = [
        whole[:at] + bytes(size) + whole[at + size :] for at in range(0, len(whole) - size, 61)
    ]
    for content in {*damaged, whole[:-5], b""} - {whole}:
        shard.write_bytes(content)
        caplog.clear()
        assert not open_index(tmp_path).has(keys[0])
        assert f"{shard} is damaged" in caplog.text
        assert not shard.exists()


def test_a_shard_of_a_later_release_is_refused_and_kept(tmp_path):
    safetensors.numpy.save_file({}, shard := tmp_path / "later.safetensors", {"format": "99"})
    with pytest.raises(DenseCapError, match=r"format 99.*Upgrade"):
        open_index(tmp_path)
    assert shard.exists()


@pytest.mark.parametrize("folder", ["format2", "format3"])
def test_a_stored_shard_answers(folder, tmp_path):
    shutil.copy(ROOT / "tests" / "fixtures" / folder / "vector_shard.safetensors", tmp_path)
    index, key = open_index(tmp_path), ImageKey("/photos/café.jpg", (1, 2, 3))
    assert index.has(key)
    hits = index.best("x", {key: key.path}, 9)
    assert [(hit.caption, hit.bbox) for hit in hits] == [
        ("near", [9, 9, 4, 2]),
        ("far", [0, 0, 5, 5]),
    ]


def test_a_released_shard_of_other_weights_is_kept_and_explains_the_new_indexing(tmp_path, caplog):
    old, new = tmp_path / ("0" * 32), tmp_path / ("1" * 32)
    old.mkdir()
    shard = old / f"{'a' * 32}.safetensors"
    shutil.copy(ROOT / "tests" / "fixtures" / "format2" / "vector_shard.safetensors", shard)
    held, other = ImageKey("/photos/café.jpg", (1, 2, 3)), ImageKey("/photos/new.jpg", (1, 2, 3))
    explain_new_model(new, [other])
    assert not caplog.text
    explain_new_model(new, [held, other])
    assert "1 image(s) were indexed by an earlier version of this model" in caplog.text
    assert str(old) in caplog.text
    assert open_index(old).has(held)
