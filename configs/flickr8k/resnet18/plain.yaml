# ETDC on a ResNet-18 that learns, with its maps at strides 8 and 32. It is cut to fit a CPU core.
_BASE_: ../etdc.yaml
MODEL:
  TRUNK:
    FROZEN: False
    CACHE: False
  TIMM:
    NAME: resnet18
    WEIGHTS: timm/resnet18.a1_in1k
    OUT_INDICES: [2, 4]
  ANCHOR_GENERATOR:
    SIZES: [[24, 48, 96, 160]]
  TCM:  # as in the paper
    HIDE_OVERLAPPING: False
    ZERO_INIT: False
INPUT:
  MIN_SIZE_TRAIN: [192]
  MAX_SIZE_TRAIN: 192
  MIN_SIZE_TEST: 192
  MAX_SIZE_TEST: 192
  RANDOM_FLIP: horizontal
SOLVER:
  TRUNK_LR_FACTOR: 0.3
  MAX_ITER: 2400
  CPU_BFLOAT16: True
OUTPUT_DIR: output/flickr8k/resnet18/plain
