from collections import Counter

import numpy as np

from densecap_d2.data import load_dataset, read_image
from densecap_d2.data.datasets.scenes import generate_scene
from densecap_d2.data.datasets.scenes.shapes import COLOURS
from densecap_d2.metrics.boxes import iou

SCENES = [generate_scene(1, index) for index in range(600)]


def test_a_scene_depends_on_its_seed_and_number_alone():
    again = generate_scene(1, 5)
    assert again.regions == SCENES[5].regions != generate_scene(2, 5).regions
    assert np.array_equal(again.pixels, SCENES[5].pixels)


def test_kinds_have_a_long_tail():
    counts = sorted(Counter(thing.kind for scene in SCENES for thing in scene.things).values())
    assert len(counts) >= 15
    assert counts[-1] > 20 * counts[0]


def test_a_third_of_the_phrases_have_a_true_relation_and_overlap_other_regions():
    related = 0
    for scene in SCENES:
        boxes = np.array([box for box, _ in scene.regions], dtype=float)
        for index, (_, phrase) in enumerate(scene.regions):
            if " the " not in phrase:
                continue
            related += 1
            assert (iou(boxes, boxes)[index] > 0).sum() >= 3
            assert any(
                phrase == f"{a} {relation} the {b.colour} {b.kind}"
                for a in scene.things
                for b in scene.things
                for relation in (
                    "above" if a.centre[1] < b.centre[1] else "below",
                    "left of" if a.centre[0] < b.centre[0] else "right of",
                )
            )
    assert 3 * related == sum(len(scene.regions) for scene in SCENES)


def test_the_files_show_each_objects_colour_in_its_box():
    for record in load_dataset("scenes_regions_val")[:20]:
        pixels = read_image(record["file_name"]).astype(int)
        for region in record["annotations"]:
            x, y, width, height = map(int, region["bbox"])
            colour = COLOURS[region["caption"].split()[1]]
            assert (abs(pixels[y : y + height, x : x + width] - colour).max(2) <= 15).sum() > 8
