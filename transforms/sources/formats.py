"""Declares the formats that do not yet do so in their own modules."""

from collections.abc import Mapping
from typing import Any

from transforms.sources.registry import detect_format, format_by_name, formats, open_source, stem_of

__all__ = ["detect_format", "format_by_name", "open_source", "stem_of"]


def __getattr__(name: str) -> Mapping[str, Any]:
    if name == "FORMATS":
        return formats()
    raise AttributeError(name)
