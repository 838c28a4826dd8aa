"""The `ggjit` command."""

from ggjit.cli.app import main

__all__ = ["main"]
