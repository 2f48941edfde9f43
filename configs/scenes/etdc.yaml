# `make demo`: ETDC on the ACN backbone learns generated scenes from random weights, in minutes.
_BASE_: ../base_etdc.yaml
MODEL:
  BACKBONE:
    NAME: build_acn_backbone
  TRUNK:
    NAME: build_small_resnet_backbone
  RESNETS:
    NORM: BN
    OUT_FEATURES: [res3, res4]
  ACN:
    DEFORMABLE:
      WIDTH: 32
    CONTEXT:
      WIDTH: 24
    CRISS_CROSS:
      WIDTH: 32
    FUSION:
      SHORTCUT: False  # A trunk that starts from random weights has no features to pass on.
      COARSE_SHORTCUT: False
      WIDTH: 48
  ANCHOR_GENERATOR:
    SIZES: [[20, 36, 64]]
    OFFSET: 0.5
  RPN:
    IOU_THRESHOLDS: [0.3, 0.6]
    BATCH_SIZE_PER_IMAGE: 128
    PRE_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TRAIN: 64
    PRE_NMS_TOPK_TEST: 500
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 32
  SECOND_STAGE:
    WIDTH: 128
  ETDC:
    WIDTH: 96
    FEEDFORWARD_WIDTH: 192
    HEADS: 4
    DROPOUT: 0.0
    POOLER_RESOLUTION: 5
  TCM:  # as in the paper
    HIDE_OVERLAPPING: False
    ZERO_INIT: False
  VOCABULARY:
    CAPACITY: 64
    MIN_COUNT: 1
    MAX_WORDS: 9
  OBJECTS:
    DETECTIONS: "{images}/objects.json"
  DVFH:
    ENABLED: True
    QUANTILE: 0.1  # of some forty words, the lowest quarter would be nearly all the nouns
DATASETS:
  TRAIN: [scenes_regions_train]
  TEST: [scenes_regions_val]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [128]
  MAX_SIZE_TRAIN: 192
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 192
  RANDOM_FLIP: none
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  WARMUP_ITERS: 50
  MAX_ITER: 2000
  CHECKPOINT_PERIOD: 500
TEST:
  DETECTIONS_PER_IMAGE: 16
OUTPUT_DIR: output/demo
