# The paper's ETDC(VGG16), on conv5_3.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: etdc_r101_vg1.2.yaml
MODEL:
  WEIGHTS: ""
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    NAME: build_timm_backbone
  TIMM:
    NAME: vgg16.tv_in1k
    OUT_INDICES: [4]
  RPN:
    IN_FEATURES: [stage4]
  ROI_HEADS:
    IN_FEATURES: [stage4]
INPUT:
  FORMAT: RGB
OUTPUT_DIR: output/visual_genome/etdc_vgg16_vg1.2
