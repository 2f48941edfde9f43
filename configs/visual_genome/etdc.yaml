# What we recommend for one current GPU: the whole ResNet-50, width 512, no object detector, and
# twelve passes over the training set.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: ../base_etdc.yaml
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-50.pkl
  PIXEL_MEAN: [103.53, 116.28, 123.675]
  PIXEL_STD: [1.0, 1.0, 1.0]
  TRUNK:
    NAME: build_resnet_backbone
  RESNETS:
    OUT_FEATURES: [res4, res5]
  FUSION:
    WIDTH: 192
  ANCHOR_GENERATOR:
    SIZES: [[32, 64, 128, 256, 512]]
    OFFSET: 0.5
  RPN:
    IOU_THRESHOLDS: [0.3, 0.6]
    BBOX_REG_LOSS_WEIGHT: 3.0
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 6000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 256
  ETDC:
    FEEDFORWARD_WIDTH: 1024
    POOLER_RESOLUTION: 5
  VOCABULARY:
    MIN_COUNT: 15
DATASETS:
  TRAIN: [vg_v1.2_train]
  TEST: [vg_v1.2_val]
DATALOADER:
  NUM_WORKERS: 8
INPUT:
  FORMAT: BGR
  MIN_SIZE_TRAIN: [416, 480, 544]
  MAX_SIZE_TRAIN: 816
  MIN_SIZE_TEST: 480
  MAX_SIZE_TEST: 720
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0004
  TRUNK_LR_FACTOR: 0.1
  MAX_ITER: 60000
TEST:
  EVAL_PERIOD: 10000
OUTPUT_DIR: output/visual_genome/etdc
