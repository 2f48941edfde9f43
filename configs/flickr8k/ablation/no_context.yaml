# tcm.yaml without object context. It is the same model as ../etdc.yaml.
_BASE_: tcm.yaml
MODEL:
  OBJECTS:
    IN_ENCODER: False
OUTPUT_DIR: output/flickr8k/ablation/no_context
