"""Earlier home of this class."""

from transforms.read.samples import Selection

__all__ = ["Selection"]
