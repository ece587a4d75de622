"""The ``qpsvr`` command. Whatever is slow to import is imported inside a command, so that --help is quick."""

from .app import main

__all__ = ["main"]
