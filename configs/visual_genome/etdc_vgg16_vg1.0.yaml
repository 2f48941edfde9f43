# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: etdc_vgg16_vg1.2.yaml
DATASETS:
  TRAIN: [vg_v1.0_train]
  TEST: [vg_v1.0_val]
OUTPUT_DIR: output/visual_genome/etdc_vgg16_vg1.0
