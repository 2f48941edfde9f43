_BASE_: both.yaml
MODEL:
  DVFH:
    STATIC: True
OUTPUT_DIR: output/flickr8k/ablation/svfh_tcm
