"""Fixtures for the tests of the file formats."""

from tests.formats.fake_hub import hub

__all__ = ["hub"]
