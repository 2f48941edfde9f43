# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: etdc_vgg16_vg1.2.yaml
DATASETS:
  TRAIN: [vg_coco_train]
  TEST: [vg_coco_val]
SOLVER:
  STEPS: [480000, 640000, 800000]
  MAX_ITER: 1000000
OUTPUT_DIR: output/visual_genome/etdc_vgg16_vg_coco
