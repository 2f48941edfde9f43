_BASE_: neither.yaml
MODEL:
  TCM:
    ENABLED: True
OUTPUT_DIR: output/flickr8k/ablation/tcm
