"""The `llama` engine: continuous batching over llama-cpp-python's low-level interface."""
