# The model that ships in the package. Its card is densecap_d2/starter/README.md.
_BASE_: etdc.yaml
MODEL:
  FUSION:
    WIDTH: 192
  ROI_HEADS:
    NMS_THRESH_TEST: 0.65
  SECOND_STAGE:
    TRAIN_PASSES: 2
  ETDC:
    DROPOUT: 0.1
  TCM:
    NEIGHBOUR_DROPOUT: 0.3
    HIDE_OVERLAPPING: False
    ZERO_INIT: False
  DVFH:
    ENABLED: True
  VOCABULARY:
    CAPACITY: 4096  # room for the words of a fine-tuning set
INPUT:
  RANDOM_FLIP: horizontal
SOLVER:
  CPU_BFLOAT16: True
  WEIGHT_DECAY: 0.2
  MAX_ITER: 13000
TEST:
  SOFT_NMS_SIGMA: 0.35
OUTPUT_DIR: output/flickr8k/starter
