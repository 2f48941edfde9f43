# plain.yaml on the ACN backbone: the same trunk, the same steps, and a map of the same width.
_BASE_: plain.yaml
MODEL:
  BACKBONE:
    NAME: build_acn_backbone
  ACN:
    DEFORMABLE:
      WIDTH: 256
    CONTEXT:
      WIDTH: 128
    CRISS_CROSS:
      WIDTH: 256
    FUSION:
      WIDTH: 256
OUTPUT_DIR: output/flickr8k/resnet18/acn
