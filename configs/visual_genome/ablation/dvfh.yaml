# Table III: DVFH alone.
_BASE_: ../etdc_r101_vg_coco.yaml
MODEL:
  TCM:
    ENABLED: False
OUTPUT_DIR: output/visual_genome/ablation/dvfh
