"""Defines the options that this package adds to detectron2's. docs/config.md lists them."""

from collections.abc import Iterator
from functools import cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode, get_cfg


def add_densecap_config(cfg: CfgNode) -> None:
    """Add this package's options to `cfg`. It changes none of detectron2's."""
    model = cfg.MODEL

    # The network under `build_fused_backbone` or `build_acn_backbone`: any registered backbone.
    model.TRUNK = CfgNode()
    model.TRUNK.NAME = "build_resnet_backbone"
    model.TRUNK.FROZEN = False
    # Keep a frozen trunk's features on disk while training. Each distinct input takes an entry.
    model.TRUNK.CACHE = False

    model.TIMM = CfgNode()
    model.TIMM.NAME = "resnet50.a1_in1k"
    model.TIMM.OUT_INDICES = [3, 4]
    # "timm" for the model's own; a Hugging Face repository, folder or safetensors file; or "".
    model.TIMM.WEIGHTS = "timm"

    # Channels of the stem and of res2 to res5 in `build_small_resnet_backbone`.
    model.SMALL_RESNET_WIDTHS = [16, 32, 64, 96, 128]

    model.FUSION = CfgNode()
    model.FUSION.WIDTH = 256
    model.FUSION.NUM_CONVS = 1

    model.ACN = CfgNode()
    model.ACN.DEFORMABLE = CfgNode({"ENABLED": True, "WIDTH": 512, "SHORTCUTS": True})
    model.ACN.CONTEXT = CfgNode({"ENABLED": True, "WIDTH": 256, "DILATIONS": [2, 4, 6]})
    model.ACN.CRISS_CROSS = CfgNode({"ENABLED": True, "WIDTH": 512, "PASSES": 2})
    model.ACN.FUSION = CfgNode({"ENABLED": True, "WIDTH": 512, "SHORTCUT": True})
    model.ACN.FUSION.COARSE_SHORTCUT = True

    model.VOCABULARY = CfgNode()
    # The model is built before its checkpoint is read, so it sets aside this many rows.
    model.VOCABULARY.CAPACITY = 12000
    model.VOCABULARY.MIN_COUNT = 5
    # A caption has at most so many words, and training leaves out longer phrases.
    model.VOCABULARY.MAX_WORDS = 15

    # The entry of CAPTION_HEAD_REGISTRY that `ETDCROIHeads` builds.
    model.CAPTION_HEAD = CfgNode({"NAME": "ETDCCaptionHead"})

    model.ETDC = CfgNode()
    model.ETDC.WIDTH = 512
    model.ETDC.FEEDFORWARD_WIDTH = 2048
    model.ETDC.HEADS = 8
    model.ETDC.LAYERS = 2
    model.ETDC.DROPOUT = 0.1
    # Tell the encoder's tokens apart by sine positions, as the paper does, not by learned types.
    model.ETDC.SINE_POSITIONS = False
    # Add the box's place and size to its pooled feature.
    model.ETDC.BOX_GEOMETRY = True
    model.ETDC.POOLER_RESOLUTION = 7
    model.ETDC.CAPTIONS_PER_IMAGE = 32
    # A true region is captioned from itself or from a proposal that overlaps it this much.
    model.ETDC.CAPTION_IOU = 0.5
    model.ETDC.LABEL_SMOOTHING = 0.0

    model.TCM = CfgNode()
    model.TCM.ENABLED = True
    # A region reads itself and its nearest others, as many as it had in training. 0: all.
    model.TCM.MAX_NEIGHBOURS = 31
    # In training, the chance that a region cannot read a given neighbour.
    model.TCM.NEIGHBOUR_DROPOUT = 0.0
    # In training, regions cannot read each other if NMS would not keep both.
    model.TCM.HIDE_OVERLAPPING = True
    # Start training with an output of 0, and not with noise.
    model.TCM.ZERO_INIT = True

    # For a SigLIP trunk: the encoder also reads each region's vector and its nearest phrases.
    model.PHRASE_MEMORY = CfgNode()
    model.PHRASE_MEMORY.ENABLED = False
    model.PHRASE_MEMORY.FILE = ""  # The phrase bank of `densecap label` fills an empty memory.
    model.PHRASE_MEMORY.CAPACITY = 20000
    model.PHRASE_MEMORY.WIDTH = 384
    model.PHRASE_MEMORY.MAX_WORDS = 9
    model.PHRASE_MEMORY.NEIGHBOURS = 48
    model.PHRASE_MEMORY.RANK_SCALE = 14.0  # A neighbour's weight falls by 1 / e over so many ranks.
    model.PHRASE_MEMORY.OPENING_WORDS = 3  # These nearly always hold the phrase's subject.
    # A step also trains on so many stored phrases for each image, with no picture of them.
    model.PHRASE_MEMORY.PHRASES_PER_IMAGE = 8
    model.PHRASE_MEMORY.TEXT_TOWER = "google/siglip-base-patch16-224"

    # With a phrase memory: write each region's name first, and then its caption.
    model.NAMES = False

    # Detected objects, for the encoder and for DVFH.
    model.OBJECTS = CfgNode()
    model.OBJECTS.IN_ENCODER = False
    # A detectron2 config (a file, or a name in its model zoo), or a Hugging Face model or folder.
    model.OBJECTS.DETECTOR = ""
    model.OBJECTS.DETECTOR_WEIGHTS = ""
    model.OBJECTS.DETECTOR_SIZE = 0  # the long side of its input; 0: as it was trained
    # A COCO results file that fills the store in place of the detector. "{datasets}" stands for
    # DETECTRON2_DATASETS, and "{images}" for the data set's image folder.
    model.OBJECTS.DETECTIONS = ""
    model.OBJECTS.CLASS_NAMES = []
    model.OBJECTS.MIN_SCORE = 0.5
    model.OBJECTS.MAX_PER_IMAGE = 10
    # A frozen timm model for the features of the image and of each crop. "": pool our own map.
    model.OBJECTS.CLASSIFIER = ""
    model.OBJECTS.CLASSIFIER_WEIGHTS = "timm"
    model.OBJECTS.CLASSIFIER_WIDTH = 2048

    model.DVFH = CfgNode()
    model.DVFH.ENABLED = False
    model.DVFH.STATIC = False  # SVFH: judge by the training set's counts
    model.DVFH.RULE = "quantile"  # or "literal"
    model.DVFH.QUANTILE = 0.25
    model.DVFH.MIN_CONFIDENCE = 0.7
    model.DVFH.MAX_SHARE = 0.25
    model.DVFH.WARMUP_ITERS = 100
    # Caption an object with a true phrase that names it, where there is one, not its bare name.
    model.DVFH.PREFER_PHRASES = True
    # Give the region the classifier's feature of the object, as the paper does, not a pooled one.
    model.DVFH.SWAP_FEATURES = False

    # Scores and refines the RPN's boxes. It samples by MODEL.ROI_HEADS.
    model.SECOND_STAGE = CfgNode()
    model.SECOND_STAGE.ENABLED = True
    model.SECOND_STAGE.PASSES = 2  # at inference
    model.SECOND_STAGE.TRAIN_PASSES = 1  # each after the first learns on the boxes of the last
    model.SECOND_STAGE.WIDTH = 512
    model.SECOND_STAGE.POOLER_RESOLUTION = 5
    # To move an edge outwards, the stage must see beyond it: by this share of the box on each side.
    model.SECOND_STAGE.MARGIN = 0.2
    # The score is trained from 0 to 1 over these IoUs. They lie above the mAP's thresholds because
    # a loose box that survives NMS is nearly always a second box on a region that is already taken.
    model.SECOND_STAGE.SCORE_IOUS = [0.4, 0.85]
    model.SECOND_STAGE.REFINED_IOU = 0.5  # the foreground of a later pass, as in Cascade R-CNN
    model.SECOND_STAGE.BOX_LOSS_WEIGHT = 2.0

    # The decoder of `ImageCaptioner`.
    model.LSTM = CfgNode()
    model.LSTM.WIDTH = 512
    model.LSTM.ATTENTION_WIDTH = 512
    model.LSTM.DROPOUT = 0.5
    model.LSTM.GRID = 32  # it attends over this many cells down and across
    model.LSTM.IMAGE_SIZE = 0  # resize every image to a square of this side; 0: do not
    model.LSTM.CAPTIONS_PER_IMAGE = 5
    model.LSTM.SELF_CRITICAL = False
    model.LSTM.REWARDED_BEAMS = 0  # 0: reward a sample of each stage

    # The images of annotation files named in DATASETS.TRAIN and TEST. "": beside the file.
    cfg.DATASETS.IMAGE_ROOT = ""

    cfg.SOLVER.OPTIMIZER = "SGD"  # or "Adam" or "AdamW"
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0
    cfg.SOLVER.TRUNK_LR_FACTOR = 1.0  # on top of the backbone's
    # After this many evaluations in a row without a new best score. 0: never.
    cfg.SOLVER.PLATEAU = CfgNode({"DECAY_AFTER": 0, "FACTOR": 0.8, "STOP_AFTER": 0})
    # Clip the norm of all gradients together. 0: do not.
    cfg.SOLVER.MAX_GRADIENT_NORM = 0.0
    cfg.SOLVER.CHECKPOINTS_KEPT = 2
    cfg.SOLVER.CPU_BFLOAT16 = False  # mixed precision, on a CPU that has the instructions

    # The validation loss is the mean over so many images of the first test set. 0: none.
    cfg.TEST.LOSS_IMAGES = 100
    cfg.TEST.PROTOCOL = "standard"  # of the dense-captioning mAP; or "lua" or "published"
    cfg.TEST.VOCABULARY_FROM = []  # "published" counts words in these data sets
    cfg.TEST.BEAM_SIZE = 1
    # In the second round of NMS, a kept box scales others' scores by exp(-IoU^2 / this). 0: not.
    cfg.TEST.SOFT_NMS_SIGMA = 0.0
    # A region's caption has no word twice, other than English articles and prepositions.
    cfg.TEST.DISTINCT_WORDS = False
    # With a phrase memory, words that a region's vector shows are preferred by this weight. 0: not.
    cfg.TEST.EVIDENCE_WEIGHT = 0.0
    # A region repeats a better one with the same English subject if this share of the smaller lies
    # in the larger. Its score is then cut to a tenth. 0: no region is marked down.
    cfg.TEST.REPEAT_OVERLAP = 0.0
    cfg.TEST.REPEAT_SHARE = 0.1  # A repeat is kept, since it may be one of a crowd of things.
    # Any other region keeps this share for each better one with its name, or else its caption.
    cfg.TEST.REPEAT_FACTOR = 0.5
    # A region that is named as a wall or the sky keeps this share.
    cfg.TEST.BACKGROUND_FACTOR = 1.0
    # A box with less area than a square of this side, in the model's input, loses score in step.
    cfg.TEST.SMALL_BOX_SIDE = 0.0
    # How sure a model with names must be of what it writes.
    cfg.TEST.CAUTION = CfgNode()
    # A colour, or a word such as "woman", needs this share of the probability of its kind.
    cfg.TEST.CAUTION.MIN_SHARE = 0.55
    cfg.TEST.CAUTION.COLOUR_BOOST = 4.0  # Before the name, such a colour counts so many times.
    cfg.TEST.CAUTION.MIN_QUALITY = 0.35  # Any other word before the name needs this probability.
    # After the name, a caption goes on while its details' probabilities have this product.
    cfg.TEST.CAUTION.MIN_DETAILS = 0.1
    cfg.TEST.CAUTION.BREVITY = 0.3  # That product includes the chance of going on, to this power.
    cfg.TEST.CAUTION.MIN_ENDING = 0.1  # It is then cut back to where an end was this likely.
    cfg.TEST.CAUTION.NAME_EVIDENCE = 0.0  # This share of the evidence helps to choose the name.
    # Words such as "patch" or "edge" are not taken for names, unless they are listed here.
    cfg.TEST.EXTRA_NAMES = []
    cfg.TEST.KEYWORD_SCORE = 0.3  # The name of a region with this score is a keyword.
    # A given small box in a large image is captioned from a window, which has this share of the
    # box's long side all round. 0: every box is captioned from the whole image.
    cfg.TEST.WINDOW_MARGIN = 0.0
    # With a phrase memory, the logit of a search's score weighs the query's similarity, the
    # region's baseline, the log of its box's score, and 1.
    cfg.TEST.SEARCH_WEIGHTS = [70.0, -49.0, 2.1, -1.0]
    cfg.TEST.ATTENTION_MAPS = False  # `ImageCaptioner` also returns "attention"
    # score = box score * (geometric mean of the words' probabilities) ** this
    cfg.TEST.CAPTION_SCORE_POWER = 0.5


def default_config() -> CfgNode:
    """Return detectron2's default config with this package's options."""
    cfg = get_cfg()
    add_densecap_config(cfg)
    return cfg


def first_default_config() -> CfgNode:
    """Return the config in which each key has the default that it was first released with."""
    cfg = default_config()
    cfg.merge_from_other_cfg(_first_defaults())
    return cfg


@cache
def _first_defaults() -> CfgNode:
    return CfgNode.load_cfg(Path(__file__).with_name("first_defaults.yaml").read_text("utf-8"))


def leaves(cfg: CfgNode, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a dotted key such as "MODEL.ETDC.WIDTH" with its value, or all those under it."""
    value = reduce(getitem, key.split(".") if key else [], cfg)
    if isinstance(value, CfgNode):
        for name in value:
            yield from leaves(cfg, f"{key}.{name}" if key else name)
    else:
        yield key, value
