# Continues the general model on Visual Genome, on larger images and with its trunk learning.
# It is for a GPU, and has not been trained.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: ../everyday/general.yaml
MODEL:
  WEIGHTS: general
  TRUNK:
    FROZEN: False
    CACHE: False
  RPN:
    BATCH_SIZE_PER_IMAGE: 256
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 6000
    POST_NMS_TOPK_TEST: 1000
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 256
    NMS_THRESH_TEST: 0.5
  ETDC:
    DROPOUT: 0.1
    CAPTIONS_PER_IMAGE: 32
  TCM:
    NEIGHBOUR_DROPOUT: 0.3
  PHRASE_MEMORY:
    FILE: ""
    PHRASES_PER_IMAGE: 0  # Every word now has pictures.
  VOCABULARY:
    MIN_COUNT: 15
    MAX_WORDS: 15
DATASETS:
  TRAIN: [vg_v1.2_train]
  TEST: [vg_v1.2_val]
DATALOADER:
  NUM_WORKERS: 8
INPUT:
  MIN_SIZE_TRAIN: [384, 448, 512]
  MAX_SIZE_TRAIN: 704
  MIN_SIZE_TEST: 448
  MAX_SIZE_TEST: 640
  RANDOM_FLIP: horizontal
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.0003
  TRUNK_LR_FACTOR: 0.05
  WEIGHT_DECAY: 0.05
  WARMUP_ITERS: 1000
  MAX_ITER: 60000
  CHECKPOINT_PERIOD: 5000
TEST:
  DETECTIONS_PER_IMAGE: 100
  EVIDENCE_WEIGHT: 0.0  # A trunk that learns moves away from the phrases' vectors.
  REPEAT_OVERLAP: 0.0  # Visual Genome describes one thing many times.
  EVAL_PERIOD: 10000
OUTPUT_DIR: output/visual_genome/general
