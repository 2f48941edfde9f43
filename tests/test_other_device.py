"""Finds device mismatches without a GPU, by running the product on an imitated one."""

import pytest
import torch
from detectron2.evaluation import DatasetEvaluators
from timm.models import register_model
from timm.models.vision_transformer import vit_base_patch16_siglip_224
from torch.nn import functional as F

from densecap_d2 import CaptionPredictor, CaptionTrainer, RegionIndex
from densecap_d2.cli import main
from densecap_d2.engine.retrieval.query_encoder import TOWER_FILES, QueryEncoder
from densecap_d2.engine.training.context import StorePlan
from densecap_d2.engine.training.finetuning.losses import LearningWithoutForgetting
from densecap_d2.engine.training.samples import SampleWriter
from densecap_d2.modeling import Resampler, WordEmbedding
from densecap_d2.modeling.general.phrase_memory import PhraseBank
from densecap_d2.structures import ObjectContext

from .detectors import classifier, detectron2_detector
from .helpers import ACN, random_input, random_objects, tiny_config, tiny_model, train
from .other_device import DEVICE, DeviceMismatch, Moved, OtherDevice

ON_DEVICE = {"MODEL.DEVICE": DEVICE}
DVFH = {"MODEL.DVFH.ENABLED": True, "MODEL.DVFH.WARMUP_ITERS": 1, "MODEL.DVFH.QUANTILE": 0.5}


@register_model
def vit_base_siglip_of_one_block(pretrained=False, **options):
    return vit_base_patch16_siglip_224(**options | {"depth": 1, "mlp_ratio": 0.1})


@pytest.fixture(autouse=True)
def other_device():
    with OtherDevice():
        yield


@pytest.fixture
def photos(tiny_scenes, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in ("0.png", "1.png"):
        (tmp_path / "photos" / name).symlink_to(tiny_scenes / name)
    return sorted((tmp_path / "photos").iterdir())


@pytest.fixture
def run(tiny_scenes, tmp_path, monkeypatch):
    """Trains, resumes and evaluates on the device, and returns the model and its folder."""
    pictures_alone = DatasetEvaluators([SampleWriter(tmp_path / "samples")])
    monkeypatch.setattr(CaptionTrainer, "build_evaluator", lambda *_: pictures_alone)
    loader = CaptionTrainer.build_test_loader
    monkeypatch.setattr(
        CaptionTrainer, "build_test_loader", lambda *a: [next(iter(loader(*a[-2:])))]
    )

    def run(options, name="scenes/etdc.yaml"):
        data = ("tiny_captions" if name == ACN else "tiny",)
        options = ON_DEVICE | options | {"DATASETS.TRAIN": data, "TEST.LOSS_IMAGES": 1}
        cfg = tiny_config(options | {"OUTPUT_DIR": str(tmp_path / "run")}, name)
        if cfg.MODEL.OBJECTS.IN_ENCODER:
            StorePlan(cfg, "tiny").fill()
        for steps, tested in ((1, ()), (3, data)):
            cfg.merge_from_list(["SOLVER.MAX_ITER", steps, "DATASETS.TEST", tested])
            trainer = train(cfg, resume=True)
        assert trainer.start_iter == 1
        assert trainer.storage.history("validation_loss").latest() > 0
        assert all(isinstance(weight, Moved) for weight in trainer.model.parameters())
        assert any(weight.grad is not None for weight in trainer.model.parameters())
        cfg.MODEL.WEIGHTS = str(tmp_path / "run" / "model_final.pth")
        return trainer.model, cfg

    return run


def explain(cfg, photo):
    flags = ["--model", cfg.OUTPUT_DIR, "--device", DEVICE, "--output", f"{cfg.OUTPUT_DIR}/a.png"]
    return main(["explain", str(photo), *flags])


@pytest.mark.parametrize("kind", ["ours", "paper"])
def test_etdc_trains_with_dvfh_predicts_and_searches(run, photos, tmp_path, kind):
    options = DVFH | {"MODEL.TCM.MAX_NEIGHBOURS": 3, "TEST.DETECTIONS_PER_IMAGE": 6}
    if kind == "ours":
        options |= {"MODEL.TCM.HIDE_OVERLAPPING": True, "MODEL.TCM.NEIGHBOUR_DROPOUT": 0.5}
        options |= {"TEST.BEAM_SIZE": 2, "TEST.SOFT_NMS_SIGMA": 0.5, "TEST.DISTINCT_WORDS": True}
    else:
        options |= detectron2_detector(tmp_path) | classifier(tmp_path)
        options |= {"MODEL.OBJECTS.DETECTIONS": "{images}/objects.json", "SOLVER.OPTIMIZER": "SGD"}
        options |= {"MODEL.OBJECTS.IN_ENCODER": True, "MODEL.DVFH.SWAP_FEATURES": True}
        options |= {"MODEL.ETDC.SINE_POSITIONS": True, "MODEL.SECOND_STAGE.ENABLED": False}
        options |= {"MODEL.DVFH.RULE": "literal", "MODEL.DVFH.PREFER_PHRASES": False}
    model, cfg = run(options)
    assert model.parts(Resampler)[0].tally[2] > 0
    predictor = CaptionPredictor(cfg)
    assert all(predictor.each(photos))
    assert [len(predictor(photos[0], boxes)) for boxes in ([[8, 8, 30, 30]], [])] == [1, 0]
    assert RegionIndex(photos, cfg).search("red circle")
    assert kind == "paper" or explain(cfg, photos[0]) == 0


def test_the_general_model_trains_predicts_and_searches(run, photos, tmp_path, monkeypatch):
    for name in TOWER_FILES:
        (tmp_path / name).touch()
    monkeypatch.setattr(
        QueryEncoder, "__call__", lambda *_: F.normalize(torch.randn(768), dim=0).numpy()
    )
    phrases = ["a red ring", "a blue star", "a crown"]
    bank = PhraseBank(phrases, torch.randn(3, 768), torch.randn(768))
    (tmp_path / "phrases").write_bytes(bank.to_bytes())
    options = {"MODEL.BACKBONE.NAME": "build_fused_backbone", "MODEL.TIMM.WEIGHTS": ""}
    options |= {"MODEL.TRUNK.NAME": "build_timm_backbone", "MODEL.TIMM.OUT_INDICES": [0]}
    options |= {"MODEL.TIMM.NAME": "vit_base_siglip_of_one_block", "TEST.REPEAT_OVERLAP": 0.7}
    options |= {
        f"MODEL.{k}": True for k in ("TRUNK.FROZEN", "TRUNK.CACHE", "PHRASE_MEMORY.ENABLED")
    }
    options |= {"MODEL.PHRASE_MEMORY.FILE": str(tmp_path / "phrases"), "TEST.EVIDENCE_WEIGHT": 1.0}
    options |= {"MODEL.PHRASE_MEMORY.TEXT_TOWER": str(tmp_path)}
    _, cfg = run(options | {"MODEL.PHRASE_MEMORY.CAPACITY": 8, "MODEL.PHRASE_MEMORY.WIDTH": 8})
    assert CaptionPredictor(cfg)(photos[0])
    index = RegionIndex(photos, cfg)
    assert index.search("a ring")
    assert index.similar(photos[0], [8, 8, 30, 30])


@pytest.mark.parametrize("beams", [0, 2])
def test_acn_trains_self_critically_and_predicts(run, photos, beams):
    options = {"MODEL.LSTM.SELF_CRITICAL": True, "MODEL.LSTM.REWARDED_BEAMS": beams}
    options |= {"TEST.BEAM_SIZE": 1 + beams, "MODEL.LSTM.IMAGE_SIZE": 32 * beams}
    _, cfg = run(options, ACN)
    assert all(results[0]["caption"] for results in CaptionPredictor(cfg).each(photos))
    assert beams or explain(cfg, photos[0]) == 0


def test_a_feature_pyramid_learns_and_predicts(storage):
    options = {"MODEL.RESNETS.RES2_OUT_CHANNELS": 8, "MODEL.RESNETS.WIDTH_PER_GROUP": 2}
    options |= {"MODEL.FPN.OUT_CHANNELS": 8, "MODEL.PIXEL_STD": [57.0] * 3}
    model = tiny_model(ON_DEVICE | options, "visual_genome/etdc_fpn.yaml")
    assert len(model([random_input()])[0]["instances"])
    sum(model.train()([random_input(["a ring"]), random_input()]).values()).backward()


def test_fine_tuning_distils_its_teacher(storage):
    model, teacher = tiny_model(ON_DEVICE).train(), tiny_model(ON_DEVICE)
    losses = LearningWithoutForgetting(model, teacher)([random_input(["a ring"]), random_input()])
    sum(losses.values()).backward()
    assert "loss_distillation" in losses


def test_a_planted_mismatch_is_found(monkeypatch):
    model = tiny_model(ON_DEVICE | {"MODEL.OBJECTS.IN_ENCODER": True})
    image = random_input() | {"objects": random_objects(["ring"])}
    assert model([image])
    monkeypatch.setattr(ObjectContext, "to", lambda objects, device: objects)
    with pytest.raises(DeviceMismatch):
        model([image])


def test_a_mismatch_planted_in_a_step_of_the_search_is_found(monkeypatch):
    model, logits = tiny_model(ON_DEVICE, ACN), WordEmbedding.logits

    def biased(embedding, states):
        scores = logits(embedding, states)
        return scores + torch.zeros(scores.shape)

    monkeypatch.setattr(WordEmbedding, "logits", biased)
    with pytest.raises(DeviceMismatch):
        model([random_input()])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda moved: moved + torch.arange(2),
        lambda moved: moved.numpy(),
        lambda moved: torch.ones(2)[moved.long()],
        lambda moved: torch.stack([moved.sum(), torch.tensor(0.0)]),
        lambda moved: torch.tensor(0.0).add_(moved.sum()),
        lambda moved: moved.__setitem__(moved > 0, torch.ones(2)),
        lambda moved: torch.nn.Linear(2, 2)(moved),
        lambda moved: torch.nn.Linear(2, 2).to(DEVICE)(moved.cpu()),
    ],
)
def test_the_imitation_refuses_what_cuda_refuses(mistake):
    with pytest.raises(DeviceMismatch):
        mistake(torch.ones(2).to(DEVICE))
