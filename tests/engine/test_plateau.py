import pytest
from detectron2.engine import hooks

from densecap_d2 import CaptionTrainer

from ..helpers import ACN, tiny_config

# The second is the best. The rate halves after two more evaluations and four; five end the run.
SCORES = [3, 7, 5, 6, 7, 1, 2, 9, 9, 9]
RATES = [1, 1, 1, 1, 0.5, 0.5, 0.25]


def run(folder, monkeypatch, rates, crash_in=None):
    options = {
        "OUTPUT_DIR": str(folder),
        "DATASETS.TRAIN": ("tiny_captions",),
        "TEST.EVAL_PERIOD": 2,
        "SOLVER.MAX_ITER": 20,
        "SOLVER.OPTIMIZER": "Adam",
        "SOLVER.BASE_LR": 0.01,
        "SOLVER.BACKBONE_LR_FACTOR": 0.5,
        "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
        "SOLVER.STEPS": (),
        "SOLVER.PLATEAU.DECAY_AFTER": 2,
        "SOLVER.PLATEAU.FACTOR": 0.5,
        "SOLVER.PLATEAU.STOP_AFTER": 5,
    }
    trainer = CaptionTrainer(tiny_config(options, ACN))

    def evaluate(*_):
        if trainer.iter // 2 == crash_in:
            raise KeyboardInterrupt
        return {"image_captions": {"BLEU1": trainer.iter, "CIDErD": SCORES[trainer.iter // 2]}}

    def note(_):
        rates[trainer.iter] = {group["lr"] for group in trainer.optimizer.param_groups}

    monkeypatch.setattr(CaptionTrainer, "test", evaluate)
    trainer.register_hooks([hooks.CallbackHook(before_step=note)])
    trainer.resume_or_load(resume=True)
    trainer.train()


@pytest.mark.parametrize("crash_in", [None, 1, 3, 4, 5, 6])
def test_the_rate_falls_and_training_stops_alike_with_and_without_a_resume(
    tiny_scenes, tmp_path, monkeypatch, crash_in
):
    rates = {}
    if crash_in is not None:
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path, monkeypatch, rates, crash_in)
    for _ in range(2):  # the second finds the run ended
        run(tmp_path, monkeypatch, rates)
    assert rates == {
        step: {0.01 * RATES[step // 2], 0.005 * RATES[step // 2]} for step in range(14)
    }
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"
