# The first row of the paper's Table III, on the longer captions that the general model learns from.
_BASE_: ../../flickr8k/ablation/neither.yaml
MODEL:
  # The general model's trunk and image size, so that its cached features serve here too.
  PIXEL_MEAN: [127.5, 127.5, 127.5]
  PIXEL_STD: [127.5, 127.5, 127.5]
  TIMM:
    NAME: vit_base_patch16_siglip_224
    WEIGHTS: google/siglip-base-patch16-224
  ETDC:
    CAPTIONS_PER_IMAGE: 10
  VOCABULARY:
    MAX_WORDS: 12
  OBJECTS:
    DETECTIONS: ""
DATASETS:
  TRAIN: ["output/general/labels/regions.json:train"]
  TEST: ["output/general/labels/regions.json:dev"]
INPUT:
  MIN_SIZE_TRAIN: [288]
  MAX_SIZE_TRAIN: 288
  MIN_SIZE_TEST: 288
  MAX_SIZE_TEST: 288
SOLVER:
  BASE_LR: 0.001
  WARMUP_ITERS: 50
  MAX_ITER: 800
TEST:
  DETECTIONS_PER_IMAGE: 20
OUTPUT_DIR: output/general/ablation/neither
