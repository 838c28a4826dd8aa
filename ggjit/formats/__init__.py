"""Reads weights from GGUF and safetensors files, on disk or on the Hugging Face hub."""

from ggjit.formats.loading import load_weights

__all__ = ["load_weights"]
