_BASE_: neither.yaml
MODEL:
  DVFH:
    ENABLED: True
OUTPUT_DIR: output/general/ablation/dvfh
