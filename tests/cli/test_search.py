import json
import shutil

import pytest
import torch
from detectron2.structures import Boxes, pairwise_iou
from torch.nn import functional as F

from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.modeling import DenseCaptioner, Regions
from densecap_d2.modeling.word_embedding import shift_right

from ..helpers import random_input, random_objects, tiny_model


@pytest.fixture
def search(demo_run, capsys):
    def search(query, *arguments, status=0):
        flags = ["--model", str(demo_run[0]), "--json"]
        assert main(["search", query, *map(str, arguments), *flags]) == status
        out, err = capsys.readouterr()
        return json.loads(out or "null"), err

    return search


@pytest.mark.parametrize("options", [{}, {"MODEL.OBJECTS.IN_ENCODER": True}])
@torch.no_grad()
def test_a_phrases_likelihood_equals_teacher_forcing_it_in_one_regions_place(options):
    model = tiny_model(options | {"TEST.DETECTIONS_PER_IMAGE": 3, "MODEL.ETDC.LAYERS": 1})
    images = [random_input() | {"objects": random_objects(["star"] * n)} for n in (2, 0)]
    head, phrase = model.roi_heads.caption_head, model.embedding.vocabulary.encode("a red ring")
    indexed, expected = model.index(images), []
    for image, regions in zip(images, indexed, strict=True):
        maps = model.extract_features([image])[1]["fused"]
        encoded = head.encode(Regions([maps], [regions.boxes], [(64, 64)], [image["objects"]]))
        for row in range(3):
            tokens = F.pad(model.embedding.encode(regions.captions, 3), (0, 3))[:, :3]
            tokens[row] = torch.tensor(phrase)
            logits = model.embedding.logits(head.decoder(shift_right(tokens), encoded)[row])
            expected.append(logits.log_softmax(1)[range(3), phrase].sum())
    found = head.score_phrase(indexed, "a red ring")
    torch.testing.assert_close(found, torch.stack(expected), atol=0.02, rtol=0)


def test_the_best_region_for_a_size_is_an_object_of_that_size(search, scenes_folder, tmp_path):
    regions = json.loads((scenes_folder / "regions.json").read_text())["annotations"]
    for size in ("small", "large"):
        hits, _ = search(size, scenes_folder, "--top-k", 5, "--output", tmp_path / "crops.png")
        assert [hit["score"] for hit in hits] == sorted((h["score"] for h in hits), reverse=True)
        fitting = 0
        for hit in hits:
            true = [
                r["bbox"]
                for r in regions
                if hit["file_name"].endswith(f"/{r['image_id']}.png")
                and r["caption"].startswith(size)
            ]
            boxes = torch.tensor([hit["bbox"], *true]).float()
            boxes[:, 2:] += boxes[:, :2]
            fitting += bool((pairwise_iou(Boxes(boxes[:1]), Boxes(boxes[1:])) > 0.5).any())
        assert fitting >= 4
    assert read_image(tmp_path / "crops.png").shape[1] == 12 + 5 * 232


def test_a_second_query_runs_the_model_only_on_what_has_changed(
    search, scenes_folder, tmp_path, monkeypatch
):
    photos, indexed, index = tmp_path / "photos", [], DenseCaptioner.index
    photos.mkdir()
    for number in range(3):
        shutil.copy(scenes_folder / f"{number}.png", photos)
    monkeypatch.setattr(
        DenseCaptioner,
        "index",
        lambda self, x: indexed.append([y["image"].sum() for y in x]) or index(self, x),
    )
    first, _ = search("large red", photos)
    assert search("Large, red!", photos)[0] == first
    shutil.copy(scenes_folder / "9.png", photos / "1.png")
    (photos / "2.png").unlink()
    (photos / "3.png").touch()
    hits, err = search("large red", photos, status=1)
    assert indexed[1:] == [[read_image(scenes_folder / "9.png").sum()]]
    assert "3.png" in err
    assert not any(hit["file_name"].endswith("2.png") for hit in hits)


def test_words_that_the_model_does_not_know_are_named(search, scenes_folder):
    hits, err = search("large zebra", scenes_folder / "0.png")
    assert '"zebra"' in err
    assert hits == search("large", scenes_folder / "0.png")[0]
    assert '"zebra", "herd"' in search("zebra herd", scenes_folder, status=2)[1]
