# How far two rows differ by luck alone.
_BASE_: neither.yaml
SEED: 2
OUTPUT_DIR: output/flickr8k/ablation/neither_seed2
