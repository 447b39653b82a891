"""The `onnx` engine: chat on onnxruntime-genai, and embeddings on ONNX Runtime."""

import os

# Both libraries report to Microsoft unless this is set as they load. Every import of them is in
# this package, so this line runs first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
