import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
SOURCE = (HERE / "densecap_d2" / "__init__.py").read_text(encoding="utf-8")
CONFIG_FOLDERS = sorted({path.parent.relative_to(HERE) for path in HERE.glob("configs/**/*.yaml")})

setup(
    name="densecap_d2",
    version=re.findall(r'__version__ = "(.+)"', SOURCE)[0],
    description="Dense captioning for detectron2",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",  # of the code; each model's card states the terms of its weights
    python_requires=">=3.11",
    packages=[
        *find_packages(include=["densecap_d2*"]),
        *(".".join(["densecap_d2", *folder.parts]) for folder in CONFIG_FOLDERS),
    ],
    py_modules=["densecap_command"],
    package_dir={"densecap_d2": "densecap_d2", "densecap_d2.configs": "configs"},
    package_data={
        "": ["*.yaml", "*.html", "*.css", "*.js", "*.pyi", "py.typed"],
        "densecap_d2": ["starter/*", "general/*"],
    },
    # detectron2 is needed too. It is not on PyPI, so it cannot be listed: see docs/install.md.
    install_requires=[
        "torch>=2.5,<2.11",  # The ONNX export needs its tracer, which a later one may drop.
        "torchvision",
        "fvcore",
        "pycocotools",
        "opencv-python",
        "numpy",
        "pycocoevalcap",
        "chardet>=7.8",
        "filelock",
        "huggingface_hub>=1.0",
        "ijson>=3.1",
        "lazy-loader>=0.4",
        "lxml>=5",
        "matplotlib>=3.11",
        "numkong>=7.8",
        "pillow>=10.3",
        "pillow-avif-plugin",
        "pillow-heif",
        "av>=19",
        "pyyaml",
        "safetensors>=0.6",
        "tensorboard",
        "timm>=1.0.27",
        "tokenizers",
        "tqdm",
        "transformers",
    ],
    extras_require={
        "serve": ["fastapi>=0.115", "uvicorn>=0.30"],
        "onnx": ["onnx>=1.17", "onnxruntime>=1.20"],
    },
    entry_points={"console_scripts": ["densecap = densecap_command:main"]},
)
