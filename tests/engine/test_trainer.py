import json
import shutil

import pytest
import torch
from detectron2.engine import AMPTrainer, DefaultTrainer, hooks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from densecap_d2 import CaptionMapper, CaptionTrainer, DenseCapError, register_dense_captions
from densecap_d2.data import load_dataset
from densecap_d2.engine.devices import fit_to_machine

from ..helpers import ACN, tiny_config, tiny_model, train, write_json

pytestmark = pytest.mark.usefixtures("tiny_scenes")
DVFH = {"MODEL.DVFH.ENABLED": True, "MODEL.DVFH.WARMUP_ITERS": 1, "MODEL.DVFH.QUANTILE": 0.3}


def config(folder, options=None):
    return tiny_config({"OUTPUT_DIR": str(folder)} | (options or {}))


def weights(path):
    return torch.load(path, weights_only=True)["model"]


def crash_at(step, cfg):
    def crash(trainer):
        if trainer.iter == step:
            raise KeyboardInterrupt

    trainer = CaptionTrainer(cfg)
    trainer.register_hooks([hooks.CallbackHook(before_step=crash)])
    with pytest.raises(KeyboardInterrupt):
        trainer.train()


@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path, optimizer):
    options = DVFH | {
        "SOLVER.OPTIMIZER": optimizer,
        "SOLVER.MAX_ITER": 9,
        "SOLVER.CHECKPOINT_PERIOD": 2,
        "MODEL.ETDC.DROPOUT": 0.1,
        "INPUT.MIN_SIZE_TRAIN": (96, 128),
    }
    assert isinstance(train(config(tmp_path / "whole", options)), DefaultTrainer)
    crash_at(5, config(tmp_path / "broken", options))
    assert train(config(tmp_path / "broken", options), resume=True).start_iter == 4
    ends = [weights(tmp_path / run / "model_final.pth") for run in ("whole", "broken")]
    torch.testing.assert_close(*ends, atol=1e-5, rtol=0)
    assert ends[0]["roi_heads.resampler.tally"][2] > 0
    assert len(list((tmp_path / "whole").glob("model_0*.pth"))) == 2


class AMPOnCPU(AMPTrainer):
    """Is detectron2's loop with a real loss scale, less its demand for CUDA."""

    def __init__(self, *parts):
        super().__init__(*parts, grad_scaler=torch.amp.GradScaler("cpu"))

    def run_step(self):
        self.optimizer.zero_grad()
        self.grad_scaler.scale(sum(self.model(next(self._data_loader_iter)).values())).backward()
        self.grad_scaler.step(self.optimizer)
        self.grad_scaler.update()


@pytest.mark.parametrize("first", [False, True])
def test_a_run_resumes_with_amp_switched_on_or_off(tmp_path, monkeypatch, first):
    monkeypatch.setattr("densecap_d2.engine.training.trainer.fit_to_machine", lambda cfg: cfg)
    monkeypatch.setattr("densecap_d2.engine.training.trainer.AMPTrainer", AMPOnCPU)
    options = {"SOLVER.CHECKPOINT_PERIOD": 2, "SOLVER.AMP.ENABLED": first}
    train(config(tmp_path, options))
    unbroken = weights(tmp_path / "model_final.pth")
    (tmp_path / "model_final.pth").unlink()
    trainer = train(config(tmp_path, options | {"SOLVER.AMP.ENABLED": not first}), resume=True)
    assert trainer.start_iter == 2
    assert {group["fused"] for group in trainer.optimizer.param_groups} == {first}
    # The loss is scaled by a power of two, so only a lost state or a wrong clipping would show.
    torch.testing.assert_close(weights(tmp_path / "model_final.pth"), unbroken, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["scenes/etdc.yaml", ACN])
@pytest.mark.parametrize(("able", "used"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_cpu_trains_in_bfloat16_only_if_it_is_able(tmp_path, monkeypatch, name, able, used):
    monkeypatch.setattr("densecap_d2.engine.devices.cpu_has_bfloat16", lambda: able)
    options = {"OUTPUT_DIR": str(tmp_path), "SOLVER.CPU_BFLOAT16": True, "SOLVER.MAX_ITER": 2}
    options["DATASETS.TRAIN"] = ("tiny_captions" if name == ACN else "tiny",)
    trainer, seen = CaptionTrainer(tiny_config(options, name)), set()
    for layer in trainer.model.parts(torch.nn.Linear):
        layer.register_forward_hook(lambda layer, inputs, output: seen.add(output.dtype))
    trainer.train()
    assert seen == {used}
    saved = weights(tmp_path / "model_final.pth").values()
    assert all(t.dtype != torch.bfloat16 and t.isfinite().all() for t in saved)


def test_a_run_without_a_seed_resumes_with_the_one_that_it_drew(tmp_path):
    options = {"SEED": -1, "SOLVER.CHECKPOINT_PERIOD": 2}
    crash_at(3, config(tmp_path / "broken", options))
    seed = train(config(tmp_path / "broken", options), resume=True).cfg.SEED
    train(config(tmp_path / "whole", {"SEED": seed}))
    ends = [weights(tmp_path / run / "model_final.pth") for run in ("whole", "broken")]
    torch.testing.assert_close(*ends, atol=1e-5, rtol=0)


def test_resuming_falls_back_from_a_damaged_checkpoint(tmp_path, caplog):
    cfg = config(tmp_path, {"SOLVER.MAX_ITER": 6, "SOLVER.CHECKPOINT_PERIOD": 2})
    crash_at(5, cfg)
    last = tmp_path / "model_0000003.pth"
    content = bytearray(last.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = b"\xff" * 400
    last.write_bytes(content)
    assert train(cfg, resume=True).start_iter == 2


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    trainer = train(config(tmp_path))
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}

    def full(content, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(torch, "save", full)
    with pytest.raises(DenseCapError, match=r"model_final\.pth.*No space"):
        trainer.checkpointer.save("model_final")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == before


def test_a_new_run_does_not_overwrite_an_old_one(tmp_path):
    train(config(tmp_path))
    saved = (tmp_path / "config.yaml").read_text()
    with pytest.raises(DenseCapError, match="--resume"):
        train(config(tmp_path, {"MODEL.ETDC.WIDTH": 32}))
    with pytest.raises(DenseCapError, match=r"MODEL\.ETDC\.WIDTH is 16"):
        train(config(tmp_path, {"MODEL.ETDC.WIDTH": 32}), resume=True)
    assert (tmp_path / "config.yaml").read_text() == saved
    options = {
        "MODEL.WEIGHTS": str(tmp_path / "model_final.pth"),
        "MODEL.ACN.CRISS_CROSS.PASSES": 1,
    }
    with pytest.raises(DenseCapError, match="PASSES is 2 in the checkpoint and 1 in the config"):
        train(config(tmp_path / "tuned", options))


def test_the_best_weights_are_kept_across_a_failed_evaluation_and_a_resume(tmp_path, monkeypatch):
    scores = iter([3.0, 7.0, None, 4.0, 5.0, 6.0])
    monkeypatch.setattr(CaptionTrainer, "test", lambda *_: {"task": {"mAP": next(scores) + 0}})
    cfg = config(
        tmp_path, {"SOLVER.MAX_ITER": 5, "TEST.EVAL_PERIOD": 1, "SOLVER.CHECKPOINT_PERIOD": 1}
    )
    crash_at(3, cfg)
    train(cfg, resume=True)
    best = torch.load(tmp_path / "model_best.pth", weights_only=True)
    assert (best["iteration"], best["score"]) == (1, 7.0)
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"


def test_evaluation_logs_scores_and_sample_captions(tmp_path, warm_meteor):
    train(config(tmp_path, {"DATASETS.TEST": ("tiny",), "TEST.EVAL_PERIOD": 2}))
    board = EventAccumulator(str(tmp_path / "tiny")).Reload()
    assert "samples/1" in board.Tags()["images"]
    assert [event.step for event in board.Tensors("samples/1/text_summary")] == [1, 4]
    lines = [json.loads(line) for line in (tmp_path / "metrics.json").read_text().splitlines()]
    assert sum("dense_captions/mAP" in line for line in lines) == 2


@pytest.mark.parametrize("name", ["scenes/etdc.yaml", ACN])
def test_each_evaluation_logs_a_validation_loss_and_leaves_training_as_it_was(
    tmp_path, monkeypatch, name
):
    monkeypatch.setattr(CaptionTrainer, "test", lambda *_: {})
    data = ("tiny_captions" if name == ACN else "tiny",)
    options = {"DATASETS.TRAIN": data, "DATASETS.TEST": data, "TEST.EVAL_PERIOD": 3}
    options |= {"SOLVER.MAX_ITER": 10, "MODEL.ETDC.DROPOUT": 0.1} | ({} if name == ACN else DVFH)
    for images in (4, 0):
        run = {"OUTPUT_DIR": str(tmp_path / str(images)), "TEST.LOSS_IMAGES": images}
        train(tiny_config(options | run, name))
    torch.testing.assert_close(*(weights(tmp_path / run / "model_final.pth") for run in "40"))

    lines = map(json.loads, (tmp_path / "4" / "metrics.json").read_text().splitlines())
    logged = {line["iteration"]: line for line in lines if "validation_loss" in line}
    assert list(logged) == [2, 5, 8, 9]
    terms = [value for key, value in logged[9].items() if key.startswith("validation/")]
    assert logged[9]["validation_loss"] == pytest.approx(sum(terms))
    assert logged[9]["validation_loss"] < logged[2]["validation_loss"]
    board = EventAccumulator(str(tmp_path / "4")).Reload()
    assert [event.step for event in board.Scalars("validation_loss")] == [2, 5, 8, 9]


def test_the_validation_loss_is_the_mean_teacher_forced_loss_of_the_first_images(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(CaptionTrainer, "test", lambda *_: {})
    options = {"DATASETS.TRAIN": ("tiny_captions",), "DATASETS.TEST": ("tiny_captions",)}
    options |= {"OUTPUT_DIR": str(tmp_path), "TEST.LOSS_IMAGES": 2, "MODEL.LSTM.DROPOUT": 0.5}
    trainer = train(tiny_config(options, ACN))
    mapper, model = CaptionMapper(trainer.cfg), trainer.model.eval()
    losses = [sum(model.losses([mapper(x)]).values()) for x in load_dataset("tiny_captions")[:2]]
    logged = trainer.storage.history("validation_loss").latest()
    assert logged == pytest.approx(sum(losses).item() / 2, abs=1e-4)


def test_fine_tuning_adds_new_words_and_keeps_the_known_ones_weights(tmp_path, tiny_scenes):
    old = train(config(tmp_path / "old")).model.embedding
    content = json.loads((tiny_scenes / "regions.json").read_text())
    content["annotations"][0]["caption"] = "zebra"
    register_dense_captions("new", write_json(tmp_path / "new.json", content), tiny_scenes)
    options = {
        "MODEL.WEIGHTS": str(tmp_path / "old" / "model_final.pth"),
        "DATASETS.TRAIN": ("new",),
        "SOLVER.BASE_LR": 1e-30,
    }
    new = train(config(tmp_path / "new", options)).model.embedding
    assert new.vocabulary.words == (*old.vocabulary.words, "zebra")
    assert new.weight.equal(old.weight)


def test_a_pretrained_trunk_is_loaded_for_a_new_run_only(tmp_path):
    timm, safetensors = pytest.importorskip("timm"), pytest.importorskip("safetensors.torch")
    source = timm.create_model("resnet10t")
    (tmp_path / "trunk").mkdir()
    safetensors.save_model(source, tmp_path / "trunk" / "model.safetensors")
    options = {
        "MODEL.TRUNK.NAME": "build_timm_backbone",
        "MODEL.TRUNK.FROZEN": True,
        "MODEL.TRUNK.CACHE": True,
        "MODEL.TIMM.NAME": "resnet10t",
        "MODEL.TIMM.WEIGHTS": str(tmp_path / "trunk"),
    }
    train(config(tmp_path / "first", options))
    shutil.rmtree(tmp_path / "trunk")
    options["MODEL.WEIGHTS"] = str(tmp_path / "first" / "model_final.pth")
    model = train(config(tmp_path / "second", options)).model
    assert model.backbone.trunk.trunk.network.conv1[0].weight.equal(source.conv1[0].weight)
    assert len(list((tmp_path / "cache" / "features").glob("*/*"))) == 8


def test_the_optimiser_slows_the_trunk_and_clips_all_gradients_together():
    cfg = tiny_config({"SOLVER.OPTIMIZER": "SGD", "SOLVER.TRUNK_LR_FACTOR": 0.1})
    model = tiny_model()
    optimizer = CaptionTrainer.build_optimizer(cfg, model)
    rates = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
    for name, weight in model.named_parameters():
        assert rates[weight] == cfg.SOLVER.BASE_LR * (0.1 if ".trunk." in name else 1)
        weight.grad = torch.ones_like(weight)
    optimizer.step()
    assert torch.cat([w.grad.flatten() for w in rates]).norm() == pytest.approx(1, abs=1e-3)


def test_a_learning_rate_factor_of_zero_freezes_the_backbone():
    model = tiny_model()
    optimizer = CaptionTrainer.build_optimizer(
        tiny_config({"SOLVER.BACKBONE_LR_FACTOR": 0.0}), model
    )
    learning = {weight for group in optimizer.param_groups for weight in group["params"]}
    for name, weight in model.named_parameters():
        assert weight.requires_grad == (weight in learning) == (not name.startswith("backbone."))


@pytest.mark.parametrize("gpu", [False, True])
def test_mixed_precision_and_cuda_are_kept_only_where_there_is_a_gpu(monkeypatch, gpu):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
    cfg = fit_to_machine(tiny_config({"MODEL.DEVICE": "cuda", "SOLVER.AMP.ENABLED": True}))
    assert (("cuda", True) if gpu else ("cpu", False)) == (cfg.MODEL.DEVICE, cfg.SOLVER.AMP.ENABLED)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_mixed_precision_trains_on_cuda(tmp_path):
    trainer = train(config(tmp_path, DVFH | {"MODEL.DEVICE": "cuda"}))
    assert "grad_scaler" in trainer.state_dict()["_trainer"]
    assert all(weight.isfinite().all() for weight in trainer.model.parameters())


def test_dvfh_plots_its_histogram_and_warns_if_it_never_fires(tmp_path, caplog):
    train(config(tmp_path / "fires", DVFH))
    assert (tmp_path / "fires" / "word_histogram.png").exists()
    assert "replaced no region" not in caplog.text
    train(config(tmp_path / "never", DVFH | {"MODEL.DVFH.MIN_CONFIDENCE": 2.0}))
    assert "replaced no region" in caplog.text


def test_class_names_are_in_the_vocabulary_however_rare(tmp_path):
    found = [{"image_id": 0, "category_id": 88, "bbox": [0, 0, 9, 9], "score": 0.9}]
    options = {
        "MODEL.OBJECTS.DETECTIONS": str(write_json(tmp_path / "found.json", found)),
        "MODEL.VOCABULARY.CAPACITY": 200,
        "MODEL.VOCABULARY.MIN_COUNT": 5,
    }
    words = train(config(tmp_path / "run", DVFH | options)).model.embedding.vocabulary.words
    assert {"teddy", "bear", "zebra", "circle"} <= set(words)
