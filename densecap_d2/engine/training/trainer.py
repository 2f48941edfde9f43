"""detectron2's `DefaultTrainer` for captioners."""

import logging
from collections.abc import Iterable
from contextlib import suppress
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
from detectron2.modeling import build_model
from detectron2.utils import comm
from torch.nn.parallel import DistributedDataParallel

from ...data import CaptionMapper, EvaluationLoader, Records, TrainLoader, load_dataset
from ...data.datasets.usable import describe
from ...errors import InputError, JavaError
from ...evaluation import DenseCaptionEvaluator, ImageCaptionEvaluator
from ...metrics import find_meteor
from ...modeling import Captioner, FrozenTrunk, ImageCaptioner, captions_whole_images
from ...modeling.etdc.dvfh import Resampler
from ...modeling.stacked_lstm import SelfCriticalLoss
from ...storage.files import as_file_name, cache_root, write_atomically
from ..checkpoints import AtomicCheckpointer
from ..devices import Bfloat16Loop, cpu_has_bfloat16
from ..distributed import share_batch_statistics
from .context import StorePlan, datasets_with_objects
from .hooks import SaveCheckpoints, SaveOnSignal, SeedEachStep
from .prepare import start_afresh
from .resampling import WatchResampling
from .samples import SampleWriter
from .solver import build_optimizer
from .validation import NoMoreGain, Validate

logger = logging.getLogger(__name__)


def fit_to_machine(cfg: CfgNode) -> CfgNode:
    """A copy of `cfg` that uses the CPU where there is no GPU, and no precision that it lacks."""
    cfg = cfg.clone()
    cfg.defrost()
    if cfg.MODEL.DEVICE.startswith("cuda") and not torch.cuda.is_available():
        logger.info("There is no GPU, so the model runs on the CPU.")
        cfg.MODEL.DEVICE = "cpu"
    if not cfg.MODEL.DEVICE.startswith("cuda"):
        cfg.SOLVER.AMP.ENABLED = False
    if cfg.MODEL.DEVICE != "cpu":
        cfg.SOLVER.CPU_BFLOAT16 = False
    elif cfg.SOLVER.CPU_BFLOAT16 and not cpu_has_bfloat16():
        logger.info("This CPU has no bfloat16 instructions, so it trains in float32.")
        cfg.SOLVER.CPU_BFLOAT16 = False
    return cfg


class CaptionTrainer(DefaultTrainer):
    """Used as `DefaultTrainer` is: construct it, call `resume_or_load`, then `train`.

    It builds the vocabulary, and writes into `OUTPUT_DIR` the `config.yaml` that goes with its
    checkpoints.
    """

    def __init__(self, cfg: CfgNode) -> None:
        # `DefaultTrainer.__init__` has no way to choose the checkpointer, nor to distribute over
        # CPUs. This takes the same steps through the same methods.
        TrainerBase.__init__(self)
        self.cfg = cfg = self.auto_scale_workers(fit_to_machine(cfg), comm.get_world_size())
        if cfg.SEED < 0:
            cfg.SEED = _seed_of_run(Path(cfg.OUTPUT_DIR))
        torch.manual_seed(cfg.SEED)
        self._captioner = model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        loop = AMPTrainer if cfg.SOLVER.AMP.ENABLED else SimpleTrainer
        loop = Bfloat16Loop if cfg.SOLVER.CPU_BFLOAT16 else loop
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
            names = [name for store in stores for name in store.names]
            start_afresh(cfg, self._captioner, datasets, names)
        if isinstance(self._captioner, ImageCaptioner) and cfg.MODEL.LSTM.SELF_CRITICAL:
            captions = (record["captions"] for records in datasets.values() for record in records)
            beams = cfg.MODEL.LSTM.REWARDED_BEAMS
            self._captioner.self_critical = SelfCriticalLoss(captions, beams)
        for trunk in self._captioner.parts(FrozenTrunk) if cfg.MODEL.TRUNK.CACHE else ():
            logger.info("Features are cached in %s", trunk.cache_in(cache_root() / "features"))
        if comm.is_main_process():
            with write_atomically(Path(cfg.OUTPUT_DIR, "config.yaml")) as stream:
                stream.write(cfg.dump().encode())
        if comm.get_world_size() > 1:
            gpus = [torch.cuda.current_device()] if self._captioner.device.type == "cuda" else None
            self.model = DistributedDataParallel(self._captioner, gpus, broadcast_buffers=False)
        if isinstance(self.data_loader, TrainLoader):
            self.data_loader.first_step = self.start_iter
        if self.start_iter >= self.max_iter or self._validate.has_stopped:
            logger.info("The run has already ended, after %d steps.", self.start_iter)
            return self._evaluate()
        with suppress(NoMoreGain):
            TrainerBase.train(self, self.start_iter, self.max_iter)
        return self._results

    def after_train(self) -> None:
        if isinstance(self.data_loader, TrainLoader) and self.data_loader.skips.by_reason:
            logger.warning(
                "Skipped in the images read: %s.", describe(self.data_loader.skips.by_reason)
            )
        super().after_train()

    def _training_sets(self) -> dict[str, Records]:
        names = dict.fromkeys(self.cfg.DATASETS.TRAIN)
        if isinstance(self.data_loader, TrainLoader):  # a subclass may build another
            return dict(zip(names, self.data_loader.datasets, strict=True))
        return _datasets(self.cfg, names)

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
        self._validate = Validate(
            self._evaluate,
            self.checkpointer,
            period=period,
            decay_after=solver.PLATEAU.DECAY_AFTER,
            decay_factor=solver.PLATEAU.FACTOR,
            stop_after=solver.PLATEAU.STOP_AFTER,
        )
        built = [
            hooks.IterationTimer(),
            hooks.LRScheduler(),
            save,
            SaveOnSignal(save.save_now),
            self._validate,
            SeedEachStep(self.cfg.SEED),
        ]
        if comm.is_main_process():
            model, picture = self._captioner, Path(self.cfg.OUTPUT_DIR, "word_histogram.png")
            built += [WatchResampling(r, model.embedding, picture) for r in model.parts(Resampler)]
            built.append(hooks.PeriodicWriter(self.build_writers(), period=20))
        return built

    def state_dict(self) -> dict[str, Any]:
        # detectron2 0.6 as released leaves the optimiser out of its checkpoints.
        return {**TrainerBase.state_dict(self), "_trainer": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(self, state_dict)
        self._trainer.load_state_dict(state_dict["_trainer"])

    @classmethod
    def build_model(cls, cfg: CfgNode) -> Captioner:
        model = build_model(cfg)
        if not isinstance(model, Captioner):
            raise InputError(
                f'MODEL.META_ARCHITECTURE is "{cfg.MODEL.META_ARCHITECTURE}", not a captioner.'
            )
        return model

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: Captioner) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> TrainLoader:
        if not cfg.DATASETS.TRAIN:
            raise InputError("DATASETS.TRAIN names no data set.")
        datasets = _datasets(cfg, cfg.DATASETS.TRAIN)
        with_objects = datasets if datasets_with_objects(cfg) else {}
        return TrainLoader(
            list(datasets.values()),
            CaptionMapper(cfg, is_train=True),
            batch_size=cfg.SOLVER.IMS_PER_BATCH,
            seed=max(cfg.SEED, 0),
            workers=cfg.DATALOADER.NUM_WORKERS,
            group_by_shape=cfg.DATALOADER.ASPECT_RATIO_GROUPING,
            stores=[StorePlan(cfg, *named).open() for named in with_objects.items()],
        )

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> EvaluationLoader:
        records = _datasets(cfg, [dataset_name])[dataset_name]
        with_objects = cfg.MODEL.OBJECTS.IN_ENCODER
        return EvaluationLoader(
            records,
            CaptionMapper(cfg, is_train=False),
            workers=cfg.DATALOADER.NUM_WORKERS,
            store=StorePlan(cfg, dataset_name, records).open() if with_objects else None,
        )

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = results_folder(cfg, dataset_name)
        kind = ImageCaptionEvaluator if captions_whole_images(cfg) else DenseCaptionEvaluator
        return DatasetEvaluators([SampleWriter(folder), kind(dataset_name, folder)])


def results_folder(cfg: CfgNode, dataset_name: str) -> Path:
    return Path(cfg.OUTPUT_DIR, as_file_name(dataset_name))


def _seed_of_run(folder: Path) -> int:
    """The one that the run in `folder` drew, so that it resumes as it began; or else a new one."""
    drawn = int(comm.shared_random_seed())
    with suppress(LookupError, OSError, TypeError, ValueError, yaml.YAMLError):
        return max(int(yaml.safe_load((folder / "config.yaml").read_bytes())["SEED"]), 0)
    return drawn


def _datasets(cfg: CfgNode, names: Iterable[str]) -> dict[str, Records]:
    boxes = not captions_whole_images(cfg)
    return {name: load_dataset(name, cfg.DATASETS.IMAGE_ROOT, boxes=boxes) for name in names}
