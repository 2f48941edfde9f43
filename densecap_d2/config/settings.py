"""Tells which config values give a model's weights their meaning, and records them in a tensor.

Every key under MODEL counts unless it is listed here as free, so a new key cannot be forgotten.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from detectron2.config import CfgNode
from torch import Tensor

from ..errors import LaterFormatError
from ..storage.versions import CHECKPOINT_FORMAT, require_known_format
from ..storage.weights_file import RECORD_KEY, Weights, tensor_to_text, text_to_tensor
from .defaults import default_config, first_default_config, leaves

Settings = Mapping[str, Any]

_RECORD_BYTES = 8192
# The same weights are right under any value of these keys, and of the keys under them.
_FREE = re.compile(
    r"""MODEL\.(
    # They say where things are.
    DEVICE | WEIGHTS | TIMM\.WEIGHTS | PHRASE_MEMORY\.(FILE | TEXT_TOWER)
    | OBJECTS\.(DETECT\w+ | CLASS_NAMES | CLASSIFIER_WEIGHTS | MIN_SCORE | MAX_PER_IMAGE)
    # They name a class, which may be a subclass. Any other class lacks the tensors.
    | (ROI_HEADS | CAPTION_HEAD | PROPOSAL_GENERATOR)\.NAME | RPN\.HEAD_NAME
    # They steer training alone.
    | DVFH | TRUNK\.(FROZEN | CACHE) | BACKBONE\.FREEZE_AT | VOCABULARY\.MIN_COUNT
    | \w+\.(\w*DROPOUT | \w*LOSS_(WEIGHT | TYPE) | SMOOTH_L1_BETA | BOUNDARY_THRESH)
    | \w+\.(IOU_THRESHOLDS | IOU_LABELS | \w+_PER_IMAGE | POSITIVE_FRACTION | \w+_TRAIN)
    | ROI_HEADS\.(PROPOSAL_APPEND_GT | NUM_CLASSES) | ETDC\.(CAPTION_IOU | LABEL_SMOOTHING)
    | LSTM\.(SELF_CRITICAL | REWARDED_BEAMS) | TCM\.(HIDE_OVERLAPPING | ZERO_INIT)
    | SECOND_STAGE\.(SCORE_IOUS | REFINED_IOU)
    # They choose among the outputs.
    | \w+\.\w+_TEST | RPN\.NMS_THRESH | PROPOSAL_GENERATOR\.MIN_SIZE | SECOND_STAGE\.\w*PASSES
    | TCM\.MAX_NEIGHBOURS | VOCABULARY\.MAX_WORDS
    # They belong to detectron2's other models.
    | LOAD_PROPOSALS | MASK_ON | KEYPOINT_ON | RETINANET | PANOPTIC_FPN | SEM_SEG_HEAD
    | ROI_(MASK | KEYPOINT | BOX_CASCADE)_HEAD | ROI_BOX_HEAD\.(?!BBOX_REG_WEIGHTS)\w+
    )(\..+)?""",
    re.VERBOSE,
)
_SAME_NORM = ("BN", "SyncBN", "nnSyncBN", "naiveSyncBN")  # These have FrozenBN's tensors.


def weight_settings(cfg: CfgNode) -> dict[str, Any]:
    """Return the values that a checkpoint must share with `cfg`, as they come back from JSON."""
    pairs = [*leaves(cfg, "INPUT.FORMAT"), *leaves(cfg, "MODEL")]
    ours = dict(leaves(default_config(), "MODEL")).keys() | {"INPUT.FORMAT"}
    settings = {
        key: "FrozenBN" if key.endswith(".NORM") and value in _SAME_NORM else value
        for key, value in pairs
        if key in ours and not _FREE.fullmatch(key)
    }
    return dict(json.loads(json.dumps(settings)))


def encode_record(settings: Settings) -> Tensor:
    """Return the tensor that holds a checkpoint's format version and its settings."""
    record = {"format": CHECKPOINT_FORMAT, "settings": dict(settings)}
    if settings.keys() >= weight_settings(default_config()).keys():
        record["others_are_default"] = True  # The others are the keys of later releases.
    return text_to_tensor(json.dumps(record), _RECORD_BYTES)


def decode_record(encoded: Tensor) -> dict[str, Any]:
    """Return the settings that a checkpoint's record is certain of."""
    record = json.loads(tensor_to_text(encoded))
    require_known_format("The checkpoint", record["format"], CHECKPOINT_FORMAT)
    if unknown := sorted(record["settings"].keys() - dict(leaves(default_config())).keys()):
        raise LaterFormatError(
            f"The checkpoint depends on {', '.join(unknown)}, which this densecap_d2 does not "
            "have. Upgrade densecap_d2."
        )
    defaults = weight_settings(first_default_config()) if record.get("others_are_default") else {}
    return defaults | dict(record["settings"])


def complete_record(tensors: Weights, settings: Settings) -> Weights:
    """Fill in what an export of the first release did not record, from its own `settings`."""
    if RECORD_KEY not in tensors:
        return tensors
    return tensors | {RECORD_KEY: encode_record({**settings, **decode_record(tensors[RECORD_KEY])})}
