"""Marks for the tests that need something which Windows lacks."""

import os

import pytest


def not_on_windows(reason):
    return pytest.mark.skipif(os.name == "nt", reason=reason)


needs_fork = not_on_windows("Windows cannot fork")
needs_links = not_on_windows("on Windows, making a symbolic link takes a privilege")
