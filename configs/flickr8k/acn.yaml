# ACN narrowed to fit two CPU cores. It shares its trunk and its cached features with etdc.yaml.
_BASE_: ../base_acn.yaml
MODEL:
  TRUNK:
    FROZEN: True
    CACHE: True
  TIMM:
    NAME: vit_small_patch14_dinov2
    WEIGHTS: facebook/dinov2-small
    OUT_INDICES: [5, 8, 11]
  ACN:
    DEFORMABLE:
      WIDTH: 48
    CONTEXT:
      WIDTH: 32
    CRISS_CROSS:
      WIDTH: 64
    FUSION:
      COARSE_SHORTCUT: False  # A ViT's finest maps include its last.
      WIDTH: 192
  LSTM:
    WIDTH: 192
    ATTENTION_WIDTH: 64
    GRID: 6
    DROPOUT: 0.3
  VOCABULARY:
    CAPACITY: 2560
    MAX_WORDS: 18
DATASETS:
  TRAIN: [flickr8k_captions_train]
  TEST: [flickr8k_captions_val]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [280]
  MAX_SIZE_TRAIN: 280
  MIN_SIZE_TEST: 280
  MAX_SIZE_TEST: 280
  RANDOM_FLIP: none  # it would double the cache
SOLVER:
  CPU_BFLOAT16: True
  IMS_PER_BATCH: 12
  BASE_LR: 0.002
  WARMUP_ITERS: 100
  MAX_ITER: 4500
  CHECKPOINT_PERIOD: 500
OUTPUT_DIR: output/flickr8k/acn
