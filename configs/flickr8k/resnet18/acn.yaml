# plain.yaml on the ACN backbone: the same trunk, the same steps, and a map of the same width.
_BASE_: plain.yaml
MODEL:
  BACKBONE:
    NAME: build_acn_backbone
  ACN:
    DEFORMABLE:
      WIDTH: 128
    CONTEXT:
      WIDTH: 128
    CRISS_CROSS:
      WIDTH: 128
    FUSION:
      WIDTH: 128
OUTPUT_DIR: output/flickr8k/resnet18/acn
