# tcm.yaml without object context. It is ../etdc.yaml with overlapping neighbours hidden.
_BASE_: tcm.yaml
MODEL:
  OBJECTS:
    IN_ENCODER: False
OUTPUT_DIR: output/flickr8k/ablation/no_context
