"""Adapts detectron2's `DefaultTrainer` to captioners."""

import logging
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode
from detectron2.engine import (
    AMPTrainer,
    DefaultTrainer,
    HookBase,
    SimpleTrainer,
    TrainerBase,
    hooks,
)
from detectron2.evaluation import DatasetEvaluator, DatasetEvaluators
from detectron2.utils import comm
from detectron2.utils.events import EventStorage
from torch.nn.parallel import DistributedDataParallel

from ...data import CaptionMapper, EvaluationLoader, Records, TrainLoader, load_dataset
from ...data.datasets.usable import describe
from ...errors import InputError, JavaError
from ...evaluation import DenseCaptionEvaluator, ImageCaptionEvaluator
from ...layers import tune_for_cpu
from ...metrics import find_meteor
from ...metrics.dense import require_protocol
from ...modeling import Captioner, Resampler, captions_whole_images
from ...storage.outputs import write_output
from ..checkpoints import AtomicCheckpointer, build_captioner
from ..devices import default_batch_size, fit_to_machine
from ..distributed import share_batch_statistics
from .context import StorePlan, open_training_stores
from .hooks import SaveCheckpoints, SaveOnSignal, SeedEachStep, WatchResampling, WriteMetrics
from .prepare import connect_training_aids, learn_training_set, load_datasets
from .run_folder import results_folder, training_in_folder
from .samples import SampleWriter
from .solver import build_optimizer
from .validation import Evaluate, Plateau, ValidationLoss

logger = logging.getLogger(__name__)


class _Bfloat16Loop(SimpleTrainer):
    """Trains in mixed precision on a CPU. bfloat16 has float32's range, so no loss is scaled."""

    def run_step(self) -> None:
        with torch.autocast("cpu", torch.bfloat16):
            super().run_step()


class CaptionTrainer(DefaultTrainer):
    """Trains a captioner. Construct it, call `resume_or_load` and then `train`, as usual.

    It builds the vocabulary, and writes into `OUTPUT_DIR` the `config.yaml` that goes with its
    checkpoints.
    """

    iter: int

    def __init__(self, cfg: CfgNode) -> None:
        # `DefaultTrainer.__init__` has no way to choose the checkpointer, nor to distribute over
        # CPUs. This takes the same steps through the same methods.
        TrainerBase.__init__(self)
        self.cfg = cfg = self.auto_scale_workers(fit_to_machine(cfg), comm.get_world_size())
        if cfg.SEED < 0:
            cfg.SEED = _seed_of_run(Path(cfg.OUTPUT_DIR))
        torch.manual_seed(cfg.SEED)
        self._captioner = model = self.build_model(cfg)
        tune_for_cpu(model)
        optimizer = self.build_optimizer(cfg, model)
        loop = AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer
        loop = _Bfloat16Loop if cfg.SOLVER.CPU_BFLOAT16 else loop
        self._trainer = loop(model, self.build_train_loader(cfg), optimizer)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = AtomicCheckpointer(model, cfg.OUTPUT_DIR, trainer=self)
        self.max_iter = cfg.SOLVER.MAX_ITER
        self._results: dict[str, Any] = {}
        self.register_hooks(self.build_hooks())

    def resume_or_load(self, resume: bool = True) -> None:
        if not self.checkpointer.has_checkpoint():
            self.checkpointer.load(self.cfg.MODEL.WEIGHTS, checkpointables=[])
        elif resume:
            # Only the trainer's state needs the weights to fit, so they are checked first.
            rest = self.checkpointer.load(self.checkpointer.get_checkpoint_file(), [])
            self._captioner.weight_check.require_complete()
            self.load_state_dict(rest["trainer"])
            self.start_iter = self.iter + 1

    def train(self) -> dict[str, Any]:
        """Train, and return the last evaluation's results."""
        with training_in_folder(self.cfg, has_checkpoint=self.checkpointer.has_checkpoint()):
            return self._train()

    def _train(self) -> dict[str, Any]:
        cfg = self.cfg
        if self.start_iter == 0 and self.checkpointer.has_checkpoint():
            raise InputError(
                f"{cfg.OUTPUT_DIR} holds the checkpoints of an earlier run. Continue it with "
                "--resume, or choose another OUTPUT_DIR."
            )
        self._check_evaluation()
        datasets = self._training_sets()
        if self.start_iter == 0:
            stores = getattr(self.data_loader, "stores", ())
            learn_training_set(self._captioner, cfg, datasets, stores, restart=True)
        else:
            self._captioner.add_words([])  # A resumed model has its words, and is ready.
        connect_training_aids(self._captioner, cfg, datasets)
        if comm.is_main_process():
            with write_output(Path(cfg.OUTPUT_DIR, "config.yaml"), "train", force=True) as stream:
                stream.write(cfg.dump().encode())
        if comm.get_world_size() > 1:
            gpus = [torch.cuda.current_device()] if self._captioner.device.type == "cuda" else None
            self.model = DistributedDataParallel(self._captioner, gpus, broadcast_buffers=False)
        if isinstance(self.data_loader, TrainLoader):
            self.data_loader.first_step = self.start_iter
        if self.start_iter >= self.max_iter or self._plateau.should_stop:
            logger.info("The run has already ended, after %d steps.", self.start_iter)
            return self._evaluate()
        self._run_steps()
        return self._results

    def _run_steps(self) -> None:
        """Run `TrainerBase.train`'s loop, which by itself cannot end early without an exception."""
        logger.info("Starting training from iteration %d", self.start_iter)
        self.iter = self.start_iter
        with EventStorage(self.start_iter) as self.storage:
            try:
                self.before_train()
                while self.iter < self.max_iter and not self._plateau.should_stop:
                    self.before_step()
                    self.run_step()
                    self.after_step()
                    self.iter += 1
                if self.iter < self.max_iter:
                    self.iter -= 1
                    self.checkpointer.save("model_final", iteration=self.iter)
            except Exception:
                logger.exception("Exception during training:")
                raise
            finally:
                self.after_train()

    def after_train(self) -> None:
        if isinstance(self.data_loader, TrainLoader) and self.data_loader.skips.by_reason:
            logger.warning(
                "Skipped in the images read: %s.", describe(self.data_loader.skips.by_reason)
            )
        super().after_train()

    def _training_sets(self) -> dict[str, Records]:
        names = list(dict.fromkeys(self.cfg.DATASETS.TRAIN))
        if isinstance(self.data_loader, TrainLoader):  # a subclass may build another
            return dict(zip(names, self.data_loader.datasets, strict=True))
        return load_datasets(self.cfg, names)

    def _check_evaluation(self) -> None:
        """Find now what would otherwise fail after hours of training."""
        cfg, plateau = self.cfg, self.cfg.SOLVER.PLATEAU
        if (plateau.DECAY_AFTER or plateau.STOP_AFTER) and not (
            cfg.DATASETS.TEST and cfg.TEST.EVAL_PERIOD
        ):
            logger.warning(
                "SOLVER.PLATEAU does nothing without DATASETS.TEST and TEST.EVAL_PERIOD."
            )
        for name in cfg.DATASETS.TEST:
            self.build_test_loader(cfg, name)
        require_protocol(cfg.TEST.PROTOCOL)
        for name in cfg.TEST.VOCABULARY_FROM:
            load_dataset(name, boxes=True, open_images=False)
        try:
            if cfg.DATASETS.TEST:
                find_meteor()
        except JavaError as error:
            logger.warning("Predictions will be saved but not scored. %s", error)

    def _evaluate(self) -> dict[str, Any]:
        share_batch_statistics(self._captioner)
        self._results = dict(self.test(self.cfg, self._captioner))
        return self._results

    def build_hooks(self) -> list[HookBase]:
        solver, period = self.cfg.SOLVER, self.cfg.TEST.EVAL_PERIOD
        # Also before each evaluation, which can outlast the time that a scheduler gives to a stop.
        periods = [solver.CHECKPOINT_PERIOD, period]
        save = SaveCheckpoints(self.checkpointer, periods=periods, kept=solver.CHECKPOINTS_KEPT)
        self._plateau = Plateau(
            decay_after=solver.PLATEAU.DECAY_AFTER,
            decay_factor=solver.PLATEAU.FACTOR,
            stop_after=solver.PLATEAU.STOP_AFTER,
        )
        listeners = [self.checkpointer.save_if_best, self._plateau.note]
        built = [
            hooks.IterationTimer(),
            hooks.LRScheduler(),
            save,
            SaveOnSignal(save.save_now),
            ValidationLoss(self.cfg),
            Evaluate(self._evaluate, period=period, listeners=listeners),
            self._plateau,
            SeedEachStep(self.cfg.SEED),
        ]
        if comm.is_main_process():
            model, picture = self._captioner, Path(self.cfg.OUTPUT_DIR, "word_histogram.png")
            built += [WatchResampling(part, model, picture) for part in model.parts(Resampler)]
            built.append(WriteMetrics(self.build_writers(), evaluation_period=period))
        return built

    def state_dict(self) -> dict[str, Any]:
        # detectron2 0.6 as released leaves the optimiser out of its checkpoints.
        return {**TrainerBase.state_dict(self), "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        states = dict(state_dict.get("hooks", {}))
        if joint := states.pop("Validate", None):  # The first release had one hook for these two.
            states |= {"Evaluate": joint, "Plateau": joint}
        TrainerBase.load_state_dict(self, state_dict | {"hooks": states})
        # A run that was saved without AMP has no loss scale, and starts with a new one.
        self._trainer.load_state_dict(self._trainer.state_dict() | state_dict["_trainer"])

    @classmethod
    def build_model(cls, cfg: CfgNode) -> Captioner:
        return build_captioner(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: Captioner) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> TrainLoader:
        datasets = load_datasets(cfg, cfg.DATASETS.TRAIN)
        return TrainLoader(
            list(datasets.values()),
            CaptionMapper(cfg, is_train=True),
            batch_size=cfg.SOLVER.IMS_PER_BATCH,
            seed=max(cfg.SEED, 0),
            workers=cfg.DATALOADER.NUM_WORKERS,
            group_by_shape=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
            stores=open_training_stores(cfg, datasets),
        )

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> EvaluationLoader:
        records = load_datasets(cfg, [dataset_name])[dataset_name]
        with_objects = cfg.MODEL.OBJECTS.IN_ENCODER
        return EvaluationLoader(
            records,
            CaptionMapper(cfg, is_train=False),
            batch_size=default_batch_size(cfg.MODEL.DEVICE),
            workers=cfg.DATALOADER.NUM_WORKERS,
            store=StorePlan(cfg, dataset_name, records).open() if with_objects else None,
        )

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = results_folder(cfg, dataset_name)
        dense = partial(
            DenseCaptionEvaluator,
            protocol=cfg.TEST.PROTOCOL,
            image_root=cfg.DATASETS.IMAGE_ROOT,
            vocabulary_from=cfg.TEST.VOCABULARY_FROM,
        )
        kind = ImageCaptionEvaluator if captions_whole_images(cfg) else dense
        return DatasetEvaluators([SampleWriter(folder), kind(dataset_name, folder)])


def _seed_of_run(folder: Path) -> int:
    """Return the seed that the run in `folder` drew, so that it resumes alike, or a new one."""
    drawn = int(comm.shared_random_seed())
    with suppress(LookupError, OSError, TypeError, ValueError, yaml.YAMLError):
        return max(int(yaml.safe_load((folder / "config.yaml").read_bytes())["SEED"]), 0)
    return drawn
