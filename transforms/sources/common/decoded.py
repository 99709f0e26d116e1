"""Earlier home of this function."""

from transforms.sources.api import decoding

__all__ = ["decoding"]
