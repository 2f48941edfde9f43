# ETDC with our additions: one narrow feature map, a second stage, and AdamW.
VERSION: 2
MODEL:
  META_ARCHITECTURE: DenseCaptioner
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_fused_backbone
  TRUNK:
    NAME: build_timm_backbone
  RPN:
    IN_FEATURES: [fused]
    NMS_THRESH: 0.7  # the first round
  ROI_HEADS:
    NAME: ETDCROIHeads
    IN_FEATURES: [fused]
    NUM_CLASSES: 1
    IOU_THRESHOLDS: [0.4]
    POSITIVE_FRACTION: 0.5
    PROPOSAL_APPEND_GT: False
    SCORE_THRESH_TEST: 0.0
    NMS_THRESH_TEST: 0.5  # the second round
INPUT:
  FORMAT: RGB
SOLVER:
  OPTIMIZER: AdamW
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_BIAS: 0.0
  MAX_GRADIENT_NORM: 1.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  AMP:
    ENABLED: True
SEED: 1
