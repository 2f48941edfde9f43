# Table III: TCM alone.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: ../etdc_r101_vg_coco.yaml
MODEL:
  DVFH:
    ENABLED: False
OUTPUT_DIR: output/visual_genome/ablation/tcm
