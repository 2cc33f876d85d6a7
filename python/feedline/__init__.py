"""Feedline keeps GPUs fed. This package drives the `feedline` command and its daemon."""

import importlib
from types import ModuleType

from feedline._commands import Mount, Progress, env, mount, preload, status
from feedline._program import FeedlineError

__all__ = ["FeedlineError", "Mount", "Progress", "env", "mount", "preload", "status"]


def __getattr__(name: str) -> ModuleType:
    """Imports `feedline.torch` on first use, so that `import feedline` doesn't load PyTorch."""
    if name == "torch":
        return importlib.import_module("feedline.torch")
    raise AttributeError(f"module 'feedline' has no attribute {name!r}")
