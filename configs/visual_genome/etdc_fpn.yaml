# etdc.yaml on detectron2's FPN: each box is pooled from the level that fits its size.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: etdc.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
  ANCHOR_GENERATOR:
    SIZES: [[32], [64], [128], [256], [512]]
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TEST: 1000  # for each level
  ROI_HEADS:
    IN_FEATURES: [p2, p3, p4, p5]
SOLVER:
  TRUNK_LR_FACTOR: 0.25  # It applies to the pyramid's new layers too.
OUTPUT_DIR: output/visual_genome/etdc_fpn
