"""Runs a pipeline on whichever runner the user's Beam flags name."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beam_jobs.runners.base import Runner
    from beam_jobs.runners.choice import choose_runner

__all__ = ["Runner", "choose_runner"]


def __getattr__(name: str) -> Any:
    """Import on demand, since `shardwright-worker` lives in this package and starts for each stage."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.choice"), name)
