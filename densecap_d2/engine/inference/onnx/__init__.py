"""How does a captioner become one ONNX file, and how is that run?"""

import os
from importlib.util import find_spec

from ....errors import InputError

# ONNX Runtime reports its use to its makers, unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if not (find_spec("onnx") and find_spec("onnxruntime")):
    raise InputError(
        "ONNX needs two more packages. Install them with `pip install onnx onnxruntime`, or "
        "install densecap_d2 with its extra, as densecap_d2[onnx]."
    )
