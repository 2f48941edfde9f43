# The defaults under which format 1 was first stored. They give its meaning to a key that a stored
# config, a checkpoint's record or an index's name leaves out, so no value here may ever change.
# A later key needs a line, with its first default, only before that default is changed.
DATASETS:
  IMAGE_ROOT: ''
MODEL:
  ACN:
    CONTEXT:
      DILATIONS: [2, 4, 6]
      ENABLED: true
      WIDTH: 256
    CRISS_CROSS:
      ENABLED: true
      PASSES: 2
      WIDTH: 512
    DEFORMABLE:
      ENABLED: true
      SHORTCUTS: false
      WIDTH: 512
    FUSION:
      COARSE_SHORTCUT: false
      ENABLED: true
      SHORTCUT: false
      WIDTH: 512
  CAPTION_HEAD:
    NAME: ETDCCaptionHead
  DVFH:
    ENABLED: false
    MAX_SHARE: 0.25
    MIN_CONFIDENCE: 0.7
    PREFER_PHRASES: true
    QUANTILE: 0.25
    RULE: quantile
    STATIC: false
    SWAP_FEATURES: false
    WARMUP_ITERS: 100
  ETDC:
    BOX_GEOMETRY: true
    CAPTIONS_PER_IMAGE: 32
    CAPTION_IOU: 0.5
    DROPOUT: 0.1
    FEEDFORWARD_WIDTH: 2048
    HEADS: 8
    LABEL_SMOOTHING: 0.0
    LAYERS: 2
    POOLER_RESOLUTION: 7
    SINE_POSITIONS: false
    WIDTH: 512
  FUSION:
    NUM_CONVS: 1
    WIDTH: 256
  LSTM:
    ATTENTION_WIDTH: 512
    CAPTIONS_PER_IMAGE: 5
    DROPOUT: 0.5
    GRID: 32
    IMAGE_SIZE: 0
    REWARDED_BEAMS: 0
    SELF_CRITICAL: false
    WIDTH: 512
  OBJECTS:
    CLASSIFIER: ''
    CLASSIFIER_WEIGHTS: timm
    CLASSIFIER_WIDTH: 2048
    CLASS_NAMES: []
    DETECTIONS: ''
    DETECTOR: ''
    DETECTOR_SIZE: 0
    DETECTOR_WEIGHTS: ''
    IN_ENCODER: false
    MAX_PER_IMAGE: 10
    MIN_SCORE: 0.5
  PHRASE_MEMORY:
    CAPACITY: 20000
    ENABLED: false
    FILE: ''
    PHRASES_PER_IMAGE: 8
    TEXT_TOWER: google/siglip-base-patch16-224
    WIDTH: 384
  SECOND_STAGE:
    ENABLED: true
    PASSES: 2
    POOLER_RESOLUTION: 5
    TRAIN_PASSES: 1
    WIDTH: 512
  SMALL_RESNET_WIDTHS: [16, 32, 64, 96, 128]
  TCM:
    ENABLED: true
    HIDE_OVERLAPPING: false
    MAX_NEIGHBOURS: 31
    NEIGHBOUR_DROPOUT: 0.0
    ZERO_INIT: false
  TIMM:
    NAME: resnet50.a1_in1k
    OUT_INDICES: [3, 4]
    WEIGHTS: timm
  TRUNK:
    CACHE: false
    FROZEN: false
    NAME: build_resnet_backbone
  VOCABULARY:
    CAPACITY: 12000
    MAX_WORDS: 15
    MIN_COUNT: 5
SOLVER:
  BACKBONE_LR_FACTOR: 1.0
  CHECKPOINTS_KEPT: 2
  CPU_BFLOAT16: false
  MAX_GRADIENT_NORM: 0.0
  OPTIMIZER: SGD
  PLATEAU:
    DECAY_AFTER: 0
    FACTOR: 0.8
    STOP_AFTER: 0
  TRUNK_LR_FACTOR: 1.0
TEST:
  ATTENTION_MAPS: false
  BEAM_SIZE: 1
  CAPTION_SCORE_POWER: 0.5
  DISTINCT_WORDS: false
  EVIDENCE_WEIGHT: 0.0
  LOSS_IMAGES: 100
  PROTOCOL: standard
  REPEAT_OVERLAP: 0.0
  SOFT_NMS_SIGMA: 0.0
  VOCABULARY_FROM: []
