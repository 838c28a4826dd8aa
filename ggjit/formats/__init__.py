"""Reads weights from GGUF and safetensors files, on disk or on the Hugging Face hub, and graphs from ONNX.

It also saves graphs, and loads those.
"""

from ggjit.formats.loading import load_weights
from ggjit.formats.onnx import load_onnx
from ggjit.formats.saved import load, save

__all__ = ["load", "load_onnx", "load_weights", "save"]
