# The general model, on the labels of `densecap label`. Its card is densecap_d2/general/README.md.
_BASE_: ../base_etdc.yaml
MODEL:
  PIXEL_MEAN: [127.5, 127.5, 127.5]
  PIXEL_STD: [127.5, 127.5, 127.5]
  TRUNK:
    FROZEN: True
    CACHE: True
  TIMM:
    NAME: vit_base_patch16_siglip_224
    WEIGHTS: google/siglip-base-patch16-224
    OUT_INDICES: [5, 8, 11]
  FUSION:
    WIDTH: 160
    NUM_CONVS: 2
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
    BATCH_SIZE_PER_IMAGE: 40
    NMS_THRESH_TEST: 0.55
  SECOND_STAGE:
    WIDTH: 256
    TRAIN_PASSES: 2
  ETDC:
    WIDTH: 256
    FEEDFORWARD_WIDTH: 512
    HEADS: 4
    DROPOUT: 0.0
    POOLER_RESOLUTION: 3
    CAPTIONS_PER_IMAGE: 10
  TCM:
    NEIGHBOUR_DROPOUT: 0.5
    HIDE_OVERLAPPING: True
  PHRASE_MEMORY:
    ENABLED: True
    FILE: output/general/labels/phrases.safetensors
    CAPACITY: 24000
    MAX_WORDS: 12
    PHRASES_PER_IMAGE: 16
  NAMES: True
  VOCABULARY:
    CAPACITY: 12000  # This leaves room for the words of Visual Genome, or of your own labels.
    MIN_COUNT: 1
    MAX_WORDS: 12
DATASETS:
  TRAIN: ["output/general/labels/regions.json:train"]
  TEST: ["output/general/labels/regions.json:dev"]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [288]
  MAX_SIZE_TRAIN: 288
  MIN_SIZE_TEST: 288
  MAX_SIZE_TEST: 288
  RANDOM_FLIP: none  # It would double the trunk's work.
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.0007
  WEIGHT_DECAY: 0.1
  WARMUP_ITERS: 100
  MAX_ITER: 4500
  CHECKPOINT_PERIOD: 500
TEST:
  DETECTIONS_PER_IMAGE: 24
  DISTINCT_WORDS: True
  CAPTION_SCORE_POWER: 2.0
  KEYWORD_SCORE: 0.2
  EVIDENCE_WEIGHT: 160.0
  CAUTION:
    MIN_SHARE: 0.8
    MIN_DETAILS: 0.22
    NAME_EVIDENCE: 0.4
  REPEAT_OVERLAP: 0.7
  REPEAT_SHARE: 0.3
  REPEAT_FACTOR: 0.85
  BACKGROUND_FACTOR: 0.4
  SMALL_BOX_SIDE: 54.0
  WINDOW_MARGIN: 0.6
OUTPUT_DIR: output/general/run
