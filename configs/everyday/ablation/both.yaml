_BASE_: tcm.yaml
MODEL:
  DVFH:
    ENABLED: True
OUTPUT_DIR: output/general/ablation/both
