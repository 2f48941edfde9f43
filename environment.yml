# The CPU environment that `make` builds in .conda/. docs/install.md has the one for CUDA.
name: densecap_d2
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python 3.12.*
  - detectron2 0.6.* cpu*
  - pytorch 2.10.* cpu*
  - torchvision 0.25.*
  - numpy 2.5.*
  - pillow 12.3.*
  - matplotlib-base 3.11.*
  - py-opencv 4.13.* headless*
  - pycocotools 2.0.*
  - fvcore 0.1.5.*
  - timm 1.0.*
  - transformers 5.17.*
  - huggingface_hub 1.*
  - safetensors 0.8.*
  - openjdk 25.*
  - pip
  - setuptools 81.*
  - pytest 9.1.*
  - hypothesis 6.*
  - httpx 0.28.*
  - psutil 7.*
  - ruff 0.16.*
  - mypy 1.20.*
  - pip:
      # PyPI's build has the C parser, and conda-forge's does not.
      - ijson==3.5.*
      - chardet==7.8.*
      - lxml==6.1.*
      - pycocoevalcap==1.2
      - av==19.*
      - pillow-avif-plugin==1.6.*
      - pillow-heif==1.8.*
      - onnx==1.24.*
      - onnxruntime==1.32.*
      - lazy-loader==0.6.*
      - numkong==7.8.*
      - fastapi==0.169.*
      - uvicorn==0.58.*
      - pytest-xdist==3.*
      - playwright==1.66.*
      - import-linter==2.*
