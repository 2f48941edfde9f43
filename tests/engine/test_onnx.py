"""The ONNX file against the PyTorch model that it was made of."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import PIL
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

from densecap_d2 import CaptionMapper, CaptionPredictor, DenseCapError, get_config
from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.data.datasets.scenes import generate_scene
from densecap_d2.data.formats.predictions import output_records
from densecap_d2.engine.inference.onnx import export, quantization, winograd
from densecap_d2.engine.inference.onnx.operators import ExportableOperators
from densecap_d2.engine.inference.onnx.pictures import dead_leaves
from densecap_d2.engine.inference.onnx.resampling import resample, resize_pixels
from densecap_d2.engine.inference.onnx.runtime import OnnxCaptioner
from densecap_d2.modeling import CaptionHead
from densecap_d2.structures.boxes import to_corners

from ..helpers import ACN, ROOT, tiny_config, tiny_model

STORED = ROOT / "tests" / "fixtures"
SCRIPTS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.S)
SCENES = [generate_scene(7, 0).pixels, generate_scene(7, 1).pixels[:, 20:], dead_leaves(90, 333, 1)]
BOXES = [[40, 30, 50, 60], [0, 0, 20, 20], [-30, 10, 1e7, 25], [5, 5, 0, 0], [0, 0, 20, 20]]
ACN_BACKBONE = {"MODEL.BACKBONE.NAME": "build_acn_backbone"}
ACN_BACKBONE |= {"MODEL.RESNETS.OUT_FEATURES": ["res3", "res5"], "MODEL.ETDC.LAYERS": 1}
ACN_BACKBONE |= {"MODEL.ACN.FUSION.SHORTCUT": True, "MODEL.ACN.FUSION.COARSE_SHORTCUT": True}
FPN = {"MODEL.RESNETS.DEPTH": 18, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64, "MODEL.ETDC.LAYERS": 1}
FPN |= {"MODEL.FPN.OUT_CHANNELS": 8, "INPUT.MIN_SIZE_TEST": 200, "MODEL.PIXEL_STD": [57.0] * 3}

# These widths take the faster forms of a convolution and of a linear layer.
WIDE = {"MODEL.FUSION.WIDTH": 128, "MODEL.ETDC.FEEDFORWARD_WIDTH": 1024, "MODEL.ETDC.LAYERS": 1}


def assert_same(results, expected):
    """Rounding may swap two regions whose scores tie, so each is looked for among all."""
    assert len(results) == len(expected)
    scores = [[r.get("score", 0) for r in side] for side in (results, expected)]
    np.testing.assert_allclose(*scores, atol=1e-4)
    for region in expected:
        box = pytest.approx(region.get("bbox", []), abs=0.05)
        same = [r for r in results if r["caption"] == region["caption"]]
        assert any(r.get("name") == region.get("name") and r.get("bbox", []) == box for r in same)


def assert_same_description(ours, theirs):
    assert_same(ours["regions"], theirs["regions"])
    assert (ours["caption"], set(ours["keywords"])) == (theirs["caption"], set(theirs["keywords"]))


@pytest.mark.parametrize("size", [(37, 61), (193, 280), (1, 9), (265, 384), (500, 700)])
def test_resizing_equals_pillows_in_every_pixel(size):
    pixels = np.random.RandomState(0).randint(256, size=(265, 384, 3), dtype=np.uint8)
    expected = np.array(Image.fromarray(pixels).resize(size[::-1], Image.BILINEAR))
    resized = resize_pixels(torch.from_numpy(pixels), *torch.tensor(size))
    assert resized.equal(torch.from_numpy(expected))


@pytest.mark.parametrize("size", [(5, 20), (14, 9), (31, 2)])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic", "area"])
def test_resampling_equals_pytorchs(mode, size):
    maps = torch.randn(1, 2, 14, 9)
    expected = F.interpolate(maps, size, mode=mode, antialias=mode != "area")
    torch.testing.assert_close(resample(maps, *size, mode), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [(1, 1), (5, 10), (13, 4), (9, 16)])
@pytest.mark.parametrize("bias", [None, torch.arange(160.0) / 160])
def test_winograds_convolution_equals_pytorchs(size, bias):
    layer = torch.randn(2, 128, *size), torch.randn(160, 128, 3, 3) / 34, bias
    expected = F.conv2d(*layer, padding=1)
    ours = winograd.conv2d(*layer, (1, 1), (1, 1), (1, 1), 1)
    torch.testing.assert_close(ours, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "options", [{"stride": 2}, {"padding": 0}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 1}]
)
def test_a_convolution_that_winograds_does_not_suit_is_left_as_it_is(options):
    conv = torch.nn.Conv2d(256, 128, **{"kernel_size": 3, "padding": 1} | options)
    maps = torch.randn(1, 256, 7, 9)
    with ExportableOperators("float32"):
        ours = conv(maps), F.conv2d(maps, conv.weight, groups=conv.groups)
    assert ours[0].equal(conv(maps))
    assert ours[1].equal(F.conv2d(maps, conv.weight, groups=conv.groups))


@pytest.mark.usefixtures("starter_trunk")
def test_the_exported_starter_captions_with_no_pytorch_as_the_docs_show(portrait, tmp_path):
    assert main(["export", "starter", str(tmp_path / "exported"), "--onnx"]) == 0
    path = tmp_path / "exported" / "model.onnx"
    onnx.checker.check_model(path)
    assert [opset.domain for opset in onnx.load(path).opset_import] == [""]
    predictor, captioner = CaptionPredictor("starter"), OnnxCaptioner(path)
    pixels = read_image(portrait)
    for image in (pixels[:301], np.zeros((1, 5000, 3), np.uint8)):
        assert_same(captioner(image), predictor(image))

    (tmp_path / "site").mkdir()
    for module in (np, PIL, onnxruntime):
        folder = Path(module.__file__).parent
        (tmp_path / "site" / folder.name).symlink_to(folder)
    script = SCRIPTS[0]
    assert len([line for line in script.splitlines() if line]) <= 10
    script += "import importlib.util\nassert not importlib.util.find_spec('torch')"
    shutil.copy(portrait, tmp_path)
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", script],
        cwd=tmp_path,
        env={"PYTHONPATH": "site", "ORT_DISABLE_TELEMETRY": "1"},
        text=True,
    )
    captions = [re.split(r"\] [\d.]+ ", line)[1] for line in printed.splitlines()]
    assert captions == [region["caption"] for region in predictor(portrait)]


@pytest.mark.usefixtures("general_trunk")
def test_the_general_model_keeps_its_words_distinct_and_marks_repeats_down(portrait):
    predictor, pixels = CaptionPredictor("general", device="cpu"), read_image(portrait)
    captioner = OnnxCaptioner(export.to_onnx(predictor.model, predictor.cfg))
    results = captioner(pixels)
    assert_same(results, predictor(pixels))
    predictor.model.roi_heads.repeat_overlap = 0
    assert sum(r["score"] for r in predictor(pixels)) > 1.05 * sum(r["score"] for r in results)


def test_a_model_with_names_gives_pytorchs_names_and_sentences(named_run, tmp_path):
    ours, theirs = (CaptionPredictor(named_run, runtime=runtime) for runtime in ("onnx", "torch"))
    large = np.tile(SCENES[0], (4, 4, 1))
    names = ["blue square", None, "circle", "star", "square"]
    for image in [*SCENES, large]:
        assert_same(ours(image), theirs(image))
        for given in [(), ([],), (BOXES,), (BOXES, names)]:
            assert_same_description(ours.describe(image, *given), theirs.describe(image, *given))
    assert [r["name"] for r in ours(large, BOXES, names)][::2] == names[::2]
    tiled = [CaptionPredictor(named_run, runtime=x, tiles=2) for x in ("onnx", "torch")]
    assert_same_description(*(predictor.describe(large) for predictor in tiled))

    (path,) = tmp_path.glob("cache/onnx/*.onnx")
    script = {"np": np, "image": SCENES[0], "session": onnxruntime.InferenceSession(path)}
    words = json.loads(script["session"].get_modelmeta().custom_metadata_map["vocabulary"])
    exec(SCRIPTS[1], script := script | {"words": words})
    assert words.index("person") in script["captions"][0]
    sentence = " ".join(words[token] for token in script["sentence"]).strip()
    assert sentence == theirs.describe(SCENES[0])["caption"]
    for corners in (None, to_corners(BOXES[:2])):
        with pytest.raises(DenseCapError, match="cannot run"):
            OnnxCaptioner(path).run(SCENES[0], corners, ["star"])


def test_a_model_with_names_follows_them_in_int8(named_run, tmp_path, monkeypatch):
    monkeypatch.setattr(quantization, "MIN_QUANTIZED_WEIGHTS", 200)
    ours = CaptionPredictor(named_run, runtime="onnx", precision="int8")
    onnx.checker.check_model(*tmp_path.glob("cache/onnx/*.onnx"), full_check=True)
    given = SCENES[0], BOXES[:2], ["blue square", "star"]
    rounded, exact = ours.describe(*given), CaptionPredictor(named_run).describe(*given)
    assert rounded["caption"].split()[0] == exact["caption"].split()[0]
    for region, expected in zip(rounded["regions"], exact["regions"], strict=True):
        assert region["name"] == expected["name"]
        assert region["name"] in region["caption"]
        assert 0 < abs(region["score"] - expected["score"]) < 0.05


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (ACN_BACKBONE | {"TEST.DISTINCT_WORDS": True}, "scenes/etdc.yaml"),
        (FPN, "visual_genome/etdc_fpn.yaml"),
        (WIDE, "scenes/etdc.yaml"),
        ({"TEST.BEAM_SIZE": 1, "MODEL.LSTM.IMAGE_SIZE": 0}, ACN),
    ],
    ids=["acn_backbone", "fpn", "wide", "whole_image"],
)
def test_other_models_give_pytorchs_results(options, name):
    model, cfg = tiny_model(options, name), tiny_config(options, name)
    for key, weight in model.named_parameters():
        if ".offsets." in key or "objectness" in key or "predictor" in key:
            weight.data.normal_(std=0.1)  # As they start, offsets are 0 and all scores tie.
    captioner, mapper = OnnxCaptioner(export.to_onnx(model, cfg)), CaptionMapper(cfg, False)
    for pixels in SCENES:
        assert_same(captioner(pixels), output_records(model([mapper.map_pixels({}, pixels)])[0]))


@pytest.mark.parametrize("beams", [1, 3])
def test_a_trained_whole_image_captioner_writes_pytorchs_captions(beams, acn_run):
    cfg = get_config(acn_run)
    cfg.TEST.BEAM_SIZE = beams
    ours, theirs = (CaptionPredictor(cfg, runtime=runtime) for runtime in ("onnx", "torch"))
    assert list(ours.each(SCENES)) == list(theirs.each(SCENES))
    with pytest.raises(DenseCapError, match="whole images"):
        ours(SCENES[0], BOXES)


def test_a_large_image_is_resized_before_onnx_runtime_sees_it(monkeypatch):
    model, shapes = STORED / "format1" / "regions_export", []
    monkeypatch.setattr(export, "to_onnx", lambda *_: (STORED / "onnx1/model.onnx").read_bytes())
    ours, theirs = (CaptionPredictor(model, runtime=runtime) for runtime in ("onnx", "torch"))
    run = onnxruntime.InferenceSession.run

    def noting(session, names, inputs):
        shapes.append(inputs["image"].shape)
        return run(session, names, inputs)

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", noting)
    for size in [(1001, 900), (1500, 70), (40, 50)]:
        image = Image.fromarray(SCENES[0]).resize(size)
        assert_same(ours(image)[:1], theirs(image)[:1])
        assert_same(ours(image, BOXES), theirs(image, BOXES))
    assert max(map(max, shapes)) <= ours.cfg.INPUT.MAX_SIZE_TEST < 900


def test_predict_exports_once_and_takes_boxes_and_images_with_no_region(
    demo_run, scenes_folder, tmp_path, monkeypatch
):
    cfg = get_config(run := shutil.copytree(demo_run[0], tmp_path / "run"))
    cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST = 0.3
    (run / "config.yaml").write_text(cfg.dump())
    image, theirs = scenes_folder / "0.png", CaptionPredictor(run)
    command = ["predict", image, "--model", run, "--output", tmp_path / "out", "--runtime", "onnx"]
    assert main(list(map(str, command))) == 0
    assert_same(json.loads((tmp_path / "out" / "predictions.json").read_text()), theirs(image))
    assert main([*map(str, command), "--device", "meta"]) == 2

    (cached,) = tmp_path.glob("cache/onnx/*.onnx")
    content, exports = cached.read_bytes(), []
    monkeypatch.setattr(export, "to_onnx", lambda *_: exports.append(1) or content)
    ours = CaptionPredictor(run, runtime="onnx", top_k=2)
    assert not exports
    blank = np.full((50, 70, 3), 40, np.uint8)
    assert ours(blank) == theirs(blank) == ours(image, []) == []
    assert ours.describe(blank) == theirs.describe(blank)
    assert_same_description(ours.describe(image, BOXES), theirs.describe(image, BOXES))
    assert len(theirs(image)) > len(ours(image)) == 2
    expected = [r | {"score": pytest.approx(r["score"], abs=1e-4)} for r in theirs(image, BOXES)]
    assert ours(image, BOXES) == expected
    inside = BOXES[:2]
    assert [r["bbox"] for r in OnnxCaptioner(cached)(SCENES[0], to_corners(inside))] == inside

    largest = max(onnx.load(cached).graph.initializer, key=lambda t: len(t.raw_data)).raw_data
    cached.write_bytes(content.replace(largest, bytes(len(largest))))
    CaptionPredictor(run, runtime="onnx")
    cfg.TEST.CAPTION_SCORE_POWER = 1.0
    CaptionPredictor(cfg, runtime="onnx")
    weights = torch.load(run / "model_final.pth", weights_only=True)["model"]
    weights["roi_heads.second_stage.predictor.bias"] += 1
    torch.save({"model": weights}, run / "model_final.pth")
    CaptionPredictor(run, runtime="onnx")
    assert len(exports) == 3


def test_int8_rounds_convolutions_and_linear_layers_and_changes_little(
    demo_run, tmp_path, monkeypatch, capfd
):
    monkeypatch.setattr(quantization, "MIN_QUANTIZED_WEIGHTS", 1000)
    command = ["export", str(demo_run[0]), str(tmp_path / "out"), "--precision", "int8"]
    assert main(command) == 2
    capfd.readouterr()
    assert main([*command, "--onnx"]) == 0
    assert capfd.readouterr().err == ""
    graph = onnx.load(path := tmp_path / "out" / "model.onnx").graph
    onnx.checker.check_model(path, full_check=True)
    assert str(ROOT).encode() not in path.read_bytes()
    steps = [step for node in graph.node if node.op_type == "Loop" for step in node.attribute]
    assert "MatMulInteger" in {node.op_type for step in steps for node in step.g.node}
    assert "QuantizeLinear" in {node.op_type for node in graph.node}
    expected = CaptionPredictor(demo_run[0])(SCENES[0])
    boxes = [region["bbox"] for region in expected]
    sides = OnnxCaptioner(path)(SCENES[0], to_corners(boxes))
    scores = [
        [r["score"] for r in x] for x in (sides, CaptionPredictor(demo_run[0])(SCENES[0], boxes))
    ]
    assert 0 < np.median(np.abs(np.subtract(*scores))) < 0.02


@pytest.mark.parametrize(("outlier", "is_rounded"), [(1, True), (1000, False)])
def test_convolutions_that_int8_would_spoil_stay_in_float32(outlier, is_rounded, caplog):
    """One loud channel, which the next layer turns down, takes up the whole range."""
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        net (uint8[H, W, 3] image) => (float[1, 3, H, W] out) {
            chw = Transpose<perm = [2, 0, 1]>(image)  pixels = Cast<to = 1>(chw)
            batch = Unsqueeze(pixels, zero)  a = Conv(batch, up)  b = Relu(a)  c = Conv(b, down)
            out = Neg(c)
        }"""
    )
    gains = np.float32([outlier, 1, 1])
    weights = {"up": np.diag(gains)[..., None, None], "down": np.diag(1 / gains)[..., None, None]}
    for name, values in (weights | {"zero": np.array([0])}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    for node in model.graph.node:
        node.name = f"/backbone/{node.output[0]}"
    kinds = {node.op_type for node in quantization.quantize(model).graph.node}
    assert ("QuantizeLinear" in kinds) == is_rounded == ("stay in float32" not in caplog.text)


def test_int8_rounds_the_large_convolutions_after_a_trunk_too():
    chosen = FPN | {"MODEL.FPN.OUT_CHANNELS": 128}, "visual_genome/etdc_fpn.yaml"
    content = export.to_onnx(tiny_model(*chosen), tiny_config(*chosen), "int8")
    assert OnnxCaptioner(content)(SCENES[0])
    graph = onnx.load_from_string(content).graph
    makers = {name: node.op_type for node in graph.node for name in node.output}
    convolutions = [node for node in graph.node if node.op_type == "Conv"]
    rounded = " ".join(x.name for x in convolutions if makers.get(x.input[1]) == "DequantizeLinear")
    assert [rounded.count(x) for x in ("fpn_output", "rpn_head/conv", "anchor_deltas")] == [4, 5, 0]
    assert "stem/conv1" in rounded
    assert [12, 2, 7] in [tensor.dims[1:] for tensor in graph.initializer]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda heads: setattr(heads.caption_head, "beam_size", 2), "TEST.BEAM_SIZE"),
        (lambda heads: setattr(heads.caption_head, "reads_objects", True), "IN_ENCODER"),
        (lambda heads: setattr(heads, "caption_head", CaptionHead()), "CaptionHead writes"),
    ],
)
def test_what_the_file_cannot_hold_is_refused_with_the_reason(change, reason):
    model = tiny_model()
    change(model.roi_heads)
    with pytest.raises(DenseCapError, match=reason):
        export.to_onnx(model, tiny_config())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda maps: maps if maps.shape[2] < maps.shape[3] else -maps, "other results"),
        (torch.erfinv, "no ONNX form.*erfinv"),
    ],
)
def test_a_part_that_does_not_survive_tracing_is_refused(change, reason):
    options = {"MODEL.ETDC.LAYERS": 1, "MODEL.SECOND_STAGE.ENABLED": False}
    model = tiny_model(options)
    model.backbone.register_forward_hook(lambda *x: {"fused": change(x[2]["fused"].tanh() / 2)})
    with pytest.raises(DenseCapError, match=reason):
        export.to_onnx(model, tiny_config(options))


def test_a_runtime_or_precision_that_does_not_exist_is_refused():
    for options, cure in (({"runtime": "trt"}, '"onnx"'), ({"runtime": "onnx"}, '"int8"')):
        with pytest.raises(DenseCapError, match=cure):
            CaptionPredictor(STORED / "format1" / "regions_run", precision="bfloat16", **options)


def test_a_stored_file_captions_as_its_model_did_and_a_later_one_is_refused():
    path = STORED / "onnx1" / "model.onnx"
    scenes = json.loads((STORED / "release1" / "stored_models_on_scenes.json").read_text())
    expected = scenes["regions"][0]
    results = OnnxCaptioner(path)(SCENES[0], to_corners([r["bbox"] for r in expected]))
    assert_same(results, expected)
    later = onnx.load(path)
    onnx.helper.set_model_props(later, {"densecap_d2_format": "99"})
    with pytest.raises(DenseCapError, match=r"format 99.*Upgrade"):
        OnnxCaptioner(later.SerializeToString())
