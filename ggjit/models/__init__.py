"""Language models and their tokenizers, built on ggjit's public interface."""

from ggjit.models.loading import load, load_tokenizer

__all__ = ["load", "load_tokenizer"]
