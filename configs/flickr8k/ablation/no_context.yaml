# tcm.yaml without object context. It is ../etdc.yaml but for how TCM is trained.
_BASE_: tcm.yaml
MODEL:
  OBJECTS:
    IN_ENCODER: False
OUTPUT_DIR: output/flickr8k/ablation/no_context
