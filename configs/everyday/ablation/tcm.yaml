_BASE_: neither.yaml
MODEL:
  TCM:
    ENABLED: True
OUTPUT_DIR: output/general/ablation/tcm
