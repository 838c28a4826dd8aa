"""Reads weights from GGUF and safetensors files, on disk or on the Hugging Face hub, and graphs from ONNX."""

from ggjit.formats.loading import load_weights
from ggjit.formats.onnx import load_onnx

__all__ = ["load_onnx", "load_weights"]
