"""Names the values that flags and functions choose from, for use before PyTorch is loaded."""

STARTER, GENERAL = "starter", "general"
PRECISIONS = ("float32", "int8", "bfloat16")
ONNX_PRECISIONS = ("float32", "int8")
RUNTIMES = ("torch", "onnx")
PROTOCOLS = ("standard", "lua", "published")
