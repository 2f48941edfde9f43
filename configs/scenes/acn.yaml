# The whole-image captioner on generated scenes, from random weights.
_BASE_: ../base_acn.yaml
MODEL:
  TRUNK:
    NAME: build_small_resnet_backbone
  RESNETS:
    NORM: BN
    OUT_FEATURES: [res3, res5]
  ACN:
    DEFORMABLE:
      WIDTH: 32
    CONTEXT:
      WIDTH: 32
    CRISS_CROSS:
      WIDTH: 48
    FUSION:
      SHORTCUT: False  # A trunk that starts from random weights has no features to pass on.
      COARSE_SHORTCUT: False
      WIDTH: 48
  LSTM:
    WIDTH: 128
    ATTENTION_WIDTH: 48
    GRID: 8
    CAPTIONS_PER_IMAGE: 3
    DROPOUT: 0.0
  VOCABULARY:
    CAPACITY: 64
    MIN_COUNT: 1
    MAX_WORDS: 13
DATASETS:
  TRAIN: [scenes_captions_train]
  TEST: [scenes_captions_val]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [128]
  MAX_SIZE_TRAIN: 192
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 192
  RANDOM_FLIP: none
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.003
  WARMUP_ITERS: 50
  MAX_ITER: 1500
  CHECKPOINT_PERIOD: 500
OUTPUT_DIR: output/scenes/acn
