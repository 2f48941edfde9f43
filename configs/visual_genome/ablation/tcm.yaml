# Table III: TCM alone.
_BASE_: ../etdc_r101_vg_coco.yaml
MODEL:
  DVFH:
    ENABLED: False
OUTPUT_DIR: output/visual_genome/ablation/tcm
