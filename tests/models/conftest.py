"""Fixtures for the tests of models and tokenizers."""

import pytest

from tests.formats.fake_hub import hub

__all__ = ["hub"]


@pytest.fixture(params=["gguf", "safetensors"])
def form(request):
    return request.param
