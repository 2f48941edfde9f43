# Table III: TCM, and counts fixed from the training set.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: ../etdc_r101_vg_coco.yaml
MODEL:
  DVFH:
    STATIC: True
OUTPUT_DIR: output/visual_genome/ablation/svfh_tcm
