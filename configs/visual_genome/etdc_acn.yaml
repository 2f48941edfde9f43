# etdc.yaml on the ACN backbone at the paper's widths. Its map has stride 8.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: etdc.yaml
MODEL:
  BACKBONE:
    NAME: build_acn_backbone
  RESNETS:
    OUT_FEATURES: [res3, res5]
  RPN:
    PRE_NMS_TOPK_TRAIN: 6000
    PRE_NMS_TOPK_TEST: 12000
OUTPUT_DIR: output/visual_genome/etdc_acn
