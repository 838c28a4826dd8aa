"""Fixtures for the tests of models and tokenizers."""

import hypothesis
import pytest

from tests.formats.fake_hub import hub

__all__ = ["hub"]

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(params=["gguf", "safetensors"])
def form(request):
    return request.param
