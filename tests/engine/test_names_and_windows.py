"""Names, sentences, windows and tiles, through the predictor of a tiny model."""

import numpy as np
import pytest
from detectron2.engine import DefaultPredictor

from densecap_d2 import CaptionPredictor, DenseCapError, get_config
from densecap_d2.data import read_image
from densecap_d2.engine.inference.windows import Window, merge_tiles, tile_windows

BOXES = [[10, 10, 40, 40], [60, 50, 50, 45]]


@pytest.fixture(scope="module")
def predictor(named_run):
    return CaptionPredictor(named_run)


@pytest.fixture
def scene(scenes_folder):
    return read_image(sorted(scenes_folder.rglob("*.png"))[0])


def test_each_region_has_a_name_that_its_caption_holds(predictor, named_run, scene):
    regions = predictor(scene)
    assert len(regions) > 3
    assert all(f" {x['name']} " in f" {x['caption']} " and x["name"] for x in regions)
    stock = DefaultPredictor(get_config(named_run))(scene[:, :, ::-1])["instances"]
    assert list(stock.pred_names) == [x["name"] for x in regions]


@pytest.mark.parametrize("name", ["circle", "square", "Blue_Square"])
def test_a_given_name_steers_its_own_box_only(predictor, scene, name):
    steered, free = predictor(scene, BOXES, [name, None])
    plain = name.lower().replace("_", " ")
    assert (steered["name"], plain in steered["caption"]) == (plain, True)
    assert free["name"] == predictor(scene, BOXES)[1]["name"]
    assert next(predictor.each([scene], [BOXES], [[name, None]])) == [steered, free]


@pytest.mark.parametrize("box", [[9, 9, 0, 30], [40, 40, -9, -9], [128, 9, 9, 9], [9, -9, 9, 9]])
def test_a_box_that_shows_nothing_has_no_caption_and_changes_no_other(predictor, scene, box):
    blank = {"bbox": box, "score": 0, "caption": "", "name": ""}
    assert predictor(scene, [box, *BOXES]) == [blank, *predictor(scene, BOXES)]
    assert predictor(scene, [box], ["square"]) == [blank]


@pytest.mark.parametrize("name", ["zebra", "a small red square", "above", "<none>", "!"])
def test_a_name_that_cannot_be_written_is_refused(predictor, scene, name):
    assert (predictor.can_name(name), predictor.can_name("square")) == (False, True)
    with pytest.raises(DenseCapError, match="cannot write the name"):
        predictor(scene, BOXES, [None, name])


@pytest.mark.parametrize(("boxes", "names"), [(None, ["star"]), (BOXES, ["star"]), (BOXES, "ab")])
def test_names_that_do_not_match_the_boxes_are_refused(predictor, scene, boxes, names):
    with pytest.raises(DenseCapError, match="Names"):
        predictor(scene, boxes, names)


def test_a_description_takes_one_pass_of_the_trunk(predictor, scene):
    passes, regions = [], predictor(scene)
    predictor.cfg.TEST.KEYWORD_SCORE = regions[2]["score"]
    with predictor.model.backbone.trunk.trunk.register_forward_hook(lambda *_: passes.append(1)):
        described = predictor.describe(scene)
    assert (len(passes), described["regions"]) == (1, regions)
    assert described["keywords"] == list(dict.fromkeys(x["name"] for x in regions[:3]))
    assert described["caption"].startswith("a picture of")
    assert list(predictor.describe_each([scene] * 2))[1]["caption"] == described["caption"]
    assert predictor.describe(scene, [])["caption"] == described["caption"]


def test_a_small_box_in_a_large_image_is_captioned_from_its_window(predictor, scene):
    large = np.zeros((900, 1200, 3), np.uint8)
    large[500:588, 700:788] = scene[:88, :88]
    boxes = [[0, 0, 1000, 800], [724, 524, 40, 40]]
    (alone,) = predictor(scene[:88, :88], [[24, 24, 40, 40]])
    said = predictor(large, boxes)
    assert [x["bbox"] for x in said] == boxes
    assert said[1] == alone | {"bbox": boxes[1], "score": pytest.approx(alone["score"], abs=1e-4)}


def test_tiles_find_more_and_smaller_regions_inside_the_image(predictor, named_run, scene):
    large = np.tile(scene, (3, 3, 1))
    tiled, plain = CaptionPredictor(named_run, tiles=3)(large), predictor(large)
    boxes = np.array([x["bbox"] for x in tiled])
    assert np.median(boxes[:, 2]) < np.median([x["bbox"][2] for x in plain]) / 1.5
    assert (boxes[:, :2] + boxes[:, 2:] <= np.array(large.shape[1::-1]) + 1e-3).all()
    assert boxes[:, 0].max() > large.shape[1] * 2 / 3
    assert [x["score"] for x in tiled] == sorted((x["score"] for x in tiled), reverse=True)
    with pytest.raises(DenseCapError, match="tiles"):
        CaptionPredictor(named_run, tiles=0)


def test_a_thing_that_tiles_cut_or_find_twice_is_one_region():
    whole = Window(0, 0, 200, 200)
    _, left, _, right, _ = tile_windows(whole, 2)
    assert (left, right) == ((0, 0, 125, 125), (75, 0, 200, 125))

    def region(name, x, y, width, score):
        return {"bbox": [x, y, width, 20], "name": name, "score": score}

    found = {
        left: [region("bus", 40, 10, 85, 0.9), region("cup", 90, 60, 20, 0.7)],
        right: [region("bus", 0, 10, 90, 0.8), region("cup", 15, 60, 20, 0.6)],
    }
    found[right].append(region("cup", 80, 60, 20, 0.5))
    merged = [(x["name"], x["bbox"]) for x in merge_tiles(found, whole)]
    assert merged == [
        ("cup", [90, 60, 20, 20]),
        ("cup", [155, 60, 20, 20]),
        ("bus", [40, 10, 125, 20]),
    ]
