# etdc.yaml on the ACN backbone: the same trunk, the same steps, and a map of the same width.
_BASE_: etdc.yaml
MODEL:
  BACKBONE:
    NAME: build_acn_backbone
  ACN:
    DEFORMABLE:
      WIDTH: 64
    CONTEXT:
      WIDTH: 32
    CRISS_CROSS:
      WIDTH: 64
    FUSION:
      COARSE_SHORTCUT: False  # A ViT's finest maps include its last.
      WIDTH: 128
OUTPUT_DIR: output/flickr8k/etdc_acn
