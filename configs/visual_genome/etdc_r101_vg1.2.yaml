# ETDC + TCM + DVFH as published (sections III and IV-B). docs/etdc.md marks what the paper leaves
# open. The other paper configs are deltas of this one.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: ../base_etdc.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  PIXEL_STD: [1.0, 1.0, 1.0]
  BACKBONE:
    NAME: build_resnet_backbone
  RESNETS:
    DEPTH: 101
    OUT_FEATURES: [res4]
  ANCHOR_GENERATOR:
    SIZES: [[45, 90, 180, 360]]
  RPN:
    IN_FEATURES: [res4]
    SMOOTH_L1_BETA: 1.0
    POST_NMS_TOPK_TEST: 300
  ROI_HEADS:
    IN_FEATURES: [res4]
  SECOND_STAGE:
    ENABLED: False
  ETDC:
    WIDTH: 2048
    LAYERS: 2
    SINE_POSITIONS: True
    BOX_GEOMETRY: False
    CAPTIONS_PER_IMAGE: 32
  TCM:
    MAX_NEIGHBOURS: 0
    NEIGHBOUR_DROPOUT: 0.0
    HIDE_OVERLAPPING: False  # In Eq. 7 every region reads every other.
    ZERO_INIT: False
  VOCABULARY:
    MIN_COUNT: 15
  OBJECTS:
    IN_ENCODER: True
    DETECTOR: COCO-Detection/faster_rcnn_R_101_C4_3x.yaml
    CLASSIFIER: resnet152.tv_in1k
  DVFH:
    ENABLED: True
    RULE: literal
    WARMUP_ITERS: 1000
    PREFER_PHRASES: False
    SWAP_FEATURES: True
DATASETS:
  TRAIN: [vg_v1.2_train]
  TEST: [vg_v1.2_val]
INPUT:
  FORMAT: BGR
  MIN_SIZE_TRAIN: [720]
  MAX_SIZE_TRAIN: 720
  MIN_SIZE_TEST: 720
  MAX_SIZE_TEST: 720
SOLVER:
  OPTIMIZER: SGD
  IMS_PER_BATCH: 1
  REFERENCE_WORLD_SIZE: 1  # N GPUs take N images, at N times the rate, for 1/N of the steps.
  BASE_LR: 0.001
  MOMENTUM: 0.9
  WEIGHT_DECAY: 0.0005
  WEIGHT_DECAY_BIAS: 0.0005
  MAX_GRADIENT_NORM: 10.0
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  GAMMA: 0.1
  STEPS: [1200000, 1500000, 1800000]
  MAX_ITER: 2000000
  CHECKPOINT_PERIOD: 20000
  AMP:
    ENABLED: False
TEST:
  PROTOCOL: published
  EVAL_PERIOD: 100000
  DETECTIONS_PER_IMAGE: 300
  CAPTION_SCORE_POWER: 0.0
OUTPUT_DIR: output/visual_genome/etdc_r101_vg1.2
