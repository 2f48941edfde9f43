# The second stage: go on from acn.yaml's best weights, with CIDEr-D as the reward.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: acn.yaml
MODEL:
  WEIGHTS: output/coco/acn/model_best.pth
  LSTM:
    SELF_CRITICAL: True
SOLVER:
  BASE_LR: 0.00005
  MAX_ITER: 141640  # 40 epochs
OUTPUT_DIR: output/coco/acn_self_critical
