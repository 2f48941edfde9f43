# Real photographs on two CPU cores: a frozen DINOv2 sees each image once.
_BASE_: ../base_etdc.yaml
MODEL:
  TRUNK:
    FROZEN: True
    CACHE: True
  TIMM:
    NAME: vit_small_patch14_dinov2
    WEIGHTS: facebook/dinov2-small
    OUT_INDICES: [5, 8, 11]
  FUSION:
    WIDTH: 128
  ANCHOR_GENERATOR:
    SIZES: [[32, 64, 128, 224]]
    OFFSET: 0.5
  RPN:
    IOU_THRESHOLDS: [0.3, 0.6]
    BATCH_SIZE_PER_IMAGE: 128
    BBOX_REG_LOSS_WEIGHT: 3.0
    PRE_NMS_TOPK_TRAIN: 400
    POST_NMS_TOPK_TRAIN: 100
    PRE_NMS_TOPK_TEST: 1000
    POST_NMS_TOPK_TEST: 150
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 48
    NMS_THRESH_TEST: 0.4
  SECOND_STAGE:
    WIDTH: 256
  ETDC:
    WIDTH: 192
    FEEDFORWARD_WIDTH: 384
    HEADS: 4
    DROPOUT: 0.0
    POOLER_RESOLUTION: 3
  VOCABULARY:
    CAPACITY: 2048
    MAX_WORDS: 7
  # Unused until a variant turns on OBJECTS.IN_ENCODER or DVFH.
  OBJECTS:
    DETECTIONS: "{datasets}/flickr8k/detections.json"
    DETECTOR: facebook/detr-resnet-50
    DETECTOR_SIZE: 480
    MAX_PER_IMAGE: 6
DATASETS:
  TRAIN: [flickr8k_regions_train]
  TEST: [flickr8k_regions_val]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [280]
  MAX_SIZE_TRAIN: 280
  MIN_SIZE_TEST: 280
  MAX_SIZE_TEST: 280
  RANDOM_FLIP: none  # it would double the cache
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.0007
  WARMUP_ITERS: 100
  MAX_ITER: 4000
  CHECKPOINT_PERIOD: 500
TEST:
  DETECTIONS_PER_IMAGE: 32
OUTPUT_DIR: output/flickr8k/etdc
