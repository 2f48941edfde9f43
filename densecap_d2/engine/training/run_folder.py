"""Keeps a run from writing over another run, an exported model, or anyone's own files."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ...errors import OutputError
from ...storage.files import as_file_name
from ...storage.outputs import is_own, locked, require_replaceable

_TRAINING_FILES = ("model_best.pth", "last_checkpoint", "word_histogram.png", "metrics.json")


def results_folder(cfg: CfgNode, dataset_name: str) -> Path:
    """Return the folder of a data set's predictions and pictures."""
    return Path(cfg.OUTPUT_DIR, as_file_name(dataset_name))


@contextmanager
def training_in_folder(cfg: CfgNode, *, has_checkpoint: bool) -> Iterator[None]:
    """Have `OUTPUT_DIR` to this run alone, or refuse in every process."""
    with ExitStack() as stack:
        refusal = ""
        try:
            if comm.is_main_process():
                _require_no_other_model(cfg, has_checkpoint=has_checkpoint)
                stack.enter_context(locked(Path(cfg.OUTPUT_DIR)))
        except OutputError as error:
            refusal = str(error)
        if refusal := comm.all_gather(refusal)[0]:
            raise OutputError(refusal)
        yield


def require_room_for_results(cfg: CfgNode) -> None:
    """Refuse if an evaluation would replace files that no evaluation wrote."""
    for folder in (results_folder(cfg, name) for name in cfg.DATASETS.TEST):
        results = [folder / "predictions.json", *folder.glob("sample_[1-8].png")]
        require_replaceable(results, "train", inputs=cfg.DATASETS.TEST)


def _require_no_other_model(cfg: CfgNode, *, has_checkpoint: bool) -> None:
    folder = Path(cfg.OUTPUT_DIR)
    if (folder / "model.safetensors").exists():
        raise OutputError(
            f"{folder} holds an exported model, whose config.yaml training would replace. "
            "Choose another OUTPUT_DIR."
        )
    # With checkpoints, or with a config that training wrote, the folder's files are the run's.
    if not (has_checkpoint or is_own(folder / "config.yaml", "train")):
        require_replaceable([folder / name for name in ("config.yaml", *_TRAINING_FILES)], "train")
        require_room_for_results(cfg)
