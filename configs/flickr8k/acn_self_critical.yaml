# Go on from acn.yaml's weights, with CIDEr-D as the reward.
_BASE_: acn.yaml
MODEL:
  WEIGHTS: output/flickr8k/acn/model_final.pth
  LSTM:
    SELF_CRITICAL: True
    REWARDED_BEAMS: 5
SOLVER:
  BACKBONE_LR_FACTOR: 0.0
  BASE_LR: 0.0002
  WEIGHT_DECAY: 0.0
  MAX_ITER: 2000
OUTPUT_DIR: output/flickr8k/acn_self_critical
