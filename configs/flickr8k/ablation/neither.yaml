# The first row of the paper's Table III: object context, with neither TCM nor DVFH.
_BASE_: ../etdc.yaml
MODEL:
  OBJECTS:
    IN_ENCODER: True
  TCM:
    ENABLED: False
OUTPUT_DIR: output/flickr8k/ablation/neither
