"""Runs the command as `python -m ggjit`."""

from ggjit.cli import main

main()
