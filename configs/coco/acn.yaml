# ACN as published (section IV-B). docs/acn.md marks what the paper leaves open.
# Its 32 images a step make this the largest config: see "Memory" in docs/papers.md.
_BASE_: ../base_acn.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  PIXEL_STD: [1.0, 1.0, 1.0]
  TRUNK:
    NAME: build_resnet_backbone
  RESNETS:
    DEPTH: 101
    OUT_FEATURES: [res3, res5]
  ACN:  # The paper has no shortcuts.
    DEFORMABLE:
      SHORTCUTS: False
    FUSION:
      SHORTCUT: False
      COARSE_SHORTCUT: False
  LSTM:
    IMAGE_SIZE: 256
DATASETS:
  TRAIN: [coco_karpathy_train]
  TEST: [coco_karpathy_val]
INPUT:
  FORMAT: BGR
  MIN_SIZE_TRAIN: [256]
  MIN_SIZE_TEST: 256
SOLVER:
  OPTIMIZER: Adam
  IMS_PER_BATCH: 32
  BASE_LR: 0.0003
  BACKBONE_LR_FACTOR: 0.3333333333333333  # 0.0001
  WEIGHT_DECAY: 0.0
  MAX_GRADIENT_NORM: 5.0
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  STEPS: []
  WARMUP_ITERS: 0
  MAX_ITER: 424920  # 120 epochs, unless it stops before
  CHECKPOINT_PERIOD: 3541
  PLATEAU:
    DECAY_AFTER: 6
    STOP_AFTER: 15
  AMP:
    ENABLED: False
TEST:
  EVAL_PERIOD: 3541  # one epoch: 113,287 images
OUTPUT_DIR: output/coco/acn
