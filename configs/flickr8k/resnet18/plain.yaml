# ETDC on a ResNet-18 that learns, with its maps at strides 8 and 32. It wants a GPU.
_BASE_: ../etdc.yaml
MODEL:
  TRUNK:
    FROZEN: False
    CACHE: False
  TIMM:
    NAME: resnet18
    WEIGHTS: timm/resnet18.a1_in1k
    OUT_INDICES: [2, 4]
  FUSION:
    WIDTH: 256
INPUT:
  MIN_SIZE_TRAIN: [320]
  MAX_SIZE_TRAIN: 320
  MIN_SIZE_TEST: 320
  MAX_SIZE_TEST: 320
  RANDOM_FLIP: horizontal
SOLVER:
  TRUNK_LR_FACTOR: 0.3
OUTPUT_DIR: output/flickr8k/resnet18/plain
