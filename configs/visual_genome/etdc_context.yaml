# etdc.yaml with object context and DVFH. It runs a detector on every image, at inference too.
_BASE_: etdc.yaml
MODEL:
  OBJECTS:
    IN_ENCODER: True
    DETECTOR: facebook/detr-resnet-50
  DVFH:
    ENABLED: True
OUTPUT_DIR: output/visual_genome/etdc_context
