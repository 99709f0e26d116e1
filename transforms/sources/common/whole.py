"""Earlier home of these two."""

from transforms.sources.common.memory import absent_rows, as_one_sample

__all__ = ["absent_rows", "as_one_sample"]
