# etdc.yaml with object context and DVFH. It runs a detector on every image, at inference too.
# For the memory that it needs, see "Memory" in docs/papers.md.
_BASE_: etdc.yaml
MODEL:
  OBJECTS:
    IN_ENCODER: True
    DETECTOR: facebook/detr-resnet-50
  DVFH:
    ENABLED: True
OUTPUT_DIR: output/visual_genome/etdc_context
